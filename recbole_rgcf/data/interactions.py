"""Aggregated (user, item) pairs, which models train on, and a split of them."""

import hashlib
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
lazy import scipy.sparse as sp

from recbole_rgcf.config import Task
from recbole_rgcf.data.events import EventLog, RowSelector
from recbole_rgcf.data.timeline import Timeline
lazy from recbole_rgcf.data.feature_table import FeatureTable

type OptionalFeatures = FeatureTable | None
"""A dataclass evaluates its annotations, which would resolve the lazy import; an alias does not."""

_PAIR_COLUMNS = ("users", "items", "ratings", "weights", "is_excluded")


@dataclass(frozen=True)
class DataShape:
    """The sizes from which costs are estimated. The id counts include padding."""

    row_count: int
    user_count: int
    item_count: int
    task: Task = "ranking"
    feature_entry_count: int = 0
    """The number of entries in the feature matrices of the users and items."""
    item_token_count: int = 0

    @property
    def node_count(self) -> int:
        return self.user_count + self.item_count


@dataclass(frozen=True, eq=False)
class Interactions:
    """Distinct (user, item) pairs. Index 0 is padding, and stands for any unknown id.

    Attributes:
        users: int64 user indices.
        items: int64 item indices.
        user_count: The number of user indices, padding included.
        item_count: The number of item indices, padding included.
        ratings: float32 labels for the rating task; None for ranking.
        weights: float32 positive edge weights; None means 1.
        is_excluded: Which pairs may not be recommended again; None means all of them.
        events: The events behind the pairs, oldest first. Only a temporal split provides them, so
            no model can use time under a random split. The pairs are then sorted by user and item.
        event_pairs: The index of each event's pair, if there are `events`.
        user_features: The users' table; it may have more rows than `user_count`.
        item_features: The items' table; it may have more rows than `item_count`.
    """

    users: np.ndarray
    items: np.ndarray
    user_count: int
    item_count: int
    ratings: np.ndarray | None = None
    weights: np.ndarray | None = None
    is_excluded: np.ndarray | None = None
    events: EventLog | None = None
    event_pairs: np.ndarray | None = None
    user_features: OptionalFeatures = None
    item_features: OptionalFeatures = None

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: RowSelector) -> Self:
        """Select pairs. The result has no `events`, which would include those of other pairs."""
        selected = {name: column[rows] for name, column in self._columns.items()}
        return replace(self, events=None, event_pairs=None, **selected)  # type: ignore[arg-type]

    def __add__(self, other: Self) -> Self:
        """Concatenate disjoint pairs; the result has the larger id counts and no `events`."""
        columns = {
            name: np.concatenate([column, other._columns[name]])
            for name, column in self._columns.items()
        }
        return replace(
            self,
            user_count=max(self.user_count, other.user_count),
            item_count=max(self.item_count, other.item_count),
            events=None,
            event_pairs=None,
            **columns,  # type: ignore[arg-type]
        )

    @property
    def _columns(self) -> dict[str, np.ndarray]:
        return {
            name: getattr(self, name) for name in _PAIR_COLUMNS if getattr(self, name) is not None
        }

    @property
    def task(self) -> Task:
        return "ranking" if self.ratings is None else "rating"

    @property
    def shape(self) -> DataShape:
        tables = (self.user_features, self.user_count), (self.item_features, self.item_count)
        entry_count = sum(int(table.matrix.indptr[count]) for table, count in tables if table)
        token_count = self.item_features.matrix.shape[1] if self.item_features else 0
        sizes = len(self), self.user_count, self.item_count
        return DataShape(*sizes, self.task, entry_count, min(token_count, entry_count // 2))

    @property
    def labels(self) -> np.ndarray:
        """`ratings`, for code that runs only for the rating task."""
        assert self.ratings is not None
        return self.ratings

    @cached_property
    def timeline(self) -> Timeline:
        """The recency of `events`, for code that runs only under a temporal split."""
        assert self.events is not None and self.event_pairs is not None
        return Timeline.from_events(self.events, self.event_pairs)

    @cached_property
    def matrix(self) -> sp.csr_matrix:
        """X: users by items, holding the weights."""
        weights = np.ones(len(self), np.float32) if self.weights is None else self.weights
        return self.build_matrix(weights)

    @property
    def excluded_pairs(self) -> Self:
        """The pairs that may not be recommended again."""
        return self if self.is_excluded is None else self[self.is_excluded]

    @cached_property
    def exclusion_matrix(self) -> sp.csr_matrix:
        """Users by items, with an entry for each of `excluded_pairs`."""
        return self.excluded_pairs.matrix

    @cached_property
    def user_degrees(self) -> np.ndarray:
        """The number of pairs of each user, as float32."""
        return np.bincount(self.users, minlength=self.user_count).astype(np.float32)

    @cached_property
    def item_degrees(self) -> np.ndarray:
        """The number of pairs of each item, as float32."""
        return np.bincount(self.items, minlength=self.item_count).astype(np.float32)

    @cached_property
    def user_weight_sums(self) -> np.ndarray:
        """The row sums of X."""
        return np.bincount(self.users, self.weights, self.user_count).astype(np.float32)

    @cached_property
    def item_weight_sums(self) -> np.ndarray:
        """The column sums of X."""
        return np.bincount(self.items, self.weights, self.item_count).astype(np.float32)

    def replace_weights(self, weights: np.ndarray) -> Self:
        """Return these pairs, which must have `events`, with `weights` and the same `timeline`."""
        pairs = replace(self, weights=weights)
        vars(pairs)["timeline"] = self.timeline
        return pairs

    def build_matrix(self, values: np.ndarray) -> sp.csr_matrix:
        """Return a users-by-items matrix with one of `values` at each pair."""
        shape = self.user_count, self.item_count
        return sp.csr_matrix((values, (self.users, self.items)), shape=shape)

    def build_normalized_matrix(self, user_exponent: float, item_exponent: float) -> sp.csr_matrix:
        """Return D_u^-user_exponent X D_i^-item_exponent; D holds weight sums, at least 1."""
        matrix = self.matrix.copy()
        user_scales = self.user_weight_sums.clip(1) ** -user_exponent
        matrix.data *= np.repeat(user_scales, np.diff(matrix.indptr))
        matrix.data *= (self.item_weight_sums.clip(1) ** -item_exponent)[matrix.indices]
        return matrix

    def contains_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return whether each (user, item) is one of the pairs."""
        cells = np.array(users), np.array(items)  # SciPy cannot index by a view of a tensor
        return np.asarray(self.matrix[cells]).ravel() > 0


@dataclass(frozen=True, eq=False)
class Split:
    """What a model is fitted to at each stage, and what it is then scored on.

    A later part may have larger id counts than an earlier one, but ids keep their indices.

    Attributes:
        train: Fitted to during the search.
        valid: The targets that make every choice.
        known: Everything before the test: the training and the validation rows.
        test: The targets that are read once.
        whole: All rows, which the saved model is fitted to.
        name: The value of the `split` setting that gives this split, or "files".
        validates_on_training_file: Whether `known` is the user's training file.
    """

    train: Interactions
    valid: Interactions
    known: Interactions
    test: Interactions
    whole: Interactions
    name: str = "user"
    validates_on_training_file: bool = False

    @classmethod
    def from_parts(
        cls,
        train: Interactions,
        valid: Interactions,
        test: Interactions | None = None,
        name: str = "user",
    ) -> Self:
        """Build the split of disjoint pairs; without `test`, that part is empty."""
        known = train + valid
        test = valid[:0] if test is None else test
        return cls(train, valid, known, test, known + test, name)

    def map_parts(self, function: Callable[[Interactions], Interactions]) -> Split:
        """Return the split whose parts are `function` of these."""
        parts = self.train, self.valid, self.known, self.test, self.whole
        train, valid, known, test, whole = map(function, parts)
        return replace(self, train=train, valid=valid, known=known, test=test, whole=whole)

    @property
    def task(self) -> Task:
        return self.train.task

    @property
    def is_temporal(self) -> bool:
        return self.train.events is not None

    @property
    def refits_before_test(self) -> bool:
        """Whether the tested model is fitted to `known`, and not to `train`."""
        return self.is_temporal or self.validates_on_training_file

    @cached_property
    def digest(self) -> str:
        """Distinguishes this split from any other. It is part of trial keys and of run.json."""
        digest = hashlib.sha256()
        columns = [
            column
            for part in (self.train, self.valid, self.test)
            for column in (part.users, part.items, part.ratings, part.weights, part.is_excluded)
        ]
        if self.whole.events is not None:
            columns += self.whole.events.columns.values()
            digest.update(repr(astuple(self.whole.events.rules)).encode())
        for column in columns:
            digest.update(b"" if column is None else np.ascontiguousarray(column).data)
        for table in (self.whole.user_features, self.whole.item_features):
            digest.update(table.digest.encode() if table else b"")
        return digest.hexdigest()[:16]
