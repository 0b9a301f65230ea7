"""Injected faults: kills, interrupts, closed pipes, a full disk, dying workers and a broken GPU."""

import json
import resource
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import recbole_rgcf
from recbole_rgcf import pipeline, run
from recbole_rgcf.errors import StorageError
from recbole_rgcf.experiments.comparison import Comparison
from recbole_rgcf.storage.run_directory import RUN_FILES, lock_exclusively
from recbole_rgcf.tuning import trial_store
from tests.conftest import PROGRAM
from tests.processes import TIMEOUT_SECONDS, start_process, wait_until

SETTINGS = {"top": 6, "family": "als", "factors": 8, "epochs": 25, "threads": 1, "use_gpu": False}
QUICK_SETTINGS = {"top": 2, "family": "two_hop", "output": "out", "use_gpu": False}


def format_flags(settings):
    return [f"--{key}={value}" for key, value in settings.items()]


def build_command(csv_file, **settings):
    return [*PROGRAM, f"--dataset={csv_file}", "--output=out", *format_flags(SETTINGS | settings)]


def count_finished_trials():
    journal = Path("out/journal.jsonl")
    return journal.read_text().count("\n") if journal.exists() else 0


def read_result():
    return json.loads(Path("out/result.json").read_text())


def read_run_files():
    return {name: Path("out", name).read_bytes() for name in RUN_FILES}


def raise_interrupt(*arguments):
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def expected_result(frame):
    return recbole_rgcf.retrieve(frame, **SETTINGS)


def assert_saved_run_equals(expected):
    assert (read_result()["valid"], read_result()["test"]) == (expected.valid, expected.test)
    assert recbole_rgcf.load("out").recommend().equals(expected.model.recommend())


def test_killed_run_resumes_to_the_same_result(csv_file, expected_result):
    with start_process(build_command(csv_file)):
        wait_until(lambda: count_finished_trials() >= 2)
    Path("out/.partial-0").touch()
    recbole_rgcf.retrieve(csv_file, output="out", **SETTINGS)
    assert count_finished_trials() == 6 and not list(Path("out").glob(".partial-*"))
    assert_saved_run_equals(expected_result)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
def test_signal_saves_the_best_model_so_far(csv_file, signal_number):
    with start_process(build_command(csv_file, top=30)) as process:
        wait_until(lambda: count_finished_trials() >= 2)
        process.send_signal(signal_number)
        assert process.wait(TIMEOUT_SECONDS) == 130
    assert read_result()["interrupted"] and not read_result()["refitted"]
    assert len(recbole_rgcf.load("out").recommend("u1")) == 10
    assert not list(Path("out").glob(".partial-*"))


