"""Equivalent scorers that are faster for the few users of a request."""

from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
lazy import scipy.sparse as sp

from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import FactorScorer, Scorer
from recbole_rgcf.models.two_hop import TwoHopScorer

_MAX_BATCH_SIZE = 32
_PATH_COST = 2  # of following one path, relative to one pair in a pass over all of them


@dataclass(frozen=True, eq=False)
class OnlineTwoHopScorer(TwoHopScorer):
    """Visits only the users whom a history reaches, where that beats a pass over all pairs."""

    @cached_property
    def _steps(self) -> list[sp.csr_matrix]:
        """The weights from items to users, and from users to items."""
        return [
            step.to_scipy().T.tocsr() for step in (self.user_item_matrix, self.item_user_matrix)
        ]

    def score_items(self, query: Query) -> Tensor:
        if len(query) > _MAX_BATCH_SIZE:
            return super().score_items(query)
        history = query.history.matrix
        # One entry for each path: its query's offset in the result, its node and its weight.
        offsets = history.rows.numpy().astype(np.intp) * query.item_count
        nodes = history.columns.numpy()
        weights = history.values.numpy()
        for step in self._steps:
            starts = step.indptr[nodes]
            degrees = step.indptr[nodes + 1] - starts
            if _PATH_COST * (path_count := int(degrees.sum())) > step.nnz:
                return super().score_items(query)
            entries = (starts + degrees - degrees.cumsum()).repeat(degrees) + np.arange(path_count)
            offsets = offsets.repeat(degrees)
            nodes = step.indices.take(entries)
            weights = weights.repeat(degrees) * step.data.take(entries)
        scores = np.zeros(len(query) * query.item_count, np.float32)
        np.add.at(scores, offsets + nodes, weights)
        return torch.from_numpy(scores.reshape(len(query), -1))


@dataclass(frozen=True, eq=False)
class OnlineFactorScorer(FactorScorer):
    """Reads a transposed copy of the item vectors, which is about twice as fast for a few users."""

    @cached_property
    def _item_columns(self) -> np.ndarray:
        return np.ascontiguousarray(self.item_vectors.numpy().T)

    def score_items(self, query: Query) -> Tensor:
        if len(query) > _MAX_BATCH_SIZE:
            return super().score_items(query)
        return torch.from_numpy(self._get_query_vectors(query).numpy() @ self._item_columns)


def create_online_scorer(scorer: Scorer) -> Scorer:
    """Return `scorer` with its parts replaced by this module's, which share their tensors."""
    if type(scorer) is TwoHopScorer:
        return OnlineTwoHopScorer(scorer.user_item_matrix, scorer.item_user_matrix)
    if type(scorer) is FactorScorer:
        return OnlineFactorScorer(scorer.user_vectors, scorer.item_vectors, scorer.encoder)
    assert is_dataclass(scorer)
    return replace(
        scorer, **{f.name: _convert_part(getattr(scorer, f.name)) for f in fields(scorer)}
    )


def _convert_part(part: object) -> object:
    if isinstance(part, tuple):
        return tuple(map(_convert_part, part))
    return create_online_scorer(part) if isinstance(part, Scorer) else part
