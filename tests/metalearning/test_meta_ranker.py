import json
from pathlib import Path

import pytest

from recbole_rgcf.errors import StorageError
from recbole_rgcf.metalearning.database import get_group_meta_features, read_databases
from recbole_rgcf.metalearning.database_file import get_shipped_database_path
from recbole_rgcf.metalearning.meta_ranker import MetaRanker

STORED_DIRECTORY = Path(__file__).parents[1] / "stored" / "1"


def test_version_1_file_keeps_its_scores_when_read_and_saved_again(tmp_path):
    trials = read_databases([STORED_DIRECTORY / "database.csv"], "ranking")
    expected = json.loads((STORED_DIRECTORY / "answers.json").read_text())["ranker"]
    original = MetaRanker.load("ranking", STORED_DIRECTORY / "ranker.safetensors")
    original.save(tmp_path / "ranker")
    meta_features = get_group_meta_features(trials) | {"repeat_share": 0.5}
    for meta_ranker in (original, MetaRanker.load("ranking", tmp_path / "ranker")):
        scores = meta_ranker.score_configs(list(trials["config"]), meta_features)
        assert scores.tolist() == pytest.approx(expected, abs=1e-5)
    assert len(original.score_configs([], meta_features)) == 0
    with pytest.raises(StorageError, match="not for rating"):
        MetaRanker.load("rating", tmp_path / "ranker")


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_shipped_meta_ranker_matches_database_without_held_out_datasets(task):
    trials = read_databases([get_shipped_database_path(task)], task)
    assert len(trials) >= 3400 and (trials["space"] == "paper").sum() >= 1000
    assert not trials["dataset"].str.contains("epinions|sports|gowalla").any()
    meta_ranker = MetaRanker.load(task)
    assert {each["dataset"] for each in meta_ranker.datasets} == set(trials["dataset"])
    meta_features = get_group_meta_features(trials)
    assert "trained on this dataset" in meta_ranker.list_remarks(meta_features)[0]
    [remark] = meta_ranker.list_remarks(meta_features | {"shape_log": 9})
    assert "far from" in remark and "shape_log" in remark