def test_closed_output_pipe_does_not_stop_a_run(csv_file, expected_result):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with start_process(build_command(csv_file), **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert_saved_run_equals(expected_result)


def test_full_disk_gives_one_line_and_loses_no_trial(csv_file, expected_result):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    process = subprocess.run(
        build_command(csv_file), preexec_fn=limit_file_size, capture_output=True, text=True
    )
    assert process.returncode == 2 and "Traceback" not in process.stderr
    assert "could not be written" in process.stderr.splitlines()[-1]
    assert not list(Path("out").glob("*model*")) and count_finished_trials() == 6
    recbole_rgcf.retrieve(csv_file, output="out", **SETTINGS)
    assert_saved_run_equals(expected_result)


def test_interrupting_a_repeated_command_keeps_the_finished_run(run_cli, csv_file, monkeypatch):
    flags = f"--dataset={csv_file}", *format_flags(QUICK_SETTINGS)
    assert run_cli(*flags)[0] == 0
    expected = read_run_files()
    monkeypatch.setattr(pipeline, "refit_model", raise_interrupt)
    assert run_cli(*flags)[0] == 130
    assert read_run_files() == expected


def test_interrupting_the_baselines_of_compare_keeps_our_model(run_cli, csv_file, monkeypatch):
    monkeypatch.setattr(Comparison, "run_baseline", raise_interrupt)
    flags = "--mode=compare", "--baselines=Pop", *format_flags(QUICK_SETTINGS)
    assert run_cli(f"--dataset={csv_file}", *flags)[0] == 130
    assert read_result()["refitted"] and read_result()["interrupted"]
    assert set(recbole_rgcf.load("out").recommend("u1")["source"]) == {"model"}


def test_directory_of_another_run_is_not_overwritten(frame, tmp_path):
    recbole_rgcf.retrieve(frame, **QUICK_SETTINGS)
    expected = read_run_files()
    renamed = frame.assign(user_id="x" + frame["user_id"])
    for data, settings in ((frame, {"top": 3}), (frame[1:], {}), (renamed, {})):
        with pytest.raises(StorageError, match="other data or settings"):
            recbole_rgcf.retrieve(data, **QUICK_SETTINGS | settings)
    with (
        lock_exclusively(tmp_path / "out/.lock", tmp_path),
        pytest.raises(StorageError, match="in use"),
    ):
        recbole_rgcf.retrieve(frame, **QUICK_SETTINGS)
    assert read_run_files() == expected


def test_run_resumes_with_other_execution_settings(frame):
    recbole_rgcf.retrieve(frame, **QUICK_SETTINGS)
    recbole_rgcf.retrieve(frame, **QUICK_SETTINGS | {"use_gpu": True, "threads": 2})
    assert count_finished_trials() == 2


def test_trials_run_again_after_the_model_version_rises(frame, monkeypatch):
    recbole_rgcf.retrieve(frame, **QUICK_SETTINGS)
    monkeypatch.setattr(trial_store, "MODEL_VERSION", trial_store.MODEL_VERSION + 1)
    assert len(recbole_rgcf.retrieve(frame, **QUICK_SETTINGS).trials) == 2
    assert count_finished_trials() == 4


def test_journal_line_without_scores_is_an_error_before_any_training(run_cli, csv_file):
    flags = f"--dataset={csv_file}", *format_flags(QUICK_SETTINGS)
    run_cli(*flags)
    journal = Path("out/journal.jsonl")
    journal.write_text(
        json.dumps(json.loads(journal.read_text().split("\n")[0]) | {"valid": {}}) + "\n"
    )
    exit_code, _, errors = run_cli(*flags)
    assert exit_code == 2 and "journal.jsonl, line 1" in errors.splitlines()[-1]
    assert count_finished_trials() == 1


def test_run_without_a_complete_trial_fails(run_cli, csv_file):
    flags = "--top=2", "--loss=bpr", "--learning_rate=1e30", "--aggregation=light"
    exit_code, _, errors = run_cli(f"--dataset={csv_file}", *flags)
    assert exit_code == 2 and "No model could be trained" in errors


def test_unusable_gpu_leads_to_a_run_on_the_cpu(frame, expected_result, monkeypatch, caplog):
    monkeypatch.setattr(run, "select_device", lambda *_: "cuda:99")
    recbole_rgcf.retrieve(frame, output="out", **SETTINGS)
    assert "so the run uses the CPU" in caplog.text
    assert_saved_run_equals(expected_result)


def test_local_workers_give_the_same_result(csv_file, expected_result):
    recbole_rgcf.retrieve(csv_file, output="out", workers=2, **SETTINGS)
    assert_saved_run_equals(expected_result)


def test_killed_local_worker_fails_one_trial_only(csv_file):
    with start_process(build_command(csv_file, workers=2, top=8, epochs=60)) as process:
        wait_until(lambda: count_finished_trials() >= 1)
        children = psutil.Process(process.pid).children()
        max(children, key=lambda child: child.memory_info().rss).kill()
        assert process.wait(TIMEOUT_SECONDS) == 0
    statuses = [trial["status"] for trial in read_result()["trials"]]
    assert len(statuses) == 8 and sum("worker died" in status for status in statuses) == 1


def test_interrupt_during_the_test_still_saves_a_model(frame, monkeypatch):
    run_final_test = pipeline.run_final_test

    def interrupt_once(*arguments):
        monkeypatch.setattr(pipeline, "run_final_test", run_final_test)
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "run_final_test", interrupt_once)
    result = recbole_rgcf.retrieve(frame, **QUICK_SETTINGS)
    assert result.interrupted and not result.is_refitted
    assert len(recbole_rgcf.load("out").recommend("u1", 3)) == 3


def test_interrupting_a_repeated_comparison_keeps_the_finished_one(frame, monkeypatch):
    recbole_rgcf.compare(frame, baselines=["Pop"], **QUICK_SETTINGS)
    expected_files = read_run_files()
    monkeypatch.setattr(Comparison, "run_baseline", raise_interrupt)
    assert recbole_rgcf.compare(frame, baselines=["Pop"], **QUICK_SETTINGS).interrupted
    assert read_run_files() == expected_files
