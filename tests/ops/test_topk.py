"""Top-k selection, directly and through the scorers that prune items by norm."""

import pytest
import torch
from torch.testing import assert_close

from recbole_rgcf.models.query import UserProfiles
from recbole_rgcf.models.scorers import FactorScorer, FallbackScorer
from recbole_rgcf.ops import topk
from recbole_rgcf.ops.dense import compute_dot_products
from tests.synthetic import generate_interactions

USER_COUNT = 1200
ITEM_COUNT = 6000


@pytest.mark.parametrize("seed", range(10))
def test_select_top_k_equals_torch_in_either_memory_order(seed):
    torch.manual_seed(seed)
    column_count = int(torch.randint(20, 3000, ()))
    k = int(torch.randint(1, 20, ()))
    scores = torch.randn(column_count, 9).T if seed % 2 else torch.randn(9, column_count)
    scores[0, 5:] = -torch.inf
    scores[1] = scores[1].round()
    values, columns = topk.select_top_k(scores, k)
    assert_close(values, scores.topk(k).values)
    assert_close(scores.gather(1, columns), values)
    assert all(len(set(row)) == k for row in columns.tolist())


@pytest.fixture(scope="module")
def profiles():
    return UserProfiles.from_interactions(generate_interactions(0, USER_COUNT, ITEM_COUNT, 0.01))


def create_long_tail_scorer():
    item_vectors = torch.randn(ITEM_COUNT, 6) * torch.rand(ITEM_COUNT, 1) ** 3
    return FactorScorer(torch.randn(USER_COUNT, 6), item_vectors)


def create_degenerate_scorer():
    """It has a zero user vector, users with only negative scores, and a huge padding item."""
    scorer = create_long_tail_scorer()
    scorer.user_vectors[5] = 0
    scorer.user_vectors[6:40].abs_().neg_()
    scorer.item_vectors.abs_()
    scorer.item_vectors[0] = 1e6
    return scorer


def create_equal_norm_scorer():
    return FactorScorer(torch.randn(USER_COUNT, 3), torch.randn(ITEM_COUNT, 3).sign())


def create_tied_scorer():
    return FactorScorer(torch.ones(USER_COUNT, 1), (9 * torch.rand(ITEM_COUNT, 1) ** 9).round())


def create_fallback_scorer():
    is_cold = torch.rand(USER_COUNT) < 0.5
    return FallbackScorer(create_long_tail_scorer(), is_cold, torch.rand(ITEM_COUNT) ** 4)


@pytest.mark.parametrize("allowed_fraction", [None, 0.5, 0.002])
@pytest.mark.parametrize(
    "create_scorer",
    [
        create_long_tail_scorer,
        create_degenerate_scorer,
        create_equal_norm_scorer,
        create_tied_scorer,
        create_fallback_scorer,
    ],
)
def test_top_items_equal_those_of_the_dense_scores(profiles, create_scorer, allowed_fraction):
    scorer = create_scorer()
    users = torch.randint(USER_COUNT, (1500,))
    excluded_mask = allowed_fraction and torch.rand(ITEM_COUNT) > allowed_fraction
    query = profiles.create_query(users, excluded_mask)
    dense = scorer.score_items(query).clone()
    dense[torch.tensor(profiles.exclusions.to_scipy().toarray() != 0)[users]] = -torch.inf
    dense[:, 0] = -torch.inf
    if allowed_fraction:
        dense[:, excluded_mask] = -torch.inf

    scores, items = scorer.find_top_items(query, 20)
    assert_close(scores, dense.topk(20).values)
    is_finite = scores.isfinite()
    assert_close(dense.gather(1, items)[is_finite], scores[is_finite])
    assert all(
        len(row[mask].unique()) == mask.sum() for row, mask in zip(items, is_finite, strict=True)
    )


def test_items_of_small_norm_are_not_scored(profiles, monkeypatch):
    score_counts = []

    def count_dot_products(query_vectors, item_vectors):
        score_counts.append(len(query_vectors) * len(item_vectors))
        return compute_dot_products(query_vectors, item_vectors)

    monkeypatch.setattr(topk, "compute_dot_products", count_dot_products)
    create_long_tail_scorer().find_top_items(profiles.create_query(torch.arange(USER_COUNT)), 20)
    assert 0 < sum(score_counts) < 0.3 * USER_COUNT * ITEM_COUNT


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_item_is_not_pruned(profiles, value):
    scorer = create_long_tail_scorer()
    scorer.item_vectors[77] = value
    scores, _ = scorer.find_top_items(profiles.create_query(torch.arange(USER_COUNT)), 20)
    assert not (scores < torch.inf).all()
