from dataclasses import replace

import numpy as np
import pytest
import torch

from recbole_rgcf.evaluation import evaluator as evaluator_module
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.models.scorers import FactorScorer
from tests.synthetic import generate_interactions

OBJECTIVE = Objective(("Recall", "NDCG", "MRR"), (3, 40), "recall@3")


@pytest.fixture
def scorer():
    return FactorScorer(torch.randn(60, 4), torch.randn(30, 4))


def get_parts(rated=False):
    pairs = generate_interactions(0, 60, 30, rated=rated)
    part_indices = np.random.default_rng(0).integers(0, 4, len(pairs))
    return pairs[part_indices > 1], pairs[part_indices == 1], pairs[part_indices == 0]


@pytest.mark.parametrize("excludes_valid", [False, True])
def test_ranking_metrics_equal_their_definitions(scorer, excludes_valid):
    train, valid, test = get_parts()
    known = train + valid if excludes_valid else train
    scores = (scorer.user_vectors @ scorer.item_vectors.T).numpy()
    rows = []
    for user in np.unique(test.users):
        excluded = {0, *known.items[known.users == user]}
        ranking = [item for item in np.argsort(-scores[user]) if item not in excluded]
        hits = np.isin(ranking[:3], test.items[test.users == user])
        target_count = (test.users == user).sum()
        discounts = 1 / np.log2(np.arange(3) + 2)
        ndcg = hits @ discounts / discounts[:target_count].sum()
        rows.append([hits.sum() / target_count, ndcg, hits.any() / (hits.argmax() + 1)])

    metrics = Evaluator(test, train, OBJECTIVE, known=known).evaluate(scorer)
    actual = [metrics[key] for key in ("recall@3", "ndcg@3", "mrr@3")]
    assert actual == pytest.approx(np.mean(rows, 0), abs=1e-6)
    assert metrics["recall@40"] == 1  # the cutoff exceeds the number of items


def test_rating_metrics_equal_their_definitions(scorer):
    train, _, test = get_parts(rated=True)
    scores = (scorer.user_vectors @ scorer.item_vectors.T).numpy()
    errors = scores[test.users, test.items] - test.ratings
    metrics = Evaluator(test, train, Objective(("RMSE", "MAE"), (), "rmse")).evaluate(scorer)
    expected = {"rmse": np.sqrt(np.mean(errors**2)), "mae": np.abs(errors).mean()}
    assert metrics == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_nan_scores_raise(scorer, task):
    train, _, test = get_parts(rated=task == "rating")
    scorer.item_vectors[test.items[0]] = torch.nan
    with pytest.raises(FloatingPointError, match="not finite"):
        Evaluator(test, train, Objective.create_default(task)).evaluate(scorer)


def test_target_with_a_new_item_counts_as_a_miss(scorer):
    train, _, test = get_parts()
    targets = replace(test[:2], users=np.array([1, 1]), items=np.array([5, 31]), item_count=32)
    train = train[(train.users != 1) | (train.items != 5)]
    assert Evaluator(targets, train, OBJECTIVE).evaluate(scorer)["recall@40"] == 0.5


def test_user_sample_is_fixed():
    train, _, test = get_parts()
    first, second = (Evaluator(test, train, OBJECTIVE, max_user_count=10) for _ in range(2))
    assert first.users.tolist() == second.users.tolist()
    assert len(set(first.users.tolist()) & set(test.users)) == 10


@pytest.mark.parametrize("timeout_seconds", [0, 1000])
def test_timeout_limits_the_evaluated_users(scorer, timeout_seconds, monkeypatch):
    monkeypatch.setattr(evaluator_module, "_USERS_BETWEEN_CLOCK_READS", 8)
    train, _, test = get_parts()
    evaluator = Evaluator(test, train, OBJECTIVE)
    subset, outcomes = evaluator.collect_outcomes_within(scorer, timeout_seconds)
    assert len(subset.users) == (len(evaluator.users) if timeout_seconds else 8)
    torch.testing.assert_close(outcomes["rec.topk"], subset.collect_outcomes(scorer)["rec.topk"])
