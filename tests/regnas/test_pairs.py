import pytest
import torch

from recbole_rgcf.models.gnn.config import create_paper_config
from recbole_rgcf.models.gnn.trainer import GnnTrainer
from recbole_rgcf.regnas.pairs import PairSample
from tests.synthetic import generate_interactions


def list_pairs(users, items):
    return list(zip(users.tolist(), items.tolist(), strict=True))


def list_sampled_pairs(pairs):
    users, item_nodes = pairs.selector.columns.chunk(2)
    return list_pairs(users, item_nodes - pairs.graph_rows.user_count)


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_holdout_rows_are_excluded_from_graph(splits, task):
    train = splits[task].train
    pairs = PairSample.from_interactions(train, seed=0)
    train_pairs, graph_pairs, holdout_pairs = (
        set(list_pairs(rows.users, rows.items))
        for rows in (train, pairs.graph_rows, pairs.holdout_rows)
    )
    assert len(holdout_pairs) == round(0.1 * len(train))
    assert graph_pairs == train_pairs - holdout_pairs
    assert set(list_sampled_pairs(pairs)[: pairs.holdout_count]) & train_pairs == holdout_pairs


def test_ranking_sample_alternates_observed_and_unobserved_pairs():
    train = generate_interactions(0, user_count=200, item_count=100)
    assert len(train) > 4096
    train_pairs = set(list_pairs(train.users, train.items))
    sampled = list_sampled_pairs(PairSample.from_interactions(train, seed=0))
    assert [pair in train_pairs for pair in sampled] == [True, False] * 4096


@pytest.mark.parametrize("combination", ["mean", "att"])
def test_embedded_nodes_equal_rows_of_full_output(combination):
    train = generate_interactions(0)
    pairs = PairSample.from_interactions(train, seed=0)
    config = create_paper_config(
        "ranking", aggregation="gcn", n_components=2, component_combination=combination
    )
    trainer = GnnTrainer(config, train, "cpu")
    expected = trainer.network(trainer.graph)[pairs.selector.columns]
    torch.testing.assert_close(pairs.embed_nodes(trainer), expected)
