"""Open a page in headless Chromium, offline."""

import os
import shutil
import subprocess

import pytest


def load_in_browser(page, directory):
    """Return the document after its scripts have run. Without Chromium, the test is skipped."""
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    path = directory / "page.html"
    path.write_text(page, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync"
    flags += " --disable-background-networking --disable-component-update --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={directory / 'profile'}"
    command = ["chromium", *flags.split(), *offline, path.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
