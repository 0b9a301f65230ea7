import numpy as np
import pytest

from recbole_rgcf.models.graph_filter import GraphFilterConfig
from tests.models.scoring import compute_all_scores, get_dense_matrix
from tests.synthetic import generate_interactions

CONFIG = GraphFilterConfig(
    factors=6,
    shrinkage=3.0,
    low_pass=0.1,
    user_damping=0.25,
    item_damping=0.3,
    popularity_damping=0.05,
)


@pytest.mark.parametrize("weighted", [False, True])
def test_scores_equal_the_filter_of_a_full_eigendecomposition(weighted):
    interactions = generate_interactions(0, 60, 20, weighted=weighted)
    matrix, user_sums, item_sums = get_dense_matrix(interactions)
    normalized = user_sums**-0.25 * matrix * item_sums**-0.3
    eigenvalues, vectors = np.linalg.eigh(normalized.T @ normalized)
    ratios = eigenvalues / eigenvalues[-6]
    gains = np.where(ratios >= 1, ratios / (ratios + 3) + 0.1, ratios / 3.7)
    expected = (matrix * item_sums**-0.25) @ (vectors * gains) @ vectors.T * item_sums**0.25

    actual = compute_all_scores(CONFIG, interactions)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_more_factors_than_the_rank_give_finite_scores():
    interactions = generate_interactions(0, 6, 40)
    assert np.isfinite(compute_all_scores(GraphFilterConfig(), interactions)).all()
