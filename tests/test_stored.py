"""Files that the first release wrote from generated data, with the answers that it gave."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import recbole_rgcf
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.gnn.config import create_paper_config
from recbole_rgcf.tuning.trial import Job
from recbole_rgcf.tuning.trial_store import Journal, encode_trial
from tests.synthetic import load_split
from tests.tuning.jobs import RANKING, create_job

STORED_DIRECTORY = Path(__file__).parent / "stored/1"
ANSWERS = json.loads((STORED_DIRECTORY / "answers.json").read_text())
EXPECTED = json.loads((STORED_DIRECTORY / "expected.json").read_text())


@pytest.fixture(autouse=True)
def stored_files(tmp_path):
    shutil.copytree(STORED_DIRECTORY, tmp_path, dirs_exist_ok=True)


def assert_lists_equal(lists, expected_rows):
    """Compare with (..., item_id, score) rows. Items with equal scores may be in any order."""
    scores = [row[-1] for row in expected_rows]
    assert lists["score"].tolist() == pytest.approx(scores, abs=1e-4)
    for item_id, row in zip(lists["item_id"], expected_rows, strict=True):
        assert item_id in {other[-2] for other in expected_rows if other[-1] == row[-1]}


def assert_answers_equal(model, expected):
    assert_lists_equal(model.recommend(["u1", "u7", "cold", "unknown"], 4), expected["recommend"])
    user_ids, item_ids, _ = zip(*expected["recommend"], strict=True)
    assert model.predict(user_ids, item_ids) == pytest.approx(expected["predict"], abs=1e-4)
    assert_lists_equal(model.recommend_for_items(["i1", "i2", "i5"], 4), expected["history"])


@pytest.mark.parametrize("name", ["ranking", "rating", "few-users"])
def test_model_gives_the_recorded_lists(name):
    lists = recbole_rgcf.load(f"{name}.safetensors").recommend(["u1", "u7"], count=4)
    assert_lists_equal(lists, ANSWERS[name])


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_every_scorer_gives_the_recorded_answers_also_after_saving_it_again(name):
    model = recbole_rgcf.load(name if name.endswith("-run") else f"models/{name}.safetensors")
    assert_answers_equal(model, EXPECTED["models"][name])
    model.save("current")
    assert_answers_equal(recbole_rgcf.load("current"), EXPECTED["models"][name])


@pytest.mark.parametrize(
    ("task", "expected"), [("ranking", "5414b2405b168281c5c4"), ("rating", "0683d6b3d8ef136f4f1a")]
)
def test_trial_key_equals_the_first_releases(task, expected):
    assert create_job(load_split("ratings.csv", task=task), AlsConfig(factors=4)).key == expected


def test_trial_key_of_a_paper_config_equals_the_first_releases():
    model_config = create_paper_config("ranking", aggregation="gat")
    job = Job(model_config, load_split("ratings.csv"), replace(RANKING, valid_user_count=8000))
    assert job.key == EXPECTED["trial_key"]


def test_journal_keeps_every_field():
    [trial] = Journal(Path("journal.jsonl"), "rmse").list_trials()
    expected = json.loads(Path("journal.jsonl").read_text())
    del expected["format_version"]
    assert {name: encode_trial(trial)[name] for name in expected} == expected


def test_interrupted_run_keeps_its_trials_and_trains_the_rest(run_cli):
    """The shipped meta-ranker has changed, so the other configs are not the first release's."""
    journal = Path("interrupted-run/journal.jsonl").read_text()
    flags = EXPECTED["flags"]["interrupted-run"]
    exit_code, _, errors = run_cli(
        *flags, "--use_gpu=false", "--output=interrupted-run", "--verbose"
    )
    assert exit_code == 0 and errors.count("from the journal") == 2, errors
    assert Path("interrupted-run/journal.jsonl").read_text().startswith(journal)
    result = json.loads(Path("interrupted-run/result.json").read_text())
    expected = EXPECTED["resumed"]
    keys = [trial["key"] for trial in result["trials"]]
    assert keys[:2] == expected["keys"][:2] and len(set(keys)) == len(expected["keys"])
    assert not result["interrupted"]


def test_finished_run_is_recognized_and_trains_no_trial(run_cli):
    journal = Path("finished-run/journal.jsonl").read_text()
    exit_code, _, errors = run_cli(*EXPECTED["flags"]["finished-run"], "--output=finished-run")
    assert exit_code == 0, errors
    assert Path("finished-run/journal.jsonl").read_text() == journal


def test_config_file_of_a_run_trains_its_winner(run_cli):
    flags = "--mode=train", "--config_files=interrupted-run/config.yaml", "--output=out"
    exit_code, _, errors = run_cli(*flags, "--use_gpu=false")
    assert exit_code == 0, errors
    expected = json.loads(Path("interrupted-run/result.json").read_text())
    result = json.loads(Path("out/result.json").read_text())
    assert result["candidate"] == expected["candidate"]
    assert result["test"] == pytest.approx(expected["test"], abs=1e-3)


def test_run_with_a_recbole_key_that_has_no_effect_is_recognized(run_cli):
    path = Path("finished-run/run.json")
    identity = json.loads(path.read_text())
    identity["settings"]["eval_batch_size"] = 512
    path.write_text(json.dumps(identity))
    flags = *EXPECTED["flags"]["finished-run"], "--eval_batch_size=512", "--output=finished-run"
    exit_code, _, errors = run_cli(*flags)
    assert exit_code == 0 and "from the journal" in errors, errors
