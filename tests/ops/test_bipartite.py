import pytest
import torch

from recbole_rgcf.models.gnn.layers import build_adjacency
from recbole_rgcf.ops import bipartite
from recbole_rgcf.ops.sparse import propagate_messages
from tests.ops.assertions import assert_close_with_gradients
from tests.synthetic import generate_interactions


@pytest.mark.parametrize(
    ("dense_share", "copy_name"), [(2, "_blocks_by_side"), (0, "_dense_sides")]
)
@pytest.mark.parametrize("aggregation", ["light", "sage", "gcn"])
@pytest.mark.parametrize("seed", range(3))
def test_product_and_gradient_equal_dense_ones(
    monkeypatch, seed, aggregation, dense_share, copy_name
):
    monkeypatch.setattr(bipartite, "_MIN_DENSE_SHARE", dense_share)
    monkeypatch.setattr(bipartite, "_BLOCK_SIZE", 1 + seed)
    monkeypatch.setattr(bipartite, "_MIN_BLOCK_DEGREE", 0.3)
    graph = build_adjacency(generate_interactions(seed), aggregation)
    inputs = torch.randn(graph.column_count, 5, requires_grad=True)
    expected = torch.tensor(graph.to_scipy().toarray()) @ inputs
    assert_close_with_gradients(propagate_messages(graph, inputs), expected, [inputs])
    assert (copy_name in vars(graph)) == (aggregation != "gcn")
