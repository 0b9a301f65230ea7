"""Sampled evaluation against RecBole's own, and against ranks that are counted one by one."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from recbole.quick_start import run_recbole

import recbole_rgcf
from recbole_rgcf.data.interactions import Interactions, Split
from recbole_rgcf.errors import RGCFError
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.evaluation.sampled import NegativeSample
from recbole_rgcf.integrations.recbole.baselines import create_baseline_config
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.tuning.runner import fit_model
from recbole_rgcf.tuning.trial import TrialConfig
from tests.synthetic import load_split

OBJECTIVE = Objective(("Recall",), (3,), "recall@3")


@pytest.mark.parametrize("split_name", ["ranking", "time", "repeats"])
def test_recall_counts_the_targets_among_each_users_candidates(splits, split_name):
    split = splits[split_name]
    config = TrialConfig(OBJECTIVE, test_mode="uni7")
    scorer = fit_model(EaseConfig(), split.known, config)
    evaluator = config.create_test_evaluator(split, is_refitted=True)
    recalls = []
    all_scores = scorer.score_items(evaluator.query)
    for user, scores in zip(evaluator.users.tolist(), all_scores, strict=True):
        candidates = set(evaluator.sample.candidates[user].indices)
        targets = set(split.test.matrix[user].indices)
        assert targets < candidates and len(candidates) <= 8 * len(targets)
        assert not (candidates - targets) & {0, *split.whole.exclusion_matrix[user].indices}
        assert max(candidates - targets, default=0) < split.known.item_count
        ranked = sorted(candidates & set(range(len(scores))), key=lambda item: -scores[item])
        recalls.append(len(targets & set(ranked[:3])) / len(targets))
    assert evaluator.evaluate(scorer)["recall@3"] == pytest.approx(np.mean(recalls), abs=1e-6)
    expected = evaluator.collect_outcomes(scorer)["rec.topk"][5:9]
    subset = config.create_test_evaluator(split, is_refitted=True).select_users(slice(5, 9))
    assert torch.equal(subset.collect_outcomes(scorer)["rec.topk"], expected)


@pytest.mark.parametrize("mode", ["uni20", "pop20"])
def test_mean_over_samples_equals_recboles(recbole_settings, timed_frame, mode):
    settings = {"eval_args": {"mode": mode}, "topk": [3], "valid_metric": "Recall@3", "epochs": 1}
    expected = run_recbole("EASE", config_dict=recbole_settings | settings)["test_result"]
    split = load_split(timed_frame, split="user")
    scorer = fit_model(
        create_baseline_config("EASE", "ranking", {}), split.train, TrialConfig(OBJECTIVE)
    )
    configs = (TrialConfig(OBJECTIVE, seed, test_mode=mode) for seed in range(10))
    recalls = [each.create_test_evaluator(split).evaluate(scorer)["recall@3"] for each in configs]
    assert 0 < np.std(recalls) < 0.03
    assert np.mean(recalls) == pytest.approx(expected["recall@3"], abs=3 * np.std(recalls))


def test_popular_items_are_drawn_in_proportion_and_a_user_with_all_items_gets_none():
    def create_pairs(users, items):
        return Interactions(np.array(users), np.array(items), 3002, 4)

    users = list(range(2, 3002))
    train = create_pairs([1, 1, *range(2, 302)], [1, 2, *[2] * 300])
    test = create_pairs([1, *users], [3] * 3001)
    split = Split.from_parts(train, train[:0], test)
    candidates = NegativeSample(split, "pop1", 0).candidates
    assert candidates[1].indices.tolist() == [3]
    assert 1 <= candidates[302:, 1].nnz <= 20  # 2,700 draws with a probability of 1 / 302
    assert NegativeSample(split, "uni1", 0).candidates[302:, 1].nnz == pytest.approx(1350, rel=0.1)


def test_sampled_run_says_so_and_is_another_run(frame):
    settings = {"top": 1, "family": "ease", "topk": [3], "use_gpu": False}
    full = recbole_rgcf.retrieve(frame, **settings)
    sampled = recbole_rgcf.retrieve(frame, eval_args={"mode": "uni5"}, output="out", **settings)
    assert sampled.valid == full.valid
    assert sampled.test["recall@3"] > 1.5 * full.test["recall@3"]
    assert (
        "uni5: ranked among 5"
        in json.loads(Path("out/result.json").read_text())["split_description"]
    )
    with pytest.raises(RGCFError, match="other data or settings"):
        recbole_rgcf.retrieve(frame, output="out", **settings)


@pytest.mark.parametrize("flag", ["--mode=proxy", "--mode=collect", "--split=cold"])
def test_modes_that_rank_all_items_refuse_a_sample(run_cli, flag):
    exit_code, _, errors = run_cli(flag, "--eval_args.mode=uni100")
    assert exit_code == 2 and "eval_args.mode to full" in errors
