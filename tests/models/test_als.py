import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from recbole_rgcf.models import als
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.training import create_trainer
from tests.models.scoring import compute_all_scores, create_full_query
from tests.synthetic import generate_interactions, load_split


@pytest.fixture(params=[False, True], ids=["binary", "weighted"])
def trainer(request):
    interactions = generate_interactions(0, 30, 20, weighted=request.param)
    trainer = create_trainer(AlsConfig(factors=4, confidence=3.0, penalty=2.0), interactions)
    for _ in range(200):
        trainer.train_epoch()
    return trainer


def test_training_reaches_a_stationary_point_of_the_dense_objective(trainer):
    scorer = trainer.build_scorer()
    users = scorer.user_vectors.clone().requires_grad_()
    items = scorer.item_vectors.clone().requires_grad_()
    matrix = torch.tensor(trainer.interactions.matrix.toarray())
    errors = (1 + 3 * matrix) * ((matrix > 0).float() - users @ items.T) ** 2
    (errors.sum() + 2 * (users.square().sum() + items.square().sum())).backward()
    assert users.abs().max() > 0.1
    assert max(users.grad.abs().max(), items.grad.abs().max()) < 0.02


def test_fold_in_solves_the_normal_equations_of_a_new_history(trainer):
    scorer = trainer.build_scorer()
    items = scorer.item_vectors.double().numpy()
    new_users = generate_interactions(1, 8, 20, weighted=True)
    expected = []
    for history in new_users.matrix.toarray():
        weighted_items = items.T * (1 + 3 * history)
        gram = weighted_items @ items + 2 * np.eye(4)
        expected.append(items @ np.linalg.solve(gram, weighted_items @ (history > 0)))
    actual = scorer.score_items(create_full_query(new_users).to_anonymous())
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_blocks_give_the_same_scores(shop_events, monkeypatch):
    training = load_split(shop_events).train
    config = AlsConfig(factors=8, epochs=2, fit_decay=3.0)
    expected = compute_all_scores(config, training)
    monkeypatch.setattr(als, "_MAX_CACHED_ELEMENT_COUNT", 0)
    monkeypatch.setattr(als, "_BLOCK_ELEMENT_COUNT", 8 * 300)
    assert_allclose(compute_all_scores(config, training), expected, atol=1e-4)
