"""The manual's `sh` and `python` examples run as written. Its `console` examples are not run."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from recbole_rgcf.serving.http.access import API_KEY_VARIABLE
from scripts.reference import REFERENCE_PATH, render_reference
from tests.conftest import PROGRAM, ROOT
from tests.processes import TIMEOUT_SECONDS, start_process, wait_until

TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE_PAGES = [
    page for page in PAGES if re.search("```(sh|python)", page.read_text()) and page != TUTORIAL
]


@contextmanager
def start_example_server(flags):
    """Listen on a free port instead of the example's; yield (the example's URL, the real one)."""
    port = next(flag for flag in flags if flag.startswith("--port=")).removeprefix("--port=")
    log_path = Path("server.log")
    environment = os.environ | {API_KEY_VARIABLE: ""}
    with (
        log_path.open("w") as log,
        start_process([*PROGRAM, *flags, "--port=0"], stderr=log, env=environment),
    ):
        wait_until(lambda: "\n" in log_path.read_text())
        match = re.match(r"Serving on (http://127\.0\.0\.1:\d+)", log_path.read_text())
        assert match, log_path.read_text()
        yield f"http://127.0.0.1:{port}", match[1]


def run_curl(options, url):
    command = ["curl", "--noproxy", "*", "--fail-with-body", *options, url]
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def iterate_commands(page):
    """Run the Python examples and write the yaml ones in their turn; yield each shell command."""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "yaml":
            Path("rgcf.yaml").write_text(code)
        elif language == "python":
            exec(code, {})
        elif language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                yield shlex.split(line, comments=True)


def run_examples(page, run_cli):
    """Return the standard output of each shell command that ends."""
    outputs = []
    with ExitStack() as stack:
        for command in iterate_commands(page):
            match command:
                case ["recbole-rgcf", *flags, "&"]:
                    example_url, server_url = stack.enter_context(start_example_server(flags))
                case ["recbole-rgcf", *flags]:
                    exit_code, output, errors = run_cli(*flags)
                    assert exit_code == 0, f"{shlex.join(command)}\n{errors}"
                    outputs.append(output)
                case ["curl", *options, url] if url.startswith(f"{example_url}/"):
                    outputs.append(run_curl(options, server_url + url.removeprefix(example_url)))
                case _:
                    pytest.fail(f"{page.name} has an unsupported command: {shlex.join(command)}")
    return outputs


@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda page: page.name)
def test_examples_run(page, run_cli, timed_frame):
    timed_frame.to_csv("ratings.csv", index=False)
    run_examples(page, run_cli)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_tutorial_gives_the_results_that_it_describes(run_cli):
    summary, lists, _, *responses = run_examples(TUTORIAL, run_cli)
    assert "Saved model: blend of" in summary and "beats the best baseline, trending" in summary
    assert json.loads(Path("shop/result.json").read_text())["gain"]["interval"][0] > 0

    rows = list(csv.DictReader(lists.splitlines()))
    assert {row["user_id"]: row["source"] for row in rows} == {"7": "model", "ada": "popular"}
    assert rows[0]["title"].startswith("garden")

    # The generated log puts item n in department n % 5: 0 is books, and 2 is garden.
    items = [json.loads(response)["items"][0] for response in responses]
    assert [(int(item["item_id"]) % 5, item["source"]) for item in items] == [
        (0, "model"),
        (2, "history"),
    ]


def test_reference_is_current():
    assert REFERENCE_PATH.read_text() == render_reference(), "Run `make reference`."


def list_anchors(page):
    """Return the anchor that GitHub gives each heading."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", sorted({*PAGES, *ROOT.glob("*.md")}), ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), f"{page.name} links to {path}"
        assert not anchor or anchor in list_anchors(target), f"{page.name} links to {path}#{anchor}"


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in readme] == []
