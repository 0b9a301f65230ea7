import numpy as np
import pytest

from recbole_rgcf.models.two_hop import TwoHopConfig
from tests.models.scoring import compute_all_scores, get_dense_matrix
from tests.synthetic import generate_interactions


@pytest.mark.parametrize("weighted", [False, True])
def test_scores_equal_dense_formula(weighted):
    interactions = generate_interactions(0, 30, 20, weighted=weighted)
    matrix, user_sums, item_sums = get_dense_matrix(interactions)
    expected = matrix * item_sums**-0.5 @ matrix.T @ (matrix * user_sums**-0.75 * item_sums**-0.15)
    config = TwoHopConfig(source_damping=0.5, user_damping=0.75, target_damping=0.15)
    np.testing.assert_allclose(compute_all_scores(config, interactions), expected, atol=1e-4)
