"""How recent each event is, and what a user's events say about each of their items.

Ages are shares of the log, not seconds, so they mean the same for any unit and any traffic. Events
of one user with one timestamp form a basket, and have no order among themselves.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.sorting import argsort_indices

_COUNT_HALF_LIFE = 0.1
_MAX_TYPE_COUNT = 8


@dataclass(frozen=True, eq=False)
class Timeline:
    """Each array but `basket_sizes` has one value for each event.

    Attributes:
        events: The log, oldest first.
        pairs: The index of the event's pair.
        baskets: The index of its basket. A user's baskets are consecutive, oldest first.
        basket_sizes: The number of events in each basket.
        later_baskets: The number of the user's later baskets.
        positions: The number of the user's later events, with half of the basket's other ones.
        ages: The share of all events that are later; without a clock, of the user's own.
    """

    events: EventLog
    pairs: np.ndarray
    baskets: np.ndarray
    basket_sizes: np.ndarray
    later_baskets: np.ndarray
    positions: np.ndarray
    ages: np.ndarray

    @classmethod
    def from_events(
        cls, events: EventLog, pairs: np.ndarray, log_times: np.ndarray | None = None
    ) -> Self:
        """`events` are oldest first, and `pairs` numbers their pairs from 0.

        Ages are shares of the sorted `log_times`; by default, of the times of `events`.
        """
        times = events.required_times
        order = argsort_indices(events.users)
        starts_basket = np.ones(len(events), bool)
        starts_basket[1:] = (np.diff(events.users[order]) != 0) | (np.diff(times[order]) != 0)
        baskets = np.empty(len(events), np.int32)
        baskets[order] = np.cumsum(starts_basket, dtype=np.int32) - 1
        sizes = np.bincount(baskets)
        basket_users = events.users[order[starts_basket]]
        event_counts = np.bincount(events.users)
        last_baskets = np.bincount(basket_users).cumsum() - 1
        later_baskets = (last_baskets[basket_users] - np.arange(len(sizes))).astype(np.float32)
        later_events = event_counts.cumsum()[basket_users] - sizes.cumsum()
        positions = (later_events + (sizes - 1) / 2).astype(np.float32)[baskets]
        if events.has_clock:
            log_times = times if log_times is None else log_times
            ages = 1 - np.searchsorted(log_times, times, side="right") / len(log_times)
        else:
            ages = (later_events / event_counts[basket_users])[baskets]
        return cls(
            events,
            pairs,
            baskets,
            sizes.astype(np.int32),
            later_baskets[baskets],
            positions,
            ages.astype(np.float32),
        )

    @cached_property
    def last_rows(self) -> np.ndarray:
        """The latest event of each pair."""
        rows = np.zeros(self.pairs.max(initial=-1) + 1, np.int32)
        np.maximum.at(rows, self.pairs, np.arange(len(self.pairs), dtype=np.int32))
        return rows

    @cached_property
    def is_trend_event(self) -> np.ndarray:
        """A mask of one event of each pair: the latest if users may repeat, else the first."""
        rows = self.last_rows
        if not self.events.rules.is_repeatable:
            rows = rows.copy()
            np.minimum.at(rows, self.pairs, np.arange(len(self.pairs), dtype=np.int32))
        mask = np.zeros(len(self.pairs), bool)
        mask[rows] = True
        return mask

    def compute_trend(self, half_life: float, is_counted: np.ndarray | None = None) -> np.ndarray:
        """Return each item's number of users, each weighted by 0.5^(age / `half_life`).

        With `is_counted`, a mask of the events, the sum is over those events instead.
        """
        weights = np.exp2(self.ages * np.float32(-1 / half_life))
        weights *= self.is_trend_event if is_counted is None else is_counted
        sums = np.bincount(self.events.items, weights, self.events.item_count)
        return sums.astype(np.float32)

    @cached_property
    def standardized_ratings(self) -> np.ndarray | None:
        """Each event's rating as a z-score, and 0 where it has none."""
        ratings = self.events.ratings
        if ratings is None or np.isnan(ratings).all() or not (deviation := np.nanstd(ratings)):
            return None
        return np.asarray(np.nan_to_num((ratings - np.nanmean(ratings)) / deviation))

    def _find_latest_ratings(self) -> np.ndarray:
        """Return a mask of the rated events in the latest basket in which their pair is rated."""
        assert self.events.ratings is not None
        is_rated = ~np.isnan(self.events.ratings)
        baskets = np.full(len(self.last_rows), -1, np.int32)
        np.maximum.at(baskets, self.pairs[is_rated], self.baskets[is_rated])
        return np.asarray(is_rated & (self.baskets == baskets[self.pairs]))

    def list_type_masks(self) -> dict[str, np.ndarray]:
        """Return a mask of the events of each frequent type; none if there is only one type."""
        types = self.events.types
        if types is None or np.count_nonzero(counts := np.bincount(types)) < 2:
            return {}
        frequent = np.argsort(-counts, kind="stable")[: min(_MAX_TYPE_COUNT, sum(counts > 0))]
        return {self.events.type_names[code]: types == code for code in frequent}

    @cached_property
    def pair_attributes(self) -> dict[str, np.ndarray]:
        """float32 values for each pair, by name. Those of an absent column are absent."""
        events = self.events
        rows = self.last_rows

        def sum_by_pair(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(self.pairs, values, len(rows)).astype(np.float32)

        counts = sum_by_pair(None)
        basket_counts = np.zeros(events.user_count, np.float32)
        np.maximum.at(basket_counts, events.users, self.later_baskets + 1)
        attributes = {
            "position": self.positions[rows],
            "later baskets": self.later_baskets[rows],
            "age": self.ages[rows],
            "count": counts,
            "basket share": counts / basket_counts[events.users[rows]],
            "frequency": sum_by_pair(1 / (2 + self.later_baskets)),
            "recent count": sum_by_pair(np.exp2(self.ages / np.float32(-_COUNT_HALF_LIFE))),
        }
        if self.standardized_ratings is not None:
            is_counted = self._find_latest_ratings()
            rating_sums = sum_by_pair(self.standardized_ratings * is_counted)
            attributes["rating"] = rating_sums / sum_by_pair(is_counted).clip(1)
        if events.weights is not None:
            attributes["quantity"] = np.log1p(sum_by_pair(events.quantities))
        if events.rules.type_weights is None:  # otherwise the pairs' weights hold the user's
            for name, mask in self.list_type_masks().items():
                attributes[f"type {name}"] = np.log1p(sum_by_pair(mask))
        return attributes
