"""The event log: a table's rows as arrays, with their repeats, times, weights and types."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recbole_rgcf.config import Task

type RowSelector = np.ndarray | slice
"""Row indices, a boolean mask or a slice."""

_COLUMNS = ("users", "items", "ratings", "times", "weights", "types")


@dataclass(frozen=True)
class AggregationRules:
    """How events become (user, item) pairs.

    Attributes:
        task: For rating, a pair has the rating of its last event.
        is_repeatable: Whether a user's own items may be recommended, and count as hits.
        target_types: The event types that are predicted; None means all of them.
        type_weights: The user's weight of each event type; None leaves them to validation.
        uses_quantities: Whether the user named the column of `weights`, so that it always counts.
    """

    task: Task = "ranking"
    is_repeatable: bool = False
    target_types: tuple[int, ...] | None = None
    type_weights: tuple[float, ...] | None = None
    uses_quantities: bool = False


@dataclass(frozen=True, eq=False)
class EventLog:
    """One row for each event. A column that the source lacks is None.

    Index 0 is RecBole's padding id. It has no events, and stands for any unknown user or item.

    Attributes:
        users: int64 user indices.
        items: int64 item indices.
        user_count: The number of user indices, padding included.
        item_count: The number of item indices, padding included.
        ratings: float32; NaN where a row has no rating.
        times: float64 seconds since the Unix epoch, or positions if `has_instants` is false.
        weights: float32 quantities or counts; NaN where a row has none.
        types: int32 indices into `type_names`.
        type_names: The event types, sorted.
        has_instants: Whether `times` are instants and not positions.
        has_clock: Whether `times` can be compared between users. Positions in each user's own
            sequence cannot.
        rules: How the events become pairs and targets.
    """

    users: np.ndarray
    items: np.ndarray
    user_count: int
    item_count: int
    ratings: np.ndarray | None = None
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
    types: np.ndarray | None = None
    type_names: tuple[str, ...] = ()
    has_instants: bool = False
    has_clock: bool = True
    rules: AggregationRules = AggregationRules()

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: RowSelector) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows[: rows.sum()].all():
            rows = slice(rows.sum())  # a prefix of a large log needs no copy
        selected = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, **selected)  # type: ignore[arg-type]

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The columns that exist, by attribute name."""
        return {name: column for name in _COLUMNS if (column := getattr(self, name)) is not None}

    @property
    def pair_keys(self) -> np.ndarray:
        """One int64 for each row, equal for rows with the same user and item."""
        return np.asarray(self.users * self.item_count + self.items)

    @property
    def is_target(self) -> np.ndarray:
        """Whether each event is of a type that is predicted."""
        if self.types is None or self.rules.target_types is None:
            return np.ones(len(self), bool)
        return np.isin(self.types, self.rules.target_types)

    @property
    def quantities(self) -> np.ndarray:
        """`weights`, with 1 where an event has none, and 0 for a negative one."""
        if self.weights is None:
            return np.ones(len(self), np.float32)
        return np.asarray(np.nan_to_num(self.weights, nan=1).clip(0))

    @property
    def required_times(self) -> np.ndarray:
        """`times`, for code that runs only under a temporal split."""
        assert self.times is not None
        return self.times

    def trim_id_counts(self) -> Self:
        """Return these events with id counts that end at their largest indices."""
        user_count = int(self.users.max(initial=0)) + 1
        return replace(self, user_count=user_count, item_count=int(self.items.max(initial=0)) + 1)
