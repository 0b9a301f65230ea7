"""The proxy task's samples, and what a network computes for them.

The ReG-NAS paper's sample is a small graph. Here it is a user-item pair, since free id embeddings
could memorize any target that is defined for a node. Only training rows are read.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.models.gnn.negatives import NegativeSampler
from recbole_rgcf.models.gnn.network_config import NetworkConfig
from recbole_rgcf.models.gnn.trainer import GnnTrainer
from recbole_rgcf.models.query import Query, UserProfiles
from recbole_rgcf.ops.dense import normalize_rows
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.runtime import use_seed

_MAX_PAIR_COUNT = 4096
_MAX_USER_COUNT = 400
_HOLDOUT_SHARE = 0.1


@dataclass(frozen=True)
class PairSample:
    """A fixed sample of pairs. For ranking, an unobserved pair follows each observed one.

    Attributes:
        graph_rows: The training rows without `holdout_rows`.
        holdout_rows: The sampled rows that are in neither the graph nor the training loss.
        selector: Selects the node of each pair's user, followed by that of each pair's item.
        holdout_count: How many pairs, from the first, belong to `holdout_rows`.
        query: A sample of the users of `graph_rows`.
    """

    graph_rows: Interactions
    holdout_rows: Interactions
    selector: SparseMatrix
    holdout_count: int
    query: Query

    @classmethod
    def from_interactions(cls, train: Interactions, seed: int, device: str = "cpu") -> Self:
        """Sample up to 4,096 rows of `train`, and hold out a tenth of those."""
        with use_seed(seed):
            order = np.random.permutation(len(train))
            users = train.users[order[:_MAX_PAIR_COUNT]]
            items = train.items[order[:_MAX_PAIR_COUNT]]
            holdout_row_count = holdout_count = max(1, round(_HOLDOUT_SHARE * len(users)))
            if train.task == "ranking":
                items = np.stack([items, NegativeSampler(train).sample_items(users)], 1).ravel()
                users = users.repeat(2)
                holdout_count *= 2
            graph_rows = train[order[holdout_row_count:]]
            query_users = np.random.permutation(np.flatnonzero(graph_rows.user_degrees))
        profiles = UserProfiles.from_interactions(graph_rows, device)
        nodes = torch.as_tensor(np.r_[users, items + train.user_count], device=device)
        return cls(
            graph_rows,
            train[np.sort(order[:holdout_row_count])],
            SparseMatrix.create_selector(nodes, train.shape.node_count),
            holdout_count,
            profiles.create_query(torch.as_tensor(query_users[:_MAX_USER_COUNT], device=device)),
        )

    def __len__(self) -> int:
        return self.selector.shape[0] // 2

    @property
    def device(self) -> torch.device:
        return self.selector.values.device

    def embed_nodes(self, trainer: GnnTrainer) -> Tensor:
        """Return the network's (2 * pairs, output_width) vectors, in the order of `selector`."""
        return trainer.network.embed_repeated_nodes(trainer.graph, self.selector)

    def predict_ratings(self, trainer: GnnTrainer) -> Tensor:
        """Return the (pairs, 1) standardized predictions of a rating network."""
        user_vectors, item_vectors = self.embed_nodes(trainer).chunk(2)
        factors = trainer.build_factors(user_vectors, item_vectors, self.selector.columns)
        return (factors.user_vectors * factors.item_vectors).sum(1, keepdim=True)


def compute_head_inputs(config: NetworkConfig, node_vectors: Tensor) -> Tensor:
    """Return one row for each pair: what the head of `config` reads.

    Args:
        config: Gives the interaction, and whether it is a cosine.
        node_vectors: (2 * pairs, width), in the order of `PairSample.selector`.
    """
    interaction = config.interaction
    vectors = normalize_rows(node_vectors) if config.loss == "softmax" else node_vectors
    user_vectors, item_vectors = vectors.chunk(2)
    if interaction == "concat_mlp":
        return torch.cat([user_vectors, item_vectors], 1)
    return user_vectors * item_vectors if interaction == "dot" else user_vectors + item_vectors
