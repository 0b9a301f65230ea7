import io
import json
import logging
import sys
import threading
from pathlib import Path

import pytest

from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.reporting.console import enable_console_logging
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.trial import Trial, TrialState
from tests.processes import wait_until
from tests.tuning.jobs import create_job, create_trial


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def list_visible_lines(self):
        """Apply each carriage return, as a terminal does."""
        lines = []
        for line in self.getvalue().split("\n"):
            visible = ""
            for part in line.split("\r"):
                visible = part + visible[len(part) :]
            lines.append(visible.rstrip())
        return lines


def report_trials(progress, split, recalls):
    for index, recall in enumerate(recalls):
        job = create_job(split, EaseConfig(penalty=index + 1))
        progress.report_start(job)
        progress.report_finish(job, create_trial(job.model_config, recall))


def test_terminal_shows_one_bar_with_the_best_score_and_keeps_other_messages(splits, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    progress = ProgressReporter(shows_bar=True)
    with enable_console_logging(), progress.track_run(trial_count=3), progress.track_run():
        logging.getLogger("recbole_rgcf.strategy").info("estimated time")
        report_trials(progress, splits["ranking"], [0.2, 0.3, 0.1])
        progress.report_stage("testing")
        expected = "3/3 trials, best valid recall@20 0.3000; testing"
        wait_until(lambda: terminal.list_visible_lines()[-1].endswith(expected))
    assert terminal.list_visible_lines() == ["estimated time", ""]


def test_interrupt_erases_the_bar_and_ends_its_thread(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with pytest.raises(KeyboardInterrupt), ProgressReporter(shows_bar=True).track_run(30):
        wait_until(lambda: "/30 s" in terminal.getvalue())
        raise KeyboardInterrupt
    assert terminal.list_visible_lines() == [""]
    assert not any("refresh" in thread.name for thread in threading.enumerate())


def test_pipe_gets_a_line_for_each_improvement_stage_and_failure(splits, capsys):
    progress = ProgressReporter(shows_bar=True)
    job = create_job(splits["ranking"], AlsConfig())
    with enable_console_logging(), progress.track_run():
        report_trials(progress, splits["ranking"], [0.2, 0.1, 0.3])
        progress.report_finish(job, Trial("key", job.model_config, TrialState.FAILED, "no memory"))
        progress.report_stage("testing")
    assert [line.split(" s  ")[1] for line in capsys.readouterr().err.split("\n")[:-1]] == [
        "1 trial, best valid recall@20 0.2000 (ease)",
        "3 trials, best valid recall@20 0.3000 (ease)",
        f"failed: no memory  {job.model_config}",
        "testing",
    ]


def test_trial_lines_need_verbose_and_a_resumed_run_says_so(run_cli, csv_file):
    flags = f"--dataset={csv_file}", "--top=3", "--family=two_hop", "--output=out"
    errors = run_cli(*flags)[2]
    assert "source_damping" not in errors and "journal" not in errors
    best = max(
        t["valid"]["recall@20"] for t in json.loads(Path("out/result.json").read_text())["trials"]
    )
    assert f"best valid recall@20 {best:.4f} (two_hop)" in errors
    assert run_cli(*flags)[2].count("from the journal") == 1
    assert run_cli("--verbose", *flags)[2].count("from the journal") == 3
