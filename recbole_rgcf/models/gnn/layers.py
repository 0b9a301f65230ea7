"""One message-passing layer for each aggregation. Each maps (nodes, width) to (nodes, width).

For a receiver v, the sums run over its neighbors u. The edge weight is w_uv, d is the weighted
degree (at least 1), h is the input, and x = Wh. "gcn" and "gat" add a self-loop of weight 1.

    none   x_v
    light  sum w_uv h_u / sqrt(d_u d_v)                      (He et al., SIGIR 2020)
    gcn    sum w_uv x_u / sqrt(d_u d_v)                      (Kipf and Welling, ICLR 2017)
    gat    sum softmax_u(leaky_relu(a.x_u + b.x_v) + log w_uv) x_u  (Velickovic et al., ICLR 2018)
    sage   W1 (sum w_uv h_u / d_v) + W2 h_v                  (Hamilton et al., NeurIPS 2017)
    gin    MLP(h_v + sum w_uv h_u)                           (Xu et al., ICLR 2019)

A Hadamard message multiplies each term by the receiver's vector, which factors out of the sum.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
lazy import scipy.sparse as sp

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.ops.bipartite import BipartiteMatrix
from recbole_rgcf.ops.dense import Linear
from recbole_rgcf.ops.sparse import Device, SparseMatrix, propagate_messages

_ATTENTION_SLOPE = 0.2


def build_adjacency(
    interactions: Interactions, aggregation: str, device: Device = "cpu"
) -> SparseMatrix:
    """Return the undirected graph of `interactions`, as the layer of `aggregation` expects it.

    Returns:
        (nodes, nodes), users before items; a row is a receiver. The values are the coefficients of
        the layer's sum, or for "gat" the logarithms of the edge weights. "scaled_sum" gives the
        coefficients w_uv / sqrt(d_v).
    """
    graph = sp.bmat([[None, interactions.matrix], [interactions.matrix.T, None]], format="csr")
    degrees = np.concatenate([interactions.user_weight_sums, interactions.item_weight_sums])
    has_self_loops = aggregation in ("gcn", "gat")
    if has_self_loops:
        graph = graph + sp.identity(graph.shape[0], np.float32, format="csr")
        degrees += 1
    degrees = degrees.clip(1)
    receiver_degrees = np.repeat(degrees, np.diff(graph.indptr))
    if aggregation in ("gcn", "light"):
        graph.data *= (receiver_degrees * degrees[graph.indices]) ** -0.5
    elif aggregation == "sage":
        graph.data /= receiver_degrees
    elif aggregation == "scaled_sum":
        graph.data *= receiver_degrees**-0.5
    elif aggregation == "gat":
        graph.data = np.log(graph.data)
    matrix = SparseMatrix.from_scipy(graph, device)
    return (
        matrix if has_self_loops else BipartiteMatrix.from_matrix(matrix, interactions.user_count)
    )


def create_xavier_linear(input_width: int, output_width: int, has_bias: bool = False) -> Linear:
    """Return a linear layer with Xavier-uniform weights at ReLU's gain, and a zero bias if any."""
    layer = Linear(input_width, output_width, has_bias)
    nn.init.xavier_uniform_(layer.weight, gain=math.sqrt(2))
    if has_bias:
        nn.init.zeros_(layer.bias)
    return layer


def compute_attention(graph: SparseMatrix, node_terms: Tensor, log_weights: Tensor) -> Tensor:
    """Return GAT's coefficients (edges,), which sum to 1 for each receiver.

    Args:
        graph: Gives the edges.
        node_terms: (2, nodes), each node's term of the logit as a sender and as a receiver.
        log_weights: (edges,), added to the logits.
    """
    receivers = graph.rows
    sender_terms, receiver_terms = node_terms.unbind()
    logits = sender_terms.index_select(0, graph.columns) + receiver_terms.index_select(0, receivers)
    logits = functional.leaky_relu(logits, _ATTENTION_SLOPE).add_(log_weights)
    max_logits = torch.segment_reduce(logits.detach(), "max", offsets=graph.offsets)
    numerators = (logits - max_logits.index_select(0, receivers)).exp()
    denominators = torch.zeros_like(sender_terms).index_add(0, receivers, numerators)
    return numerators / denominators.index_select(0, receivers)


