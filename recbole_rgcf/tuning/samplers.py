"""Samplers choose what to train next, behind one ask-and-tell interface."""

import logging
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.tuning.budget import Budget
from recbole_rgcf.tuning.leaderboard import MAX_RELATIVE_GAP, Leaderboard
from recbole_rgcf.tuning.trial import Trial

log = logging.getLogger(__name__)

MAX_SKIPPED_COUNT = 40
"""How many configs are examined for one that is affordable."""
_MAX_LOGGED_SKIP_COUNT = 3
_FIRST_TRIAL_SHARE = 0.25  # of the remaining time, for a trial and its part of the later stages
_CHEAPEST_COST_RATIO = 1.4  # the smallest model saves little time, and can lose 1% of the RMSE
_FIRST_TRIAL_PRIORITY = 12.0
_PRIORITY_DECAY = 0.7  # from one model group to the next in the meta-ranker's order
_GAP_SCALE = 0.12
_MAX_START_COUNT = 2
_EXPENSIVE_TRIAL_COUNT = 5


class Sampler(ABC):
    """
    Attributes:
        skipped: The configs that were not started, with the reason.
        replays_journal: Whether a resumed search must `tell` it all stored trials first, because
            it would not ask for the same ones again.
    """

    replays_journal = False

    def __init__(self) -> None:
        self.skipped: dict[ModelConfig, str] = {}

    @abstractmethod
    def ask(self) -> ModelConfig | None:
        """Return the next config. The search ends on None, once no trial is running."""

    def tell(self, trial: Trial) -> None:  # noqa: B027 - not every sampler learns
        """Receive a finished trial."""

    def _skip_config(self, config: ModelConfig, reason: str, is_logged: bool = True) -> None:
        if is_logged:
            log.info("skipped, as it %s: %s", reason, config)
        self.skipped[config] = reason


class SequentialSampler(Sampler):
    """The first `count` of `configs` that fit the memory and the budget; all if `count` is None."""

    def __init__(self, configs: Iterable[ModelConfig], count: int | None, budget: Budget) -> None:
        super().__init__()
        self._configs = iter(configs)
        self._count = count
        self._budget = budget
        self._asked_count = 0

    def ask(self) -> ModelConfig | None:
        if self._asked_count == self._count:
            return None
        for config in islice(self._configs, max(0, MAX_SKIPPED_COUNT - len(self.skipped))):
            if self._asked_count:
                reason = self._budget.get_skip_reason(config)
            else:  # the first config runs, if only for an epoch, so that there is a model
                reason = self._budget.get_memory_skip_reason(config)
            if not reason:
                self._asked_count += 1
                return config
            self._skip_config(config, reason, len(self.skipped) < _MAX_LOGGED_SKIP_COUNT)
        return None


def order_first_trials(
    configs: Sequence[ModelConfig],
    estimate_seconds: Callable[[ModelConfig], float],
    remaining_seconds: float,
) -> list[ModelConfig]:
    """Order a group's `configs`: the affordable ones as they are, and then the others by cost.

    A config is affordable if it leaves time for other groups, or is nearly the cheapest.
    """
    costs = {config: estimate_seconds(config) for config in configs}
    cost_threshold = max(
        _FIRST_TRIAL_SHARE * remaining_seconds,
        _CHEAPEST_COST_RATIO * min(costs.values(), default=0),
    )
    return sorted(configs, key=lambda config: max(costs[config], cost_threshold))


