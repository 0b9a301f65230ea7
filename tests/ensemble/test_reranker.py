from dataclasses import replace

import numpy as np
import pytest
import torch

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.ensemble import reranker
from recbole_rgcf.ensemble.candidates import StandardizedScores
from recbole_rgcf.ensemble.reranker import RerankerScorer, fit_reranker
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.models.scorers import FactorScorer
from tests.models.scoring import create_full_query
from tests.synthetic import generate_interactions

NAMES = "first", "second", "third", "fourth"


@pytest.fixture
def training():
    return generate_interactions(1, 600, 200, 0.01)


def create_evaluator(logits, training):
    """Each user has one target, drawn from the softmax of `logits`."""
    items = torch.multinomial(logits[1:, 1:].exp(), 1)[:, 0].numpy() + 1
    targets = Interactions(np.arange(1, 600), items, 600, 200)
    return Evaluator(targets, training, Objective.create_default("ranking"))


def create_reranker(members, weights, training):
    reranker = RerankerScorer.create_with_graph_features(members, training, "cpu")
    return reranker.apply_weights(weights, NAMES[: len(members)])


def test_complementary_member_gains_and_a_copy_does_not(partial_scorers, training):
    true_scores, (first, copy, second, _) = partial_scorers
    evaluator = create_evaluator(true_scores, training)
    single = evaluator.evaluate(first)["recall@20"]
    assert fit_reranker([first, second], NAMES[:2], evaluator).metrics["recall@20"] > single + 0.05
    assert fit_reranker([first, copy], NAMES[:2], evaluator).metrics["recall@20"] < single + 0.03


def test_reported_metrics_use_weights_fitted_to_other_users(partial_scorers, training):
    """With random targets, only a fit to the same users gains."""
    evaluator = create_evaluator(torch.zeros(600, 200), training)
    fit = fit_reranker(partial_scorers[1], NAMES, evaluator)
    assert evaluator.evaluate(fit.scorer)["recall@20"] > fit.metrics["recall@20"] + 0.02


def test_lists_longer_than_the_candidates_are_validated_in_full(partial_scorers, training):
    true_scores, scorers = partial_scorers
    evaluator = create_evaluator(true_scores, training)
    evaluator.objective = replace(evaluator.objective, topk=(20, 150))
    fit = fit_reranker(scorers[1:3], NAMES[:2], evaluator)
    assert fit.metrics["recall@150"] == evaluator.evaluate(fit.scorer)["recall@150"]


def test_weight_of_a_named_feature_ranks_by_that_feature(partial_scorers, training, monkeypatch):
    monkeypatch.setattr(reranker, "CANDIDATE_COUNT", 200)
    first, _, second, _ = partial_scorers[1]
    query = create_full_query(training)[1:20]
    expected = second.find_top_items(query, 5).items
    for scorer in (
        create_reranker([first, second], {"second z-score": (1, 0)}, training),
        create_reranker([first, second], {"second projection": (1, 0)}, training),
        RerankerScorer.from_members([first, second], np.eye(10)[6], training, "cpu"),
    ):
        assert torch.equal(scorer.find_top_items(query, 5).items, expected)


def test_filters_apply_before_candidates_are_chosen(partial_scorers, training, monkeypatch):
    monkeypatch.setattr(reranker, "CANDIDATE_COUNT", 10)
    first, _, second, _ = partial_scorers[1]
    scorer = create_reranker([first, second], {"second z-score": (1, 0)}, training)
    query = replace(create_full_query(training)[1:20], excluded_mask=torch.arange(200) > 10)
    assert torch.equal(scorer.find_top_items(query, 5).items, second.find_top_items(query, 5).items)


def test_graph_features_equal_their_dense_definitions():
    training = generate_interactions(1, 90, 40, 0.25)
    member = FactorScorer(torch.randn(90, 4), torch.randn(40, 4))
    scorer = create_reranker([member], {}, training)
    candidates, features, _ = scorer.compute_features(create_full_query(training))
    pairs = training.matrix.toarray()
    user_degrees = pairs.sum(1, keepdims=True).clip(1)
    item_degrees = pairs.sum(0).clip(1)
    popularity = np.log(item_degrees) - np.log(item_degrees[1:]).mean()
    user_popularity = pairs @ popularity[:, None] / user_degrees
    users, items = member.user_vectors.numpy(), member.item_vectors.numpy()
    scores = users @ items.T
    norms = np.linalg.norm(items, axis=1)
    similarities = pairs[:, :, None] * (items @ items.T / norms / norms[:, None]).clip(0)
    expected = {
        "popularity gap": (popularity - user_popularity) ** 2,
        "popularity of neighbors": (pairs * user_popularity).sum(0) / item_degrees,
        "audience activity": (pairs * np.log(user_degrees)).sum(0) / item_degrees,
        "first vector norm": np.log(norms / norms.mean()),
        "first score energy": np.log((scores**2).sum(0) / item_degrees + 1e-3),
        "first score sum": scores.sum(0) / item_degrees,
        "first training score": (pairs * scores).sum(0) / item_degrees,
        "first cosine": scores / norms / np.linalg.norm(users, axis=1, keepdims=True),
        "first max similarity": similarities.max(1),
        "first power-mean similarity": ((similarities**4).sum(1) / user_degrees) ** 0.25,
    }
    names = scorer.list_feature_names(["first"])
    for name, values in expected.items():
        gathered = np.take_along_axis(
            np.broadcast_to(values, pairs.shape), candidates.items.numpy(), 1
        )
        actual = features[:, names.index(name)][candidates.is_allowed]
        np.testing.assert_allclose(actual, gathered[candidates.is_allowed], atol=1e-4, err_msg=name)


def test_member_scored_on_candidates_alone_has_the_z_scores_of_all_items(
    partial_scorers, training, monkeypatch
):
    monkeypatch.setattr(reranker, "_MAX_SMALL_ITEM_COUNT", 0)
    members = partial_scorers[1]
    scorer = create_reranker(members, {}, training)
    query = create_full_query(training)[1:]
    candidates, features, _ = scorer.compute_features(query)
    scores = StandardizedScores.from_scores(members[3].score_items(query), query.history.matrix)
    actual = 5 * features[:, scorer.list_feature_names(NAMES).index("fourth z-score")]
    torch.testing.assert_close(actual, scores.gather_z_scores(candidates.items), atol=1e-4, rtol=0)
