"""Lists for users with features and no events: popularity, adjusted to users with similar features.

With weights w_v = cosine(u, v)^exponent over the known users v, r_i the share of all known users
who have item i, and m the smoothing:

    score(u, i) = popularity_i * (sum_v w_v x_vi / r_i + m) / (sum_v w_v + m)
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from torch import Tensor
lazy import scipy.sparse as sp

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.intervals import compute_group_metrics, compute_interval
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import ConstantScorer, Scorer
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.ops.topk import split_batches
from recbole_rgcf.storage.wire import register_wire_type

_EXPONENTS = (2.0, 5.0)
_SMOOTHINGS = (3.0, 30.0)


@register_wire_type("NewUserModel", exponent="exponent", smoothing="smoothing")
@dataclass(frozen=True)
class NewUserModel:
    """The parameters that validation chooses; see the module's formula."""

    exponent: float
    smoothing: float

    def create_scorer(
        self, features: sp.csr_matrix, pairs: Interactions, popularity: Tensor
    ) -> NewUserScorer:
        """`features` has a row for each row of the queries, and `popularity` one for each item."""
        is_known = pairs.user_degrees > 0
        inverse_shares = np.count_nonzero(is_known) / pairs.item_degrees.clip(1)
        lifts = replace(pairs, item_count=len(popularity)).build_matrix(inverse_shares[pairs.items])
        return NewUserScorer(
            self,
            SparseMatrix.from_scipy(features),
            SparseMatrix.from_scipy(sp.diags(is_known * 1.0) @ features[: pairs.user_count]),
            SparseMatrix.from_scipy(lifts.T),
            popularity,
        )


@register_wire_type(
    "NewUsers",
    model="model",
    features="features",
    known_features="known_features",
    lifts="lifts",
    popularity="popularity",
)
@dataclass(frozen=True, eq=False)
class NewUserScorer(Scorer):
    """A user without features gets `popularity`. No user is their own neighbor.

    Attributes:
        model: The parameters.
        features: (rows of the queries, tokens).
        known_features: (users, tokens); empty for a user without pairs.
        lifts: (items, users), x_vi / r_i.
        popularity: (items,).
    """

    model: NewUserModel
    features: SparseMatrix
    known_features: SparseMatrix
    lifts: SparseMatrix
    popularity: Tensor

    def _score_rows(self, rows: Tensor) -> Tensor:
        cosines = self.known_features.matmul(self.features[rows].to_dense_transpose())
        weights = cosines.pow_(self.model.exponent)
        weights[rows.where(rows < len(weights), 0), torch.arange(len(rows))] = 0
        smoothing = self.model.smoothing
        ratios = self.lifts.matmul(weights).add_(smoothing).div_(weights.sum(0) + smoothing)
        return ratios.T * self.popularity

    def score_items(self, query: Query) -> Tensor:
        batches = split_batches(query.rows, max(self.known_features.shape))
        return torch.cat([self._score_rows(rows) for rows in batches])


def fit_new_user_model(evaluator: Evaluator, popularity: Tensor) -> NewUserModel | None:
    """Treat the evaluator's users as new. Return None unless a model beats `popularity` by more
    than the 95% interval of the difference."""
    table = evaluator.training.user_features
    assert table
    objective = evaluator.objective
    models = [NewUserModel(*values) for values in product(_EXPONENTS, _SMOOTHINGS)]
    outcomes = {
        model: evaluator.collect_outcomes(
            model.create_scorer(table.matrix, evaluator.training, popularity)
        )
        for model in models
    }
    best = max(
        models,
        key=lambda each: objective.get_signed_score(evaluator.compute_metrics(outcomes[each])),
    )
    groups, baseline_groups = (
        compute_group_metrics(evaluator, each)
        for each in (outcomes[best], evaluator.collect_outcomes(ConstantScorer(popularity)))
    )
    if objective.key not in groups:
        return None
    gains = objective.sign * (groups[objective.key] - baseline_groups[objective.key])
    return best if compute_interval(float(gains.mean()), gains)[0] > 0 else None
