import numpy as np
import pytest
import torch
from scipy import stats

from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.intervals import compute_group_metrics, compute_interval
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.models.scorers import FactorScorer
from tests.synthetic import generate_interactions


def test_interval_equals_students_t_interval():
    values = np.random.default_rng(0).normal(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert compute_interval(values.mean(), values) == pytest.approx(expected)


def test_interval_width_matches_the_standard_error_over_users():
    pairs = generate_interactions(0, 2000, 30)
    objective = Objective(("Hit", "ItemCoverage"), (5,), "hit@5")
    evaluator = Evaluator(pairs[::2], pairs[1::2], objective)
    outcomes = evaluator.collect_outcomes(FactorScorer(torch.randn(2000, 2), torch.randn(30, 2)))
    groups = compute_group_metrics(evaluator, outcomes)
    assert list(groups) == ["hit@5"]  # coverage is not a mean over users
    rate = evaluator.compute_metrics(outcomes)["hit@5"]
    low, high = compute_interval(rate, groups["hit@5"])
    standard_error = (rate * (1 - rate) / len(evaluator.users)) ** 0.5
    assert high - low == pytest.approx(2 * 1.96 * standard_error, rel=0.25)


def test_single_user_has_no_interval():
    pairs = generate_interactions(0)
    evaluator = Evaluator(pairs[:1], pairs[1:], Objective.create_default("ranking"))
    outcomes = evaluator.collect_outcomes(FactorScorer(torch.randn(12, 2), torch.randn(9, 2)))
    assert compute_group_metrics(evaluator, outcomes) == {}
