import numpy as np
import pandas as pd
import pytest

import recbole_rgcf
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.serving import explanations
from tests.serving.models import TWO_HOP, list_user_items


def get_score(model, history, item_id):
    return model.recommend_for_items(history, allowed=item_id)["score"].item()


@pytest.mark.parametrize("settings", [TWO_HOP, {"family": "als", "factors": 16, "top": 1}])
def test_contribution_is_the_score_lost_without_the_item(frame, settings, monkeypatch):
    monkeypatch.setattr(explanations, "_MAX_BATCH_ENTRY_COUNT", 100)
    model = recbole_rgcf.retrieve(frame, **settings).model
    history = list_user_items(frame, "u1")
    item_id = model.recommend("u1", 1)["item_id"].item()
    table = model.explain(item_id, user="u1")
    assert sorted(table["because"]) == sorted(history)
    assert table["contribution"].is_monotonic_decreasing
    full_score = get_score(model, history, item_id)
    expected = [
        full_score - get_score(model, [each for each in history if each != removed], item_id)
        for removed in table["because"]
    ]
    assert table["contribution"].tolist() == pytest.approx(expected, abs=1e-4)


def test_only_history_item_contributes_the_whole_score(frame):
    model = recbole_rgcf.retrieve(frame, **TWO_HOP).model
    lists = model.recommend_for_items("i1", 3, explain=True)
    assert lists["because"].tolist() == ["i1"] * 3
    contributions = model.explain(lists["item_id"], history="i1")["contribution"]
    assert contributions.tolist() == pytest.approx(lists["score"].tolist())


def test_trend_contribution_is_the_weighted_feature_above_the_candidates_mean(temporal_model):
    candidates = temporal_model.recommend("u1", 100)["item_id"]
    trend = temporal_model.scorer.item_features["trend 0.1"].numpy()
    trend = pd.Series(trend, temporal_model.item_ids)[candidates]
    table = temporal_model.explain(candidates[:5], user="u1").query("because == '[trend]'")
    expected = 0.7 * (trend[:5] - trend.mean())
    assert table["contribution"].tolist() == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "label"), [("blend_model", "[popularity]"), ("temporal_model", "[trend]")]
)
def test_because_starts_with_the_largest_term_and_changes_no_list(name, label, request):
    model = request.getfixturevalue(name)
    lists = model.recommend(["u1", "nobody"], 4, explain=True)
    expected = model.recommend(["u1", "nobody"], 4)
    pd.testing.assert_frame_equal(lists.drop(columns="because"), expected)
    terms = model.explain(lists["item_id"][:4], user="u1").groupby("item_id", sort=False).first()
    assert lists["because"][:4].str.split("; ").str[0].tolist() == terms["because"].tolist()
    assert lists["because"][4:].tolist() == [label] * 4


def test_contributions_do_not_depend_on_the_other_explained_items(blend_model):
    table = blend_model.explain(blend_model.item_ids[1:], user="u2")
    assert np.isfinite(table["contribution"]).all()
    item_id = blend_model.recommend("u2", 10**9)["item_id"].iloc[-1]
    expected = table[table["item_id"] == item_id].reset_index(drop=True)
    pd.testing.assert_frame_equal(blend_model.explain(item_id, user="u2"), expected, atol=1e-4)


def test_user_without_allowed_items_gets_no_rows(blend_model):
    lists = blend_model.recommend("u1", allowed=[], explain=True)
    assert lists.empty and "because" in lists


def test_invalid_arguments_raise(blend_model):
    with pytest.raises(SettingsError, match="either user or history"):
        blend_model.explain("i1")
    with pytest.raises(SettingsError, match="'novel' is unknown"):
        blend_model.explain(["i1", "novel"], user="u1")
