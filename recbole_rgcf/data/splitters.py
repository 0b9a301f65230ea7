"""Divide rows into training, validation and test. RecBole's splits are reproduced row for row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

import numpy as np
import torch
lazy import pandas as pd

from recbole_rgcf.config import SplitSettings, Task
from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.sorting import argsort_indices
from recbole_rgcf.errors import SettingsError

type PartRows = list[np.ndarray]
"""The row indices of each part, earliest part first."""


class SplitRule(Enum):
    RATIO = auto()
    """RecBole's RS: shares of all rows, or of each user's."""
    LEAVE_OUT = auto()
    """RecBole's LS: each user's last rows."""
    TEST_BOUNDARY = auto()
    """RecBole's TS: one cut for the test, and each user's latest share before it to validate."""
    TIME_CUT = auto()
    """One instant for all users between consecutive parts."""
    LAST_BASKETS = auto()
    """Each user's last distinct timestamps."""


@dataclass(frozen=True)
class SplitPlan:
    """How to split.

    Attributes:
        rule: What decides a row's part.
        is_temporal: Whether rows are ordered by time, and not shuffled.
        groups_by_user: Whether `RATIO` divides each user's rows.
        ratios: The relative size of each part. For the rules that take each user's last rows, only
            their number matters.
        window_seconds: For `TIME_CUT`, the length of each held-out part, in place of `ratios`.
        is_default: Whether the user named no split.
    """

    rule: SplitRule
    is_temporal: bool
    groups_by_user: bool = True
    ratios: tuple[float, ...] = (0.8, 0.1, 0.1)
    window_seconds: float | None = None
    is_default: bool = False

    @classmethod
    def from_settings(cls, settings: SplitSettings, task: Task, defaults_to_time: bool) -> Self:
        """Combine `split` and `eval_args`; the keys of the latter win.

        Args:
            settings: The user's settings.
            task: It decides between the two random splits.
            defaults_to_time: Whether to split by time if `settings` name no split.

        Raises:
            SettingsError: The settings do not describe a split into three parts.
        """
        args = settings.eval_args
        method = settings.method
        if not method:
            is_time = settings.test_seconds or (defaults_to_time and not settings.names_split)
            method = "time" if is_time else "global" if task == "rating" else "user"
        elif method == "cold":  # `hold_out_items` then takes whole items out of this split
            if args.order == "TO" or "TS" in (args.split or {}):
                raise SettingsError("split=cold is random, so eval_args cannot order it by time.")
            method = "global" if task == "rating" else "user"
        rule = {"time": SplitRule.TIME_CUT, "last": SplitRule.LEAVE_OUT}.get(
            method, SplitRule.RATIO
        )
        plan = cls(rule, method in ("time", "last"), groups_by_user=method in ("user", "last"))
        if args.order:
            plan = replace(plan, is_temporal=args.order == "TO")
        if args.group_by:
            if args.group_by.lower() not in ("user", "none"):
                raise SettingsError(f"eval_args.group_by is user or none, not {args.group_by}.")
            plan = replace(plan, groups_by_user=args.group_by.lower() == "user")
        if rule is SplitRule.TIME_CUT and (plan.groups_by_user or not plan.is_temporal):
            plan = replace(plan, rule=SplitRule.RATIO)
        if args.split:
            plan = plan._apply_split_argument(args.split)
        if settings.test_seconds and plan.rule is not SplitRule.TIME_CUT:
            raise SettingsError("test_period is the length of a time window; it needs split=time.")
        return replace(
            plan, window_seconds=settings.test_seconds, is_default=not settings.names_split
        )

    def _apply_split_argument(self, argument: object) -> Self:
        match argument:
            case {"LS": "valid_and_test", **others} if not others:
                return replace(self, rule=SplitRule.LEAVE_OUT)
            case {"RS": (_, _, _) as ratios, **others} if not others and min(ratios) > 0:
                rule = self.rule if self.rule is SplitRule.TIME_CUT else SplitRule.RATIO
                return replace(self, rule=rule, ratios=tuple(ratios))
            case {"TS": (_, _, _) as ratios, **others} if not others and min(ratios) > 0:
                # In random order, TS would validate on the past.
                return replace(
                    self, rule=SplitRule.TEST_BOUNDARY, is_temporal=True, ratios=tuple(ratios)
                )
        raise SettingsError(
            "eval_args.split must give a training, validation and test part, as {RS: [8, 1, 1]} "
            f"and {{LS: valid_and_test}} do; it is {argument}."
        )

    @property
    def name(self) -> str:
        """The nearest value of the `split` setting."""
        if not self.is_temporal:
            return "user" if self.groups_by_user or self.rule is SplitRule.LEAVE_OUT else "global"
        return "last" if self.rule in (SplitRule.LEAVE_OUT, SplitRule.LAST_BASKETS) else "time"

    def split_rows(self, events: EventLog) -> PartRows:
        """Return one part for each of `ratios`. A shuffle draws from torch's global generator."""
        if self.is_temporal:
            order = np.argsort(events.required_times, kind="stable")
        else:
            order = torch.randperm(len(events)).numpy()
        if self.rule is SplitRule.TIME_CUT:
            return np.split(order, self._find_time_cuts(events.required_times[order]))
        is_grouped = self.groups_by_user or self.rule is not SplitRule.RATIO
        groups = pd.factorize(events.users[order])[0] if is_grouped else np.zeros_like(order)
        order = order[argsort_indices(groups)]
        parts = self._assign_parts(events, order, np.bincount(groups))
        return [order[parts == part] for part in range(len(self.ratios))]

    def _find_time_cuts(self, sorted_times: np.ndarray) -> np.ndarray:
        """Events with one timestamp stay in one part."""
        if self.window_seconds:
            window_counts = np.arange(len(self.ratios) - 1, 0, -1)
            instants = sorted_times[-1] - self.window_seconds * window_counts
            return np.asarray(np.searchsorted(sorted_times, instants, side="right"))
        shares = np.cumsum(self.ratios)[:-1] / sum(self.ratios)
        rows = (shares * len(sorted_times) + 1e-6).astype(int)
        return np.asarray(np.searchsorted(sorted_times, sorted_times[rows]))

    def _assign_parts(self, events: EventLog, order: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the part of each row of `order`, which lists groups of `sizes` consecutively."""
        starts = sizes.cumsum() - sizes
        positions = np.arange(len(order)) - np.repeat(starts, sizes)
        shares = [ratio / sum(self.ratios) for ratio in self.ratios]
        if self.rule is SplitRule.RATIO:
            distinct_sizes, size_indices = np.unique(sizes, return_inverse=True)
            bounds = np.array([_compute_ratio_bounds(size, shares) for size in distinct_sizes])
            return sum(positions >= np.repeat(bound, sizes) for bound in bounds[size_indices].T)  # type: ignore[return-value]
        if self.rule is SplitRule.TEST_BOUNDARY:
            times = events.required_times[order]
            is_test = times > np.percentile(times, 100 * (1 - shares[-1]))
            training_sizes = np.add.reduceat(~is_test, starts) * (shares[0] / (1 - shares[-1]))
            return np.asarray(
                np.where(is_test, 2, positions >= np.repeat(training_sizes.astype(int), sizes))
            )
        last_positions = sizes - 1
        if self.rule is SplitRule.LAST_BASKETS:
            times = events.required_times[order]
            baskets = np.cumsum(np.diff(times, prepend=times[0]) != 0)
            positions = baskets - np.repeat(baskets[starts], sizes)
            last_positions = positions[starts + sizes - 1]
        parts = len(shares) - 1 - (np.repeat(last_positions, sizes) - positions)
        return np.asarray(parts.clip(0) * (positions > 0))


def _compute_ratio_bounds(row_count: int, shares: Sequence[float]) -> np.ndarray:
    """RecBole's rule: sizes round down, and an empty held-out part takes a training row."""
    sizes = [int(share * row_count) for share in shares]
    sizes[0] = row_count - sum(sizes[1:])
    for part in range(len(shares) - 1, 0, -1):
        if sizes[0] > 1 and 0 < shares[part] * row_count < 1:
            sizes[part] += 1
            sizes[0] -= 1
    return np.asarray(np.cumsum(sizes)[:-1])


def detect_clock(events: EventLog) -> bool:
    """Return whether `times` compare between users. Positions start at one value for most."""
    if events.has_instants:
        return True
    times = events.required_times
    starting_count = len(np.unique(events.users[times == times.min()]))
    return bool(starting_count <= np.count_nonzero(np.bincount(events.users)) / 2)
