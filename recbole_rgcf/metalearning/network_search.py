"""Retrieval among networks: a search of their space for high scores, low costs and variety.

A meta-ranker's scores are log-odds of winning a comparison. A network's utility is its score less
`cost_weight` times its cost, in units of a reference network's cost plus a few seconds.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from recbole_rgcf.data.interactions import DataShape
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.gnn.network_config import NetworkConfig
from recbole_rgcf.tuning.trial import MAX_VALID_USER_COUNT

_NEGLIGIBLE_OPERATIONS = 1.5e11  # about 5 s of one core
_MIN_DISTANCE = 3  # hyperparameters in which two retrieved networks differ, while that is possible


def count_trial_operations(config: ModelConfig, shape: DataShape) -> float:
    """Return the operations of a trial that runs all its epochs and validations."""
    user_count = (shape.task == "ranking") * min(shape.user_count, MAX_VALID_USER_COUNT)
    return config.estimate_cost(shape).count_trial_operations(config.get_schedule(), user_count)


class NetworkSearch:
    """A best-first search over changes of one hyperparameter, which scores each network once.

    Args:
        starts: The networks to search from, with `overrides` applied.
        reference: The network whose cost is the unit.
        score_configs: Returns the meta-ranker's scores.
        is_known: Whether the meta-ranker was trained on a value: (config, hyperparameter name).
        shape: Of the training rows.
        overrides: The hyperparameters that the user fixed.
    """

    def __init__(
        self,
        starts: Sequence[NetworkConfig],
        reference: ModelConfig,
        score_configs: Callable[[Sequence[ModelConfig]], np.ndarray],
        is_known: Callable[[ModelConfig, str], bool],
        shape: DataShape,
        overrides: Mapping[str, object],
    ) -> None:
        self._score_configs = score_configs
        self._is_known = is_known
        self._shape = shape
        self._overrides = overrides
        self._indices: dict[NetworkConfig, int] = {}
        self._configs: list[NetworkConfig] = []
        self._expanded_indices: set[int] = set()
        self._scores = np.empty(0)
        self._costs = np.empty(0)
        self._cost_unit = count_trial_operations(reference, shape) + _NEGLIGIBLE_OPERATIONS
        self._values = np.empty((0, len(vars(starts[0]))), object)
        self._add_configs(starts)

    def _add_configs(self, configs: Sequence[NetworkConfig]) -> None:
        new_configs = [config for config in dict.fromkeys(configs) if config not in self._indices]
        if not new_configs:
            return
        self._indices |= {each: len(self._configs) + n for n, each in enumerate(new_configs)}
        self._configs += new_configs
        costs = [count_trial_operations(each, self._shape) for each in new_configs]
        self._costs = np.r_[self._costs, np.divide(costs, self._cost_unit)]
        self._scores = np.r_[self._scores, self._score_configs(new_configs)]
        values = np.array([list(vars(config).values()) for config in new_configs], object)
        self._values = np.concatenate([self._values, values])

    def _expand_config(self, index: int) -> None:
        self._expanded_indices.add(index)
        config = self._configs[index]
        variants = []
        for name, options in config.get_variant_space().items():
            for option in options if name not in self._overrides else ():
                with suppress(SettingsError):  # the user's loss may not take every head
                    variant = config.apply_overrides({name: option})
                    if self._is_known(variant, name):
                        variants.append(variant)
        self._add_configs(variants)

    def _compute_distances(self, selected_indices: Sequence[int]) -> np.ndarray:
        """Return each network's distance to the nearest selected one, up to `_MIN_DISTANCE`."""
        distances = np.full(len(self._configs), _MIN_DISTANCE)
        for index in selected_indices:
            differences: np.ndarray = self._values != self._values[index]
            np.minimum(distances, differences.sum(1), out=distances)
        return distances

    def iterate_configs(self, cost_weight: float = 1.0) -> Iterator[NetworkConfig]:
        """Yield local maxima of the utility, each among the networks far from the earlier ones."""
        selected_indices: list[int] = []
        while True:
            distances = self._compute_distances(selected_indices)
            utilities = self._scores - cost_weight * self._costs
            index = int(np.lexsort((-utilities, -distances))[0])
            if index not in self._expanded_indices:
                self._expand_config(index)
            elif distances[index]:
                selected_indices.append(index)
                yield self._configs[index]
            else:
                return
