import numpy as np
import pytest

from recbole_rgcf.models import ease
from recbole_rgcf.models.training import create_trainer
from tests.models.scoring import compute_all_scores, get_dense_matrix
from tests.synthetic import generate_interactions

CONFIG = ease.EaseConfig(penalty=3.0, penalty_growth=0.25, user_damping=0.5)


@pytest.mark.parametrize("is_anonymous", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("shape", "scorer_class"), [((40, 15), ease.ItemItemScorer), ((15, 40), ease.DualEaseScorer)]
)
def test_scores_equal_a_ridge_regression_of_each_item_on_the_others(
    shape, scorer_class, weighted, is_anonymous, monkeypatch
):
    monkeypatch.setattr(ease, "_BLOCK_SIZE", 7)
    interactions = generate_interactions(0, *shape, weighted=weighted)
    matrix, user_sums, item_sums = get_dense_matrix(interactions)
    user_weights = user_sums**-0.5 / ((user_sums**-0.5 * matrix).sum() / matrix.sum())
    penalties = 3 * (item_sums / item_sums.mean()) ** 0.25
    expected = np.zeros_like(matrix)
    for item in range(shape[1]):
        others = np.delete(matrix, item, 1)
        weighted_others = user_weights * others
        gram = others.T @ weighted_others + np.diag(np.delete(penalties, item))
        expected[:, item] = others @ np.linalg.solve(gram, weighted_others.T @ matrix[:, item])

    assert type(create_trainer(CONFIG, interactions).build_scorer()) is scorer_class
    actual = compute_all_scores(CONFIG, interactions, is_anonymous)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
