import logging
import os
import random
import sys

import numpy as np
import pytest
import torch

import recbole_rgcf


def test_every_public_name_resolves():
    assert all(callable(getattr(recbole_rgcf, name)) for name in recbole_rgcf.__all__)


@pytest.mark.parametrize("progress", [False, True])
def test_call_leaves_the_process_unchanged(frame, monkeypatch, tmp_path, capsys, progress):
    monkeypatch.setattr(sys, "argv", ["program", "--top=7", "--seed=1"])

    def get_process_state():
        loggers = [logging.getLogger(name) for name in ("", "recbole_rgcf")]
        return {
            "logging": [(each.level, each.propagate, list(each.handlers)) for each in loggers],
            "torch": torch.get_rng_state().tolist(),
            "numpy": np.random.get_state()[1].tolist(),
            "random": random.getstate(),
            "arguments": list(sys.argv),
            "environment": dict(os.environ),
            "files": list(tmp_path.iterdir()),
        }

    expected = get_process_state()
    assert len(recbole_rgcf.retrieve(frame, top=1, progress=progress).trials) == 1
    assert get_process_state() == expected
    output, errors = capsys.readouterr()
    assert not output and bool(errors) == progress


def test_features_describe_all_rows(frame):
    assert recbole_rgcf.features(frame)["user_degree"] == 20


def test_misspelled_keyword_raises(frame):
    with pytest.raises(recbole_rgcf.RGCFError, match="Did you mean 'time_budget'"):
        recbole_rgcf.retrieve(frame, time_budgte=5)


def test_compare_ranks_baselines_on_the_same_split(frame):
    names = ["Pop", "BPR"]
    result = recbole_rgcf.compare(frame, top=1, family="ease", baselines=names, seeds=2, epochs=2)
    rows = {row.name: row for row in result.comparison}
    assert list(rows) == ["RGCF", *names, "Best GNN"]
    assert result.baselines["Pop"] == pytest.approx(result.baselines["popularity"])
    low, high = rows["Pop"].interval
    assert low < rows["Pop"].test["recall@20"] - rows["RGCF"].test["recall@20"] < high < 0
    assert rows["BPR"].spread > 0 and rows["BPR"].note == "untuned"


def test_compare_gives_rating_baselines_in_rating_units(frame):
    names = ["Mean", "Biases", "MF", "NCF", "LightGCN"]
    result = recbole_rgcf.compare(frame, "rating", top=1, baselines=names, epochs=20)
    rmse = {name: result.baselines[name]["rmse"] for name in names}
    assert rmse["Mean"] == pytest.approx(frame["rating"].std(), abs=0.1)
    assert all(0.3 < value < 1.5 for value in rmse.values())  # a ranking model's scores give 3
    assert max(rmse["Biases"], rmse["MF"], rmse["NCF"]) < rmse["Mean"]
