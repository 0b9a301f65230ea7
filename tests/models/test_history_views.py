from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.gnn.config import GnnConfig, create_paper_config
from recbole_rgcf.models.history_views import RECENCY_VIEWS
from recbole_rgcf.models.query import History
from recbole_rgcf.models.two_hop import TwoHopConfig
from recbole_rgcf.tuning.runner import fit_model
from tests.models.scoring import create_full_query
from tests.synthetic import get_event_frame
from tests.tuning.jobs import RANKING


def compute_view_matrix(interactions, view):
    """The dense (users, items) weights of `view`, by a loop over each user's baskets."""
    matrix = np.zeros((interactions.user_count, interactions.item_count))
    for user, rows in get_event_frame(interactions).groupby("users"):
        baskets = [rows["items"][rows["times"] == time] for time in np.unique(rows["times"])]
        for index, basket in enumerate(baskets):
            later_baskets = baskets[index + 1 :]
            position = sum(map(len, later_baskets)) + (len(basket) - 1) / 2
            for item in basket:
                matrix[user, item] = {
                    "uniform": 1,
                    "harmonic": 1 / (2 + position),
                    "exponential": 0.6 ** len(later_baskets),
                    "frequency": matrix[user, item] + 1 / (2 + len(later_baskets)),
                }[view]
    return matrix


def fit_and_score(config, interactions):
    query = create_full_query(interactions)[1:].to_anonymous()
    return fit_model(config, interactions, RANKING).score_items(query).numpy()


@pytest.mark.parametrize("view", RECENCY_VIEWS)
def test_view_weighs_the_history_of_an_unchanged_model(splits, view):
    training = splits["repeats"].train
    expected = compute_view_matrix(training, view)
    history = History.from_interactions(training).apply_view(view)
    assert_allclose(history.matrix.to_scipy().toarray(), expected, rtol=1e-4)

    matrix = training.matrix.toarray()
    inverse = np.linalg.inv(matrix.T @ matrix + 50 * np.eye(training.item_count))
    weights = np.eye(training.item_count) - inverse / inverse.diagonal()
    config = EaseConfig(penalty=50.0, penalty_growth=0.0, user_damping=0.0, history_view=view)
    assert_allclose(fit_and_score(config, training), (expected @ weights)[1:], atol=1e-4)


def test_rating_view_makes_low_ratings_negative(splits):
    training = splits["repeats"].train
    frame = get_event_frame(training).drop_duplicates(["users", "items"], keep=False)
    matrix = History.from_interactions(training).apply_view("rating").matrix.to_scipy().toarray()
    signs = frame.assign(sign=np.sign(matrix[frame["users"], frame["items"]]))
    assert signs.groupby("ratings")["sign"].mean()[[1, 2, 4, 5]].tolist() == [-1, -1, 1, 1]


def test_new_history_is_weighted_in_input_order(splits):
    history = History.from_interactions(splits["time"].train).create_for_items(
        [np.array([7, 2, 5])]
    )
    weights = history.apply_view("harmonic").matrix.to_scipy().toarray()[0]
    assert_allclose(weights[[7, 2, 5]], [1 / 4, 1 / 3, 1 / 2])


@pytest.mark.parametrize(
    "config",
    [
        EaseConfig(),
        TwoHopConfig(),
        GnnConfig(epochs=2),
        create_paper_config("ranking", aggregation="gcn", epochs=1),
        create_paper_config("ranking", aggregation="gat", epochs=1),
    ],
    ids=["ease", "two_hop", "light", "gcn", "gat"],
)
def test_fit_decay_equals_training_on_decayed_edge_weights(splits, config):
    training = splits["time"].train
    frame = get_event_frame(training).sort_values(["users", "items"])
    decay = 1 / (1 + 10 * (1 - frame["times"].rank(method="max", pct=True).to_numpy()))
    weighted = replace(training, weights=(decay / decay.mean()).astype(np.float32))
    query = create_full_query(training)[1:].to_anonymous()
    expected = fit_model(config, weighted, RANKING).score_items(query)
    actual = torch.tensor(fit_and_score(replace(config, fit_decay=10.0), training))
    tolerance = 0.02 * float(expected.std())
    assert (actual - expected).abs().mean() < tolerance
    assert np.abs(fit_and_score(config, training) - expected.numpy()).mean() > 3 * tolerance


@pytest.mark.parametrize("setting", [{"history_view": "harmonic"}, {"fit_decay": 3.0}], ids=str)
def test_random_split_refuses_time(splits, setting):
    with pytest.raises(SettingsError, match="needs split=time"):
        fit_model(EaseConfig(**setting), splits["ranking"].train, RANKING)
