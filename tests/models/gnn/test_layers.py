import pytest
import torch
from torch.nn import functional

from recbole_rgcf.models.gnn.layers import LAYER_CLASSES, build_adjacency
from tests.ops.assertions import assert_close_with_gradients
from tests.synthetic import generate_interactions


def apply_dense_layer(aggregation, is_hadamard, layer, adjacency, hidden):
    """The formulas of the `layers` module, with a message for every pair of nodes."""

    def sum_messages(coefficients, vectors):
        messages = vectors[None, :, :] * vectors[:, None, :] if is_hadamard else vectors[None, :, :]
        return (coefficients[:, :, None] * messages).sum(1)

    if aggregation in ("gcn", "gat"):
        adjacency = adjacency + torch.eye(len(adjacency))
    degrees = adjacency.sum(1).clamp(1)
    normalized = adjacency / (degrees[:, None] * degrees).sqrt()
    if aggregation == "light":
        return sum_messages(normalized, hidden)
    if aggregation == "gin":
        return layer.mlp(hidden + sum_messages(adjacency, hidden))
    if aggregation == "sage":
        return layer.linear(sum_messages(adjacency / degrees[:, None], hidden)) + layer.own(hidden)
    vectors = hidden @ layer.linear.weight.T
    if aggregation == "gcn":
        return sum_messages(normalized, vectors)
    if aggregation == "gat":
        logits = (vectors @ layer.attention[0])[None, :] + (vectors @ layer.attention[1])[:, None]
        logits = functional.leaky_relu(logits, 0.2) + adjacency.log()
        return sum_messages(logits.softmax(1), vectors)
    return vectors


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("is_hadamard", [False, True])
@pytest.mark.parametrize("aggregation", LAYER_CLASSES)
def test_layer_equals_dense_formula(aggregation, is_hadamard, weighted):
    interactions = generate_interactions(1, weighted=weighted)
    node_count = interactions.shape.node_count
    adjacency = torch.zeros(node_count, node_count)
    item_nodes = interactions.items + interactions.user_count
    adjacency[interactions.users, item_nodes] = (
        torch.tensor(interactions.weights) if weighted else 1
    )
    adjacency = adjacency + adjacency.T
    layer = LAYER_CLASSES[aggregation](6, is_hadamard)
    hidden = torch.randn(node_count, 6, requires_grad=True)
    assert_close_with_gradients(
        layer(build_adjacency(interactions, aggregation), hidden),
        apply_dense_layer(aggregation, is_hadamard, layer, adjacency, hidden),
        [hidden, *layer.parameters()],
        atol=1e-4,
        rtol=1e-4,
    )


def test_attention_is_finite_for_large_logits():
    layer = LAYER_CLASSES["gat"](4, False)
    graph = build_adjacency(generate_interactions(0), "gat")
    assert layer(graph, 1e4 * torch.randn(graph.column_count, 4)).isfinite().all()
