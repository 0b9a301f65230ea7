"""What a scorer is asked: users, each with a history, and the items that they may not get."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.data.aggregation import aggregate_events
from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.data.timeline import Timeline
from recbole_rgcf.models.history_views import compute_view_weights
from recbole_rgcf.ops.sparse import Device, SparseMatrix
from recbole_rgcf.storage.wire import register_wire_type

_UNDATED_AGE = 0.03  # a typical idle time; few of a reranker's training users have one near 0


@register_wire_type("History", matrix="matrix", attributes="attributes")
@dataclass(frozen=True, eq=False)
class History:
    """The distinct items of several users.

    Attributes:
        matrix: (users, items), holding each pair's weight.
        attributes: Named tensors with one value for each entry of `matrix`; empty without time.
    """

    matrix: SparseMatrix
    attributes: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def from_interactions(cls, interactions: Interactions, device: Device = "cpu") -> Self:
        """Return every user's history; it has attributes if `interactions` has events."""
        attributes = {} if interactions.events is None else interactions.timeline.pair_attributes
        return cls(
            SparseMatrix.from_scipy(interactions.matrix, device),
            {name: torch.as_tensor(values, device=device) for name, values in attributes.items()},
        )

    def create_for_items(
        self,
        item_lists: Sequence[np.ndarray],
        time_lists: Sequence[np.ndarray] = (),
        log_times: np.ndarray | None = None,
    ) -> History:
        """Return, for this history's model, those of users who had the items.

        Args:
            item_lists: Each user's items; oldest first, unless there are `time_lists`.
            time_lists: The times of those items.
            log_times: The sorted times of the model's events, if they compare between users.
        """
        items = np.concatenate(item_lists)
        users = np.repeat(np.arange(len(item_lists)), [len(each) for each in item_lists])
        times = np.concatenate(time_lists) if time_lists else np.arange(len(items), dtype=float)
        sizes = len(item_lists), self.matrix.column_count
        events = EventLog(users, items, *sizes, times=times, has_clock=log_times is not None)
        pairs = aggregate_events(events[np.argsort(times, kind="stable")], bool(self.attributes))
        matrix = SparseMatrix.from_scipy(pairs.matrix)
        if pairs.events is None or pairs.event_pairs is None:
            return History(matrix)
        values = Timeline.from_events(pairs.events, pairs.event_pairs, log_times).pair_attributes
        if not time_lists:
            ages = np.full_like(values["age"], _UNDATED_AGE)
            values |= {"age": ages, "recent count": values["count"]}
        return History(matrix, {name: torch.from_numpy(each) for name, each in values.items()})

    def apply_view(self, view: str) -> History:
        """Return this history with its weights multiplied by those of `view`."""
        values = self.matrix.values * compute_view_weights(view, self.attributes)
        return replace(self, matrix=replace(self.matrix, values=values))

    def __getitem__(self, rows: Tensor) -> History:
        matrix, entries = self.matrix.select_rows(rows)
        return History(matrix, {name: values[entries] for name, values in self.attributes.items()})


@dataclass(frozen=True, eq=False)
class UserProfiles:
    """Every user's history and exclusions, from which queries are created.

    Attributes:
        history: A row for each user.
        exclusions: (users, items), the items that may not be recommended to each user.
        trained_user_count: The rows below this index are users of the scorer's trained tables.
    """

    history: History
    exclusions: SparseMatrix
    trained_user_count: int

    @classmethod
    def from_parts(cls, history: History, exclusions: SparseMatrix, user_count: int = 0) -> Self:
        """Pad both tables to one length, at least `user_count`; added users are not trained."""
        trained_user_count = history.matrix.shape[0]
        row_count = max(trained_user_count, exclusions.shape[0], user_count)
        history = replace(history, matrix=history.matrix.pad_rows(row_count))
        return cls(history, exclusions.pad_rows(row_count), trained_user_count)

    @classmethod
    def from_interactions(cls, interactions: Interactions, device: Device = "cpu") -> Self:
        """The profiles of a scorer that was fitted to `interactions`."""
        exclusions = SparseMatrix.from_scipy(interactions.exclusion_matrix, device)
        return cls.from_parts(History.from_interactions(interactions, device), exclusions)

    def create_query(self, rows: Tensor, excluded_mask: Tensor | None = None) -> Query:
        """Return a query for the users in `rows`; see `Query` for `excluded_mask`."""
        return Query(self, rows, rows.where(rows < self.trained_user_count, 0), excluded_mask)


@dataclass(frozen=True, eq=False)
class Query:
    """A batch of users. Histories are gathered only if a scorer reads them.

    A known user's history, sent with user index 0, gives that user's scores: exactly for closed
    forms, and approximately for trained tables.

    Attributes:
        profiles: The tables that `rows` index.
        rows: (batch,) rows of `profiles`.
        users: (batch,) rows of the scorer's trained tables; 0 scores the history instead.
        excluded_mask: (items,), true for the items that no user of the batch may get.
        view: The name of the weights that `history` has; None for the plain ones.
    """

    profiles: UserProfiles
    rows: Tensor
    users: Tensor
    excluded_mask: Tensor | None = None
    view: str | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: Tensor | slice) -> Self:
        return replace(self, rows=self.rows[indices], users=self.users[indices])

    @cached_property
    def history(self) -> History:
        history = self.profiles.history[self.rows]
        return history.apply_view(self.view) if self.view else history

    @cached_property
    def exclusions(self) -> SparseMatrix:
        return self.profiles.exclusions[self.rows]

    @property
    def history_lengths(self) -> Tensor:
        return self.profiles.history.matrix.degrees[self.rows]

    @property
    def item_count(self) -> int:
        return self.profiles.exclusions.column_count

    def to_anonymous(self) -> Self:
        """Return the same histories as those of users that the scorer has not seen."""
        return replace(self, users=torch.zeros_like(self.users))

    def apply_view(self, view: str) -> Self:
        """Return the anonymous query of one view of the histories; an earlier view is kept."""
        return self if self.view else replace(self.to_anonymous(), view=view)
