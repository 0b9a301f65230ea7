"""From the user's ids to the queries that a scorer answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.models.query import History, Query, UserProfiles
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.serving.features import ModelFeatures
from recbole_rgcf.serving.ids import IdIndex, Ids


class NewHistory(NamedTuple):
    """The item ids of a user whom the model lacks; oldest first, or with float64 `times`."""

    items: Sequence[object]
    times: np.ndarray | None = None


@dataclass(frozen=True, eq=False, repr=False)
class QueryBuilder:
    """The attributes are those of `Recommender`, and `user_ids` ends with the filtered users.

    `log_times` are the sorted times of the training events, if they compare between users.
    """

    user_ids: list[str]
    item_ids: list[str]
    history: History
    seen: SparseMatrix
    features: ModelFeatures | None
    log_times: np.ndarray | None

    @cached_property
    def user_index(self) -> IdIndex:
        return IdIndex(self.user_ids)

    @cached_property
    def item_index(self) -> IdIndex:
        return IdIndex(self.item_ids)

    @cached_property
    def profiles(self) -> UserProfiles:
        return UserProfiles.from_parts(self.history, self.seen)

    def build_excluded_mask(self, allowed: Ids | None, excluded: Ids | None) -> Tensor | None:
        """Return the `excluded_mask` of a query: (items,), or None without a filter."""
        if allowed is None and excluded is None:
            return None
        mask = np.full(len(self.item_ids), allowed is not None)
        for ids, is_excluded in ((allowed, False), (excluded, True)):
            if ids is not None:
                mask[self.item_index.get_indices(ids)] = is_excluded
        return torch.from_numpy(mask)

    def create_user_query(self, users: Ids, excluded_mask: Tensor | None = None) -> Query:
        """Return the query of `users`; an unknown one has index 0 and no history."""
        rows = torch.from_numpy(self.user_index.get_indices(users))
        return self.profiles.create_query(rows, excluded_mask)

    def create_history_query(
        self,
        histories: Sequence[NewHistory],
        excluded_mask: Tensor | None = None,
        excludes_repeats: bool = False,
    ) -> Query:
        """Return the query of new users who have `histories`: all with times, or all without.

        `excludes_repeats` excludes the histories' items even if the model is repeatable.
        """
        item_lists = [self.item_index.get_indices(each.items) for each in histories]
        masks = list(map(self._find_known_items, item_lists))
        item_lists = [items[is_known] for items, is_known in zip(item_lists, masks, strict=True)]
        time_lists = [
            each.times[is_known]
            for each, is_known in zip(histories, masks, strict=True)
            if each.times is not None
        ]
        if not any(map(len, item_lists)):
            return self.create_user_query([""] * len(histories), excluded_mask)
        history = self.history.create_for_items(item_lists, time_lists, self.log_times)
        rows = torch.arange(len(histories))
        is_repeatable = not len(self.seen.columns) and not excludes_repeats
        exclusions = self.seen[0 * rows] if is_repeatable else history.matrix
        profiles = UserProfiles(history, exclusions, trained_user_count=0)
        return profiles.create_query(rows, excluded_mask)

    def _find_known_items(self, items: np.ndarray) -> np.ndarray:
        """An item with neither events nor features is unknown."""
        is_known = items > 0
        if features := self.features:
            is_known &= (items < features.trained_item_count) | features.is_new_item.numpy()[items]
        return is_known
