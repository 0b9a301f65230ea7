import numpy as np
import pytest

from recbole_rgcf.models.baselines import BiasesConfig, MeanConfig, PopularityConfig
from tests.models.scoring import compute_all_scores
from tests.synthetic import generate_interactions


@pytest.mark.parametrize("weighted", [False, True])
def test_popularity_equals_column_sums(weighted):
    interactions = generate_interactions(0, weighted=weighted)
    expected = np.tile(interactions.matrix.toarray().sum(0), (interactions.user_count, 1))
    actual = compute_all_scores(PopularityConfig(), interactions)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_mean_predicts_the_training_mean():
    interactions = generate_interactions(0, rated=True)
    actual = compute_all_scores(MeanConfig(), interactions)
    np.testing.assert_allclose(actual, interactions.ratings.mean(), rtol=1e-6)


def test_biases_equal_a_ridge_regression_on_indicators():
    interactions = generate_interactions(0, rated=True)
    design = np.hstack([np.eye(12)[interactions.users], np.eye(9)[interactions.items]])
    mean = interactions.ratings.mean()
    gram = design.T @ design + 5 * np.eye(21)
    biases = np.linalg.solve(gram, design.T @ (interactions.ratings - mean))
    expected = mean + biases[:12, None] + biases[12:]
    actual = compute_all_scores(BiasesConfig(), interactions)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
