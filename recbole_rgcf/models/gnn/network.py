"""The network of a `NetworkConfig`, which computes a vector for each node of the user-item graph.

Each component computes, from its embedding table E of shape (nodes, embedding_size):

    h_0 = norm(E), or activation(norm(norm(E) W)) if the layers have another width
    h_l = activation(norm(layer_l(h_(l-1))))

With a `feature_weight` w, E is the table plus w F T, for the nodes' features F (nodes, tokens) and
the component's token table T.

`layer_combination` reduces h_0 ... h_L to (nodes, output_width), and `component_combination`
reduces the components to the same shape. The names of the modules' attributes are keys of the
`state_dict` in RecBole checkpoints, so they must not change.
"""

from functools import reduce

import torch
from torch import Tensor, nn

from recbole_rgcf.models.gnn.activations import apply_activation
from recbole_rgcf.models.gnn.batch_norm import BatchNorm
from recbole_rgcf.models.gnn.heads import AffineHead, DotHead, Head, MlpHead
from recbole_rgcf.models.gnn.layers import LAYER_CLASSES, create_xavier_linear
from recbole_rgcf.models.gnn.network_config import NetworkConfig
from recbole_rgcf.ops.dense import Linear, normalize_rows
from recbole_rgcf.ops.sparse import SparseMatrix, propagate_messages

_INITIAL_PRELU_SLOPE = 0.25


def _create_table(config: NetworkConfig, user_count: int, item_count: int) -> Tensor:
    table = torch.empty(user_count + item_count, config.embedding_size)
    if config.loss == "softmax":
        return table.normal_(std=0.1)
    # LightGCN has separate user and item tables, and Xavier's bound depends on a table's size.
    for part in table.split([user_count, item_count]) if config.is_light else [table]:
        nn.init.xavier_uniform_(part)
    return table


class TableComponent(nn.Module):
    """The base class of components: an embedding table, and a token table if there are features.

    `forward(graph, slope)` returns h_0 ... h_L, each (nodes, layer_width); `slope` (1,) is PReLU's.
    """

    def __init__(
        self, config: NetworkConfig, user_count: int, item_count: int, features: SparseMatrix | None
    ) -> None:
        super().__init__()
        self.features = features
        if features:
            self.token_table = nn.Parameter(
                torch.zeros(features.column_count, config.embedding_size)
            )
        self.table = nn.Parameter(_create_table(config, user_count, item_count))

    def add_features(self, table: Tensor) -> Tensor:
        """Return `table` (nodes, embedding_size) plus the vectors of each node's tokens."""
        if not self.features:
            return table
        return table + propagate_messages(self.features, self.token_table)


class Component(TableComponent):
    """The paper's component. A light one has no batch normalization."""

    def __init__(
        self, config: NetworkConfig, user_count: int, item_count: int, features: SparseMatrix | None
    ) -> None:
        super().__init__(config, user_count, item_count, features)
        width = config.layer_width
        norm_class = nn.Identity if config.is_light else BatchNorm
        layer_class = LAYER_CLASSES[config.aggregation]
        is_hadamard = config.message == "hadamard"
        self.activation = config.activation
        self.normalizes_rows = config.task == "rating" and not config.is_light
        self.table_norm = norm_class(config.embedding_size)
        self.projection: Linear | None = None
        if config.embedding_size != width:
            self.projection = create_xavier_linear(config.embedding_size, width)
            self.projection_norm = BatchNorm(width)
        self.layers = nn.ModuleList(layer_class(width, is_hadamard) for _ in range(config.n_layers))
        self.norms = nn.ModuleList(norm_class(width) for _ in range(config.n_layers))

    def _apply_activation(self, hidden: Tensor, slope: Tensor) -> Tensor:
        hidden = apply_activation(self.activation, hidden, slope)
        return normalize_rows(hidden) if self.normalizes_rows else hidden

    def forward(self, graph: SparseMatrix, slope: Tensor) -> list[Tensor]:
        table = self.add_features(self.table)
        if self.projection is None:
            hidden = self.table_norm(table)
        else:
            assert isinstance(self.table_norm, BatchNorm)
            hidden = self.table_norm.normalize_and_project(table, self.projection.weight)
            hidden = self._apply_activation(self.projection_norm(hidden), slope)
        states = [hidden]
        for layer, norm in zip(self.layers, self.norms, strict=True):
            states.append(self._apply_activation(norm(layer(graph, states[-1])), slope))
        return states


