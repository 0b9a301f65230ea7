import numpy as np
import pytest

from recbole_rgcf.models.spectral import SpectralConfig
from tests.models.scoring import compute_all_scores, get_dense_matrix
from tests.synthetic import generate_interactions


@pytest.mark.parametrize("is_anonymous", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_equal_filtered_svd(weighted, is_anonymous):
    interactions = generate_interactions(0, 30, 20, weighted=weighted)
    matrix, user_sums, item_sums = get_dense_matrix(interactions)
    left, values, right = np.linalg.svd(matrix * user_sums**-0.5 * item_sums**-0.3)
    expected = left[:, :5] * values[:5] ** 2 / values[0] @ right[:5] * item_sums**0.3
    config = SpectralConfig(factors=5, target_damping=0.3, roll_off=0.5)
    actual = compute_all_scores(config, interactions, is_anonymous)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
