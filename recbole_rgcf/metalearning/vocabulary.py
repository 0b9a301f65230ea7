"""The encoding of configs for a meta-ranker.

A code has one slot for each hyperparameter of its family, which holds the index of the option in
one table for all families. Index 0 is an empty slot.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from recbole_rgcf.config import Task
from recbole_rgcf.models.base import ModelConfig, Option, find_option_index
from recbole_rgcf.models.gnn.config import create_paper_config
from recbole_rgcf.models.gnn.network_config import PAPER_SEARCH_SPACE

type Entry = tuple[str, str, Option]
"""A family, one of its hyperparameters, and one of that hyperparameter's options."""


class Vocabulary:
    """A table of options. It encodes any config, whatever the registry's search spaces hold.

    A hyperparameter that the table lacks is ignored. An unknown number takes the nearest option,
    and any other unknown value takes the default, or else the first option. A config of an unknown
    family has only empty slots.

    Attributes:
        entries: The options with indices 1, 2, ... A family's slots are in order of appearance.
        slot_count: The length of a code.
    """

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = list(entries)
        self._slots: dict[str, dict[str, dict[Option, int]]] = {}
        for index, (family, name, option) in enumerate(self.entries, 1):
            self._slots.setdefault(family, {}).setdefault(name, {})[option] = index
        self.slot_count = max(map(len, self._slots.values()))

    @classmethod
    def from_configs(cls, configs: Iterable[ModelConfig]) -> Self:
        """Return the table of the options that `configs` take; others would have no training."""
        option_indices: dict[tuple[type[ModelConfig], str], set[int]] = defaultdict(set)
        for config in sorted(configs, key=lambda config: config.family):
            for name, options in config.get_search_space(is_temporal=True).items():
                index = find_option_index(options, getattr(config, name))
                option_indices[type(config), name].add(index)
        return cls(
            (config_class.family, name, config_class.get_search_space(True)[name][index])
            for (config_class, name), indices in option_indices.items()
            if len(indices) > 1 or name not in config_class.list_temporal_parameters()
            for index in sorted(indices)
        )

    def __len__(self) -> int:
        """The number of indices, that of the empty slot included."""
        return len(self.entries) + 1

    def has_family(self, family: str) -> bool:
        return family in self._slots

    def has_value(self, config: ModelConfig, name: str) -> bool:
        """Whether the table holds the value of the hyperparameter `name` of `config`."""
        return getattr(config, name) in self._slots.get(config.family, {}).get(name, ())

    def count_unknown_values(self, config: ModelConfig) -> int:
        """Count the hyperparameters of `config` whose value is neither known nor the default."""
        return sum(
            not self.has_value(config, name)
            and getattr(config, name) != getattr(type(config), name)
            for name in config.get_search_space()
        )

    def _encode_value(self, config: ModelConfig, name: str, value: Option) -> int:
        indices = self._slots[config.family][name]
        if value in indices:
            return indices[value]
        options = list(indices)
        if isinstance(value, str) or isinstance(options[0], str):
            return indices.get(getattr(type(config), name), indices[options[0]])
        return indices[options[find_option_index(options, value)]]

    def encode_configs(self, configs: Sequence[ModelConfig]) -> np.ndarray:
        """Return the codes of `configs`: int16, of shape (len(configs), slot_count)."""
        codes = np.zeros((len(configs), self.slot_count), np.int16)
        for code, config in zip(codes, configs, strict=True):
            for slot, name in enumerate(self._slots.get(config.family, ())):
                if hasattr(config, name):
                    code[slot] = self._encode_value(config, name, getattr(config, name))
        return codes

    def encode_architectures(self, architectures: np.ndarray, task: Task) -> np.ndarray:
        """Return the codes of rows of `list_paper_architectures`, under the recipe for `task`."""
        template = create_paper_config(task)
        codes = self.encode_configs([template]).repeat(len(architectures), axis=0)
        columns = dict(zip(PAPER_SEARCH_SPACE, architectures.T, strict=True))
        for slot, name in enumerate(self._slots.get(template.family, ())):
            if name in columns:
                indices = [self._encode_value(template, name, v) for v in PAPER_SEARCH_SPACE[name]]
                codes[:, slot] = np.array(indices)[columns[name]]
        return codes
