import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from recbole_rgcf.ensemble import temporal_reranker
from recbole_rgcf.ensemble.blend import BlendConfig
from recbole_rgcf.ensemble.candidates import compute_min_history_length
from recbole_rgcf.ensemble.features import compute_contexts, compute_item_features
from recbole_rgcf.ensemble.temporal_reranker import TemporalRerankerScorer
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.query import History
from recbole_rgcf.models.spectral import SpectralConfig
from recbole_rgcf.models.transitions import TransitionsConfig
from recbole_rgcf.tuning.runner import fit_model
from tests.models.scoring import create_full_query
from tests.synthetic import get_event_frame, load_split
from tests.tuning.jobs import RANKING

MEMBERS = TransitionsConfig(history_view="exponential"), EaseConfig()


def compute_named_features(training):
    """Return the candidates of users 1 and up, and their features by name."""
    scorers = [fit_model(config, training, RANKING) for config in MEMBERS]
    reranker = TemporalRerankerScorer.from_members(MEMBERS, scorers, None, training, "cpu")
    candidates, features, _ = reranker.compute_features(create_full_query(training)[1:])
    return candidates.items, dict(zip(reranker.feature_names, features.unbind(1), strict=True))


def test_features_belong_to_their_user_item_and_view(splits):
    training = splits["repeats"].train
    items, features = compute_named_features(training)
    frame = get_event_frame(training)
    counts = torch.tensor(pd.crosstab(frame["users"], frame["items"]).to_numpy())
    assert_allclose(features["own count"], counts.gather(1, items - 1).log1p(), rtol=1e-5)
    assert_allclose(features["popularity"], (counts > 0).sum(0).log()[items - 1], rtol=1e-5)
    scorer = fit_model(TransitionsConfig(history_view="harmonic"), training, RANKING)
    scores = scorer.score_items(create_full_query(training)[1:]).gather(1, items)
    rows = zip(scores, features["transitions: harmonic"], strict=True)
    assert np.mean([np.corrcoef(*pair)[0, 1] for pair in rows]) > 0.999


@pytest.mark.parametrize(("first_user", "view"), [(0, "uniform"), (1, "uniform"), (1, "harmonic")])
def test_factored_statistics_give_the_same_features(splits, monkeypatch, first_user, view):
    training = splits["time"].train
    members = AlsConfig(factors=4, history_view=view), SpectralConfig(factors=8)
    scorers = [fit_model(config, training, RANKING) for config in members]
    reranker = TemporalRerankerScorer.from_members(members, scorers, None, training, "cpu")
    query = create_full_query(training)[first_user:]
    expected_candidates, expected, _ = reranker.compute_features(query)
    monkeypatch.setattr(temporal_reranker, "_MIN_FACTORED_ITEM_COUNT", 0)
    monkeypatch.setattr(temporal_reranker, "_MIN_FACTORED_SCORE_COUNT", 0)
    candidates, actual, _ = reranker.compute_features(query)
    assert all(reranker._factor_members.values())
    assert_allclose(candidates.prior_scores, expected_candidates.prior_scores, atol=1e-3)
    is_same_item = (candidates.items == expected_candidates.items) & candidates.is_allowed
    assert_allclose(actual.mT[is_same_item], expected.mT[is_same_item], atol=1e-3)


def test_item_means_follow_the_items_ratings(shop_events):
    numbers = shop_events["item_id"].str[1:].astype(int)
    training = load_split(shop_events.assign(rating=1.0 + 4 * (numbers % 2))).train
    is_high = get_event_frame(training).groupby("items")["ratings"].mean() == 5
    assert ((compute_item_features(training)["mean rating"][1:] > 0) == is_high).all()


def test_user_whose_items_lead_to_no_other_has_bounded_features(shop_events):
    isolated = shop_events[:300:100].assign(user_id="isolated", item_id="private")
    training = load_split(pd.concat([shop_events, isolated]), repeatable=True).train
    _, features = compute_named_features(training)
    assert max(values.abs().max() for values in features.values()) < 1e3


def test_blend_refuses_a_random_split_and_malformed_weights(splits):
    members = [{"family": "ease"}]
    with pytest.raises(SettingsError, match="one number for each"):
        BlendConfig().apply_overrides({"members": members, "weights": {"popularity": [1]}})
    config = BlendConfig.from_feature_weights([EaseConfig()], {"popularity": (1, 0, 0)})
    with pytest.raises(SettingsError, match="needs split=time"):
        fit_model(config, splits["ranking"].train, RANKING)


def test_history_shorter_than_nearly_all_users_gets_their_activity(splits):
    train = splits["time"].train
    history = History.from_interactions(train)
    activities = compute_contexts(history, compute_min_history_length(train))[:, 1].exp().round()
    degrees = np.sort(train.user_degrees[train.user_degrees > 0])
    assert activities.tolist() == train.user_degrees.clip(degrees[len(degrees) // 50]).tolist()
    assert compute_contexts(history, 1000)[:, 1].exp().round().unique().tolist() == [1000]
