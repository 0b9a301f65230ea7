"""The `residual` family's component, whose layers start as weight-free propagation.

For a receiver v with input h_v, a layer computes an aggregate m_v and returns

    g * m_v + c W2 activation(W1 x_v)

W1 maps to `hidden_size` columns, W2 maps back and starts at zero, and c is a constant. The gains g
(width,) are 1, or 0.25 for gin; for rating they are learned from there. In `layers`' notation:

             m_v                                                 x_v
    none     h_v                                                 m_v
    gcn      sum w_uv h_u / sqrt(d_u d_v)                        m_v
    gat      gcn's sum, with its weights reallocated by attention  m_v
    sage     sum w_uv h_u / d_v                                  [m_v, h_v]
    gin      sum w_uv h_u / sqrt(d_v)                            m_v + h_v

A Hadamard message replaces m_v by m_v * h_v in x_v.
"""

import torch
from torch import Tensor, nn

from recbole_rgcf.models.gnn.activations import apply_activation
from recbole_rgcf.models.gnn.layers import compute_attention
from recbole_rgcf.models.gnn.network import TableComponent
from recbole_rgcf.models.gnn.network_config import NetworkConfig
from recbole_rgcf.models.gnn.normalizers import sum_squares
from recbole_rgcf.ops.sparse import SparseMatrix, propagate_messages

TABLE_DEVIATION = 0.1
"""The typical size of a table's entries, by which a layer scales what its activation reads."""

_BRANCH_SCALE = 0.05  # c, times the root of hidden_size
_GIN_GAIN = 0.25  # its sum grows with the degree
_INITIAL_LOG_STD = -3.0
_INITIAL_LOG_PRIOR_STD = -1.5


class ResidualLayer(nn.Module):
    """One layer. Its parameters are stored in units in which Adam's step suits all of them."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.aggregation = config.aggregation
        self.activation = config.activation
        self.is_hadamard = config.message == "hadamard"
        width = config.embedding_size
        input_width = width * (1 + (config.aggregation == "sage"))
        initial_gain = _GIN_GAIN if config.aggregation == "gin" else 1.0
        self.has_gains = config.task == "rating" or initial_gain != 1
        self.gains = nn.Parameter(torch.full((width,), initial_gain), config.task == "rating")
        self.first = nn.Parameter(torch.randn(config.hidden_size, input_width))
        self.second = nn.Parameter(torch.zeros(width, config.hidden_size))
        if config.aggregation == "gat":
            self.attention = nn.Parameter(torch.zeros(2, width))

    def _aggregate_messages(self, graph: SparseMatrix, hidden: Tensor) -> Tensor:
        if self.aggregation == "none":
            return hidden
        if self.aggregation != "gat":
            return propagate_messages(graph, hidden)
        shares = compute_attention(graph, self.attention @ hidden.T, graph.values.log())
        return propagate_messages(graph, hidden, shares * graph.sum_rows()[graph.rows])

    def forward(self, graph: SparseMatrix, hidden: Tensor, slope: Tensor) -> Tensor:
        aggregates = self._aggregate_messages(graph, hidden)
        inputs = aggregates * hidden / TABLE_DEVIATION if self.is_hadamard else aggregates
        if self.aggregation == "sage":
            inputs = torch.cat([inputs, hidden], 1)
        elif self.aggregation == "gin":
            inputs = inputs + hidden
        first = self.first / (TABLE_DEVIATION * inputs.shape[1] ** 0.5)
        activations = apply_activation(self.activation, inputs @ first.T, slope)
        second = self.second * (_BRANCH_SCALE / len(first) ** 0.5)
        identity_path = aggregates * self.gains if self.has_gains else aggregates
        return identity_path.addmm(activations, second.T)


class ResidualComponent(TableComponent):
    """For rating, the table is the mean of a Gaussian posterior, from which training samples.

    Attributes:
        log_stds: (nodes, width), the logarithms of the posterior's standard deviations.
        log_prior_stds: (2, width), those of the users' and the items' zero-mean priors.
    """

    def __init__(
        self, config: NetworkConfig, user_count: int, item_count: int, features: SparseMatrix | None
    ) -> None:
        super().__init__(config, user_count, item_count, features)
        self.node_counts = [user_count, item_count]
        self.layers = nn.ModuleList(ResidualLayer(config) for _ in range(config.n_layers))
        self.is_variational = config.task == "rating"
        if self.is_variational:
            nn.init.normal_(self.table, std=0.01)
            self.log_stds = nn.Parameter(torch.full_like(self.table, _INITIAL_LOG_STD))
            self.log_prior_stds = nn.Parameter(
                torch.full((2, config.embedding_size), _INITIAL_LOG_PRIOR_STD)
            )

    def forward(self, graph: SparseMatrix, slope: Tensor) -> list[Tensor]:
        table: Tensor = self.table
        if self.is_variational and self.training:
            table = table.addcmul(self.log_stds.exp(), torch.randn_like(table))
        states = [self.add_features(table)]
        for layer in self.layers:
            states.append(layer(graph, states[-1], slope))
        return states

    def compute_penalty(self) -> Tensor:
        """Return the tables' squared norm; if variational, the KL divergence from the priors."""
        token_penalty = sum_squares(self.token_table) if self.features else 0
        if not self.is_variational:
            return sum_squares(self.table) + token_penalty
        second_moments = (2 * self.log_stds).exp().addcmul(self.table, self.table)
        divergence = token_penalty / (2 * TABLE_DEVIATION**2) - self.log_stds.sum()
        for log_std, part in zip(
            self.log_prior_stds, second_moments.split(self.node_counts), strict=True
        ):
            divergence += (part.sum(0) / 2 * (-2 * log_std).exp() + len(part) * log_std).sum()
        return divergence