class MessagePassingLayer(nn.Module):
    """The base class. `forward` takes a graph from `build_adjacency` and the nodes' vectors.

    Args:
        width: The width of the input and of the output.
        is_hadamard: Whether each message is multiplied by its receiver's vector.
    """

    def __init__(self, width: int, is_hadamard: bool) -> None:
        super().__init__()
        self.is_hadamard = is_hadamard

    def aggregate_messages(
        self, graph: SparseMatrix, vectors: Tensor, coefficients: Tensor | None = None
    ) -> Tensor:
        """Return each node's sum of messages; `coefficients` (edges,) replace `graph.values`."""
        sums = propagate_messages(graph, vectors, coefficients)
        return sums * vectors if self.is_hadamard else sums


class LightLayer(MessagePassingLayer):
    """LightGCN's propagation, which has no parameters."""

    def forward(self, graph: SparseMatrix, hidden: Tensor) -> Tensor:
        return self.aggregate_messages(graph, hidden)


class _LinearLayer(MessagePassingLayer):
    def __init__(self, width: int, is_hadamard: bool) -> None:
        super().__init__(width, is_hadamard)
        self.linear = create_xavier_linear(width, width)


class NoAggregationLayer(_LinearLayer):
    """A linear map that ignores the graph."""

    def forward(self, graph: SparseMatrix, hidden: Tensor) -> Tensor:
        outputs: Tensor = self.linear(hidden)
        return outputs


class GcnLayer(_LinearLayer):
    """A graph convolution."""

    def forward(self, graph: SparseMatrix, hidden: Tensor) -> Tensor:
        return self.aggregate_messages(graph, self.linear(hidden))


class GatLayer(_LinearLayer):
    """Graph attention with one head. The rows of `attention` are a and b."""

    def __init__(self, width: int, is_hadamard: bool) -> None:
        super().__init__(width, is_hadamard)
        bound = math.sqrt(6 / (1 + width))
        self.attention = nn.Parameter(torch.empty(2, width).uniform_(-bound, bound))

    def forward(self, graph: SparseMatrix, hidden: Tensor) -> Tensor:
        vectors = self.linear(hidden)
        coefficients = compute_attention(graph, self.attention @ vectors.T, graph.values)
        return self.aggregate_messages(graph, vectors, coefficients)


class SageLayer(_LinearLayer):
    """GraphSAGE with mean aggregation. `linear` is W1 and `own` is W2."""

    def __init__(self, width: int, is_hadamard: bool) -> None:
        super().__init__(width, is_hadamard)
        self.own = create_xavier_linear(width, width)  # checkpoints store this attribute's name

    def forward(self, graph: SparseMatrix, hidden: Tensor) -> Tensor:
        outputs: Tensor = self.linear(self.aggregate_messages(graph, hidden)) + self.own(hidden)
        return outputs


class GinLayer(MessagePassingLayer):
    """A graph isomorphism layer with epsilon = 0 and a two-layer MLP."""

    def __init__(self, width: int, is_hadamard: bool) -> None:
        super().__init__(width, is_hadamard)
        self.mlp = nn.Sequential(
            create_xavier_linear(width, width, has_bias=True),
            nn.ReLU(),
            create_xavier_linear(width, width, has_bias=True),
        )

    def forward(self, graph: SparseMatrix, hidden: Tensor) -> Tensor:
        outputs: Tensor = self.mlp(self.aggregate_messages(graph, hidden).add_(hidden))
        return outputs


LAYER_CLASSES: dict[str, type[MessagePassingLayer]] = {
    "none": NoAggregationLayer,
    "light": LightLayer,
    "gcn": GcnLayer,
    "gat": GatLayer,
    "sage": SageLayer,
    "gin": GinLayer,
}