def _create_mixer(config: NetworkConfig) -> nn.Module:
    """Return the map from the concatenated components to an output, or to attention weights."""
    width = config.output_width
    if config.component_combination == "mean":
        return nn.Identity()
    linear = Linear(config.n_components * width, width)
    if config.component_combination == "concat":
        return linear
    return nn.Sequential(linear, nn.ReLU(), Linear(width, config.n_components), nn.Softmax(1))


def _create_head(config: NetworkConfig) -> Head:
    if config.interaction == "dot":
        return DotHead(is_cosine=config.loss == "softmax")
    concatenates = config.interaction == "concat_mlp"
    if config.task == "rating":
        return AffineHead(config.output_width, concatenates)
    return MlpHead(config.output_width, concatenates, config.activation)


def _select_rows(vectors: Tensor, selector: SparseMatrix | None) -> Tensor:
    return vectors if selector is None else propagate_messages(selector, vectors)


class Network(nn.Module):
    """All parameters of a config. The nodes are the users, followed by the items.

    Attributes:
        components: Instances of `component_class`.
        slope: (1,), PReLU's slope, which the components and the head share.
        bias: (nodes,), or None.
        mixer: Combines the components.
        head: The interaction function, which `forward` does not apply.
    """

    def __init__(
        self,
        config: NetworkConfig,
        user_count: int,
        item_count: int,
        features: SparseMatrix | None = None,
        component_class: type[TableComponent] = Component,
    ) -> None:
        super().__init__()
        self.layer_combination = config.layer_combination
        self.component_combination = config.component_combination
        self.components = nn.ModuleList(
            component_class(config, user_count, item_count, features)
            for _ in range(config.n_components)
        )
        self.slope = nn.Parameter(
            torch.tensor([_INITIAL_PRELU_SLOPE]), requires_grad=config.activation == "prelu"
        )
        self.bias = nn.Parameter(torch.zeros(user_count + item_count)) if config.bias else None
        self.mixer = _create_mixer(config)
        self.head = _create_head(config)

    def forward(self, graph: SparseMatrix, selector: SparseMatrix | None = None) -> Tensor:
        """Return node vectors of shape (selected nodes, output_width).

        Args:
            graph: The result of `build_adjacency`.
            selector: From `SparseMatrix.create_selector`; None selects all nodes. Everything after
                the last layer acts on each row separately, so it runs only on the selected ones.
        """
        outputs = [
            self._combine_layers(component(graph, self.slope), selector)
            for component in self.components
        ]
        if self.component_combination == "mean":
            return outputs[0] if len(outputs) == 1 else reduce(torch.add, outputs) / len(outputs)
        mixed: Tensor = self.mixer(torch.cat(outputs, 1))
        if self.component_combination == "concat":
            return mixed
        return reduce(torch.add, map(torch.mul, outputs, mixed.split(1, dim=1), strict=True))

    def embed_repeated_nodes(self, graph: SparseMatrix, selector: SparseMatrix) -> Tensor:
        """As `forward`, for a `selector` with duplicates: costly combinations run once a node."""
        if self.component_combination == "mean" and self.layer_combination != "concat":
            return self.forward(graph, selector)
        expander, distinct_selector = selector.compact_factors
        return propagate_messages(expander, self.forward(graph, distinct_selector))

    def _combine_layers(self, states: list[Tensor], selector: SparseMatrix | None) -> Tensor:
        if self.layer_combination == "concat":
            return torch.cat([_select_rows(state, selector) for state in states], 1)
        if self.layer_combination == "stack":
            return _select_rows(states[-1], selector)
        total = _select_rows(reduce(torch.add, states), selector)
        return total / len(states) if self.layer_combination == "mean" else total
