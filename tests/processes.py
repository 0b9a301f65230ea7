"""Start subprocesses that end with the test, and wait for their effects."""

import signal
import subprocess
import time
from contextlib import contextmanager

TIMEOUT_SECONDS = 120


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def _restore_interrupt_handler():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background job inherits SIG_IGN


@contextmanager
def start_process(command, **options):
    defaults = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    defaults["preexec_fn"] = _restore_interrupt_handler
    with subprocess.Popen(command, **defaults | options) as process:
        try:
            yield process
        finally:
            process.kill()
