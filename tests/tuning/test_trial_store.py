import json
from dataclasses import replace

import pytest

from recbole_rgcf.errors import StorageError
from recbole_rgcf.models.gnn.config import GnnConfig
from recbole_rgcf.tuning import trial_store
from recbole_rgcf.tuning.runner import run_trial
from recbole_rgcf.tuning.trial_store import Journal
from tests.tuning.jobs import create_job


@pytest.fixture
def job(splits):
    return create_job(splits["ranking"], GnnConfig(epochs=1))


@pytest.fixture
def path(job, tmp_path):
    Journal(tmp_path / "journal.jsonl", "recall@20").add_trial(job, run_trial(job))
    return tmp_path / "journal.jsonl"


@pytest.mark.parametrize("learning_rate", [0.03, 1e30], ids=["complete", "failed"])
def test_trial_round_trips_without_its_scorer(splits, tmp_path, learning_rate):
    job = create_job(
        splits["ranking"], GnnConfig(loss="bpr", epochs=8, learning_rate=learning_rate)
    )
    trial = run_trial(job)
    Journal(tmp_path / "journal.jsonl", "recall@20").add_trial(job, trial)
    reopened = Journal(tmp_path / "journal.jsonl", "recall@20")
    assert reopened.list_trials() == [reopened.find_trial(job)] == [replace(trial, scorer=None)]


def test_device_is_not_part_of_the_key_and_the_seed_is(job, path):
    def find_trial(**changes):
        changed_job = replace(job, trial_config=replace(job.trial_config, **changes))
        return Journal(path, "recall@20").find_trial(changed_job)

    assert find_trial(device="cuda:0") and not find_trial(seed=1)


def test_trial_of_another_model_version_is_not_reused(job, path, monkeypatch):
    monkeypatch.setattr(trial_store, "MODEL_VERSION", trial_store.MODEL_VERSION + 1)
    journal = Journal(path, "recall@20")
    assert journal.find_trial(job) is None and not journal.list_trials()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"valid": {}}, "valid has no recall@20"),
        ({"best_epoch": "first"}, "best_epoch"),
        ({"status": "done"}, "done"),
    ],
)
def test_invalid_record_names_its_line(path, changes, message):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes) + "\n")
    with pytest.raises(StorageError, match=f"line 1.*{message}"):
        Journal(path, "recall@20")