class LocalSearchSampler(Sampler):
    """Starts each model group from a retrieved config, and then tries its best trial's neighbors.

    Time is shared among the groups in proportion to their priority, so cheap groups go first and
    give a usable model early. The search ends when no group has an affordable untried neighbor.
    """

    replays_journal = True

    def __init__(
        self,
        configs_by_group: Mapping[str, Iterable[ModelConfig]],
        score_configs: Callable[[Sequence[ModelConfig]], np.ndarray],
        overrides: Mapping[str, object],
        budget: Budget,
        leaderboard: Leaderboard,
        searches_features: bool = False,
        required_group: str | None = None,
    ) -> None:
        """
        Args:
            configs_by_group: The retrieved configs, best first; the groups are best first too.
            score_configs: The meta-ranker's scores, which order the neighbors.
            overrides: The hyperparameters that the user fixed.
            budget: The time budget.
            leaderboard: The search's leaderboard.
            searches_features: Whether to search `feature_weight` too.
            required_group: It starts directly after the first trial, while there is time for it.
        """
        super().__init__()
        self._starts = {
            group: list(islice(configs, MAX_SKIPPED_COUNT))
            for group, configs in configs_by_group.items()
        }
        self._score_configs = score_configs
        self._overrides = overrides
        self._budget = budget
        self._leaderboard = leaderboard
        self._searches_features = searches_features
        self._required_group = required_group
        self._tried: set[ModelConfig] = set()
        self._finished: dict[str, list[Trial]] = defaultdict(list)
        self._running_seconds: dict[ModelConfig, float] = {}
        self._neighbors: dict[ModelConfig, list[ModelConfig]] = {}

    def tell(self, trial: Trial) -> None:
        self._tried.add(trial.model_config)
        self._running_seconds.pop(trial.model_config, None)
        self._finished[trial.model_config.model_group].append(trial)

    def ask(self) -> ModelConfig | None:
        proposals = []
        for rank, group in enumerate(self._starts):
            priority = self._compute_priority(group, rank)
            if priority and (config := self._select_config(group)):
                seconds = sum(trial.seconds for trial in self._finished[group])
                seconds += sum(self._list_running_seconds(group))
                seconds += self._budget.estimate_trial_seconds(config)
                proposals.append((seconds / priority, rank, config))
        if not (config := min(proposals)[2] if proposals else self._select_last_resort()):
            return None
        self._tried.add(config)
        self._running_seconds[config] = self._budget.estimate_trial_seconds(config)
        return config

    def _select_last_resort(self) -> ModelConfig | None:
        """If start-up took the whole budget, the cheapest config still runs, if it is quick."""
        budget = self._budget
        configs = [config for config in self.skipped if not budget.get_memory_skip_reason(config)]
        if self._tried or not configs:
            return None
        config = min(configs, key=budget.estimate_trial_seconds)
        if budget.estimate_trial_seconds(config) > _FIRST_TRIAL_SHARE * budget.total_seconds:
            return None
        del self.skipped[config]
        return config

    def _list_running_seconds(self, group: str) -> list[float]:
        return [s for config, s in self._running_seconds.items() if config.model_group == group]

    def _compute_priority(self, group: str, rank: int) -> float:
        finished_count = len(self._finished[group])
        best = self._leaderboard.best_by_group.get(group)
        if best is None:
            if self._list_running_seconds(group) or finished_count >= _MAX_START_COUNT:
                return 0
            if group == self._required_group and self._tried:
                return math.inf
            return _FIRST_TRIAL_PRIORITY * _PRIORITY_DECAY**rank
        gap = self._leaderboard.compute_relative_gap(best)
        is_explored = finished_count > 2 * _MAX_START_COUNT or best.model_config.is_expensive
        if gap > MAX_RELATIVE_GAP / 2 and is_explored:
            return 0
        return math.exp(-min(gap, MAX_RELATIVE_GAP) / _GAP_SCALE)

    def _select_config(self, group: str) -> ModelConfig | None:
        budget = self._budget
        if best := self._leaderboard.best_by_group.get(group):
            configs = self._list_neighbors(best.model_config)
        else:
            configs = order_first_trials(
                self._starts[group], budget.estimate_member_seconds, budget.get_remaining_seconds()
            )
        untried = [config for config in configs if config not in self._tried]
        selected = next((config for config in untried if not budget.get_skip_reason(config)), None)
        if untried and not selected and not self._finished[group]:
            self._skip_config(untried[0], budget.get_skip_reason(untried[0]))
            self._starts[group] = []
        return selected

    def _list_neighbors(self, config: ModelConfig) -> list[ModelConfig]:
        """In the meta-ranker's order. An expensive group takes its next retrieved configs."""
        if config.is_expensive:
            count = _EXPENSIVE_TRIAL_COUNT if len(self._starts) > 1 else None
            return self._starts[config.model_group][:count]
        if config not in self._neighbors:
            steps = config.iterate_neighbors(self._leaderboard.is_temporal)
            neighbors = [each.apply_overrides(self._overrides) for each in steps]
            scores = self._score_configs(neighbors) if neighbors else np.empty(0)
            self._neighbors[config] = [neighbors[n] for n in np.argsort(-scores, kind="stable")]
            if self._searches_features:  # the meta-ranker knows nothing of them
                self._neighbors[config][:0] = config.iterate_feature_neighbors()
        return self._neighbors[config]
