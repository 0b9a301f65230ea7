from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from recbole_rgcf.ensemble.averaging import fit_average
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.objective import Objective
from tests.synthetic import generate_interactions


@pytest.fixture
def evaluator(partial_scorers):
    true_scores, _ = partial_scorers
    targets = generate_interactions(0, 600, 200, 0.02)
    targets = replace(targets, ratings=true_scores[targets.users, targets.items].numpy() / 2)
    training = generate_interactions(1, 600, 200, 0.01, rated=True)
    return Evaluator(targets, training, Objective.create_default("rating"))


def test_complementary_member_is_selected_and_a_copy_is_not(partial_scorers, evaluator):
    _, scorers = partial_scorers
    fit = fit_average(scorers, evaluator)
    assert fit.members == [0, 2]
    assert fit.weights.tolist() == pytest.approx([0.5, 0.5], abs=0.01)
    assert fit_average(scorers[:2], evaluator).members == [0]


def test_models_that_validation_cannot_distinguish_are_averaged(evaluator):
    labels = torch.from_numpy(evaluator.targets.labels)
    shared, individual = torch.linalg.qr(torch.randn(len(labels), 2)).Q.T
    shared = shared * len(labels) ** 0.5  # the mean then gains half of its standard error
    scorers = [
        SimpleNamespace(score_pairs=lambda *_, error=error: labels + error)
        for error in (shared + individual, shared - individual, 2 * shared)
    ]
    fit = fit_average(scorers, evaluator)
    assert fit.members == [0, 1]
    assert fit.weights.tolist() == pytest.approx([0.5, 0.5], abs=1e-3)
