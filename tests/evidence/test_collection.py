"""The evidence is checked against pandas, on the lists of the saved, tested model."""

import pandas as pd
import pytest
from scipy.stats import ttest_rel

import recbole_rgcf
from recbole_rgcf import outputs
from tests.feature_data import ITEM_TABLE
from tests.synthetic import load_test_dataset, split_at_test_cut

PAIR = ["user_id", "item_id"]
SETTINGS = {"top": 1, "family": "two_hop", "refit": False, "use_gpu": False}


@pytest.fixture(scope="module")
def result(events):
    return recbole_rgcf.retrieve(events, **SETTINGS)


@pytest.fixture(scope="module")
def tables(events, result):
    """The earlier events; the held-out pairs, with their degrees and hits; and the lists."""
    history, future = split_at_test_cut(events)
    pairs = history[PAIR].drop_duplicates()
    targets = future[PAIR].drop_duplicates().merge(pairs, how="left_anti")
    for column in PAIR:
        targets[f"{column}_degree"] = targets[column].map(pairs[column].value_counts())
    targets = targets.dropna()
    lists = result.model.recommend(list(targets["user_id"].unique()), count=20).astype(
        {"user_id": str, "item_id": str}
    )
    targets = targets.merge(lists[[*PAIR, "rank"]], how="left")
    return history, targets.assign(hit=targets["rank"].notna()), lists


@pytest.mark.parametrize("side", ["user", "item"])
def test_segments_partition_the_targets_and_give_their_recall(result, tables, side):
    targets = tables[1]
    segments = getattr(result.evidence, f"{side}_segments")
    row_count = 0
    for segment in segments:
        degrees = segment.degrees
        rows = targets[targets[f"{side}_id_degree"].between(degrees.minimum, degrees.maximum)]
        assert segment.gain.value == pytest.approx(rows.groupby("user_id")["hit"].mean().mean())
        row_count += len(rows)
    assert len(segments) > 2 and row_count == len(targets)


def test_coverage_counts_the_items_of_the_lists(events, result, tables):
    history, targets, lists = tables
    coverage = result.evidence.coverage
    assert coverage.catalog_size == events["item_id"].nunique()
    assert coverage.model.item_count == lists["item_id"].nunique()
    assert coverage.targets.item_count == targets["item_id"].nunique()
    degrees = lists["item_id"].map(history.groupby("item_id")["user_id"].nunique())
    expected = [degrees.between(each.minimum, each.maximum).mean() for each in coverage.ranges]
    assert coverage.model.shares == pytest.approx(expected)


def test_sample_users_have_their_own_histories_lists_and_hits(result, tables):
    users = result.evidence.sample_users
    assert len(users) == 3 and users[0].history_length < users[-1].history_length
    for user in users:
        history, targets, lists = (table[table["user_id"] == user.user_id] for table in tables)
        last_times = history.groupby("item_id")["timestamp"].max()
        times = [last_times[item.item_id] for item in user.history]
        assert times == sorted(last_times, reverse=True)[:10]
        assert [item.item_id for item in user.recommendations] == list(lists["item_id"][:10])
        hits = targets[targets["hit"]]
        ranks = {item.item_id: item.rank for item in user.targets if item.rank}
        assert ranks == dict(zip(hits["item_id"], hits["rank"], strict=True))
        assert (user.hit_count, user.target_count) == (len(hits), len(targets))


def test_rating_evidence_has_titles_predictions_and_paired_intervals(frame):
    items = ITEM_TABLE.assign(title="Title of " + ITEM_TABLE["item_id"])
    settings = {"task": "rating", "item_features": items}
    result = recbole_rgcf.retrieve(frame, top=1, epochs=10, refit=False, use_gpu=False, **settings)
    user = result.evidence.sample_users[0]
    ratings = frame[frame["user_id"] == user.user_id].set_index("item_id")["rating"]
    for item in (*user.history, *user.targets):
        assert (item.title, item.rating) == (f"Title of {item.item_id}", ratings[item.item_id])
    for item in (*user.recommendations, *user.targets):
        [expected] = result.model.predict([user.user_id], [item.item_id])
        assert item.prediction == pytest.approx(expected, abs=1e-4)

    dataset = load_test_dataset(frame, **settings)
    train, test = dataset.split.train, dataset.split.test
    segment = result.evidence.item_segments[-1]
    test = test[train.item_degrees[test.items] >= segment.degrees.minimum]
    ids = pd.Index(dataset.user_ids)[test.users], pd.Index(dataset.item_ids)[test.items]
    errors = (result.model.predict(*map(list, ids)) - test.ratings) ** 2
    baseline = recbole_rgcf.retrieve(frame, family="biases", refit=False, **settings).model
    baseline_errors = (baseline.predict(*map(list, ids)) - test.ratings) ** 2
    rmse, baseline_rmse = errors.mean() ** 0.5, baseline_errors.mean() ** 0.5
    bounds = ttest_rel(baseline_errors, errors).confidence_interval()
    assert segment.gain.absolute == pytest.approx(baseline_rmse - rmse, abs=1e-4)
    assert segment.gain.interval == pytest.approx(
        [b / (rmse + baseline_rmse) for b in bounds], abs=1e-4
    )


def test_evidence_changes_no_result_and_an_interrupt_in_it_keeps_the_model(
    events, result, monkeypatch
):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(outputs, "collect_evidence", raise_interrupt)
    interrupted = recbole_rgcf.retrieve(events, output="out", **SETTINGS)
    assert interrupted.interrupted and interrupted.evidence is None
    assert interrupted.test == result.test
    assert recbole_rgcf.load("out").recommend().equals(result.model.recommend())


def test_sampled_test_has_no_coverage(frame):
    result = recbole_rgcf.retrieve(frame, eval_args={"mode": "uni5"}, output="out", **SETTINGS)
    assert result.evidence.coverage is None and result.evidence.user_segments
