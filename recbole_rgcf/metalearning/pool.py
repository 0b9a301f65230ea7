"""The finite set of configs that a meta-ranker scores for one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from typing import Self

import numpy as np

from recbole_rgcf.config import Space, Task
from recbole_rgcf.errors import SettingsError, validate_choice
from recbole_rgcf.models.base import RECIPE_KEYS, ModelConfig
from recbole_rgcf.models.gnn.config import GnnConfig, create_paper_config
from recbole_rgcf.models.gnn.network_config import PAPER_SEARCH_SPACE, NetworkConfig
from recbole_rgcf.models.gnn.paper_space import decode_architecture, list_paper_architectures
from recbole_rgcf.models.gnn.residual_config import ResidualConfig
from recbole_rgcf.models.history_views import RECENCY_VIEWS
from recbole_rgcf.models.registry import FAMILIES, list_searched_families

_POOLED_DECAYS = (0.0, 10.0, 100.0)  # the local search reaches the others
_NO_ARCHITECTURES = np.empty((0, len(PAPER_SEARCH_SPACE)), np.int16)
_RECIPE_SELECTING_KEYS = ("aggregation", "interaction", "loss")
"""These overrides decide which recipes apply, so they narrow a pool before the others do."""


@cache
def _list_family_configs(
    family: type[ModelConfig], task: Task, is_temporal: bool
) -> tuple[ModelConfig, ...]:
    """With time, each config comes with each view; other than a network, with some decays too."""
    configs = tuple(dict.fromkeys(family.list_configs(task)))
    if not (is_temporal and task == "ranking" and family.list_temporal_parameters()):
        return configs
    views = sorted(RECENCY_VIEWS, key=lambda view: view != "harmonic")  # the first wins a tie
    decays = _POOLED_DECAYS[: 1 if issubclass(family, NetworkConfig) else None]
    return tuple(
        replace(config, history_view=view, fit_decay=decay)  # type: ignore[call-arg]
        for decay, view, config in product(decays, views, configs)
    )


def list_extended_configs(
    task: Task, is_temporal: bool = False, has_item_features: bool = False
) -> list[ModelConfig]:
    """Return the configs of the families other than networks; the flags admit further ones."""
    return [
        config
        for family in list_searched_families()
        if not issubclass(family, NetworkConfig)
        and (is_temporal or not family.needs_time)
        and (has_item_features or not family.needs_item_features)
        for config in _list_family_configs(family, task, is_temporal)
    ]


@dataclass(frozen=True, eq=False)
class ConfigPool:
    """A sequence of configs: the listed ones, and then the paper's architectures.

    Attributes:
        task: Selects the recipe of `architectures`.
        listed_configs: Configs, before `overrides`. Retrieval varies the residual networks.
        architectures: Rows of `list_paper_architectures`.
        overrides: The user's hyperparameters, which indexing applies to each config.
        has_item_features: Whether the configs may read an item table.
    """

    task: Task
    listed_configs: Sequence[ModelConfig]
    architectures: np.ndarray = field(default_factory=_NO_ARCHITECTURES.copy)
    overrides: Mapping[str, object] = field(default_factory=dict)
    has_item_features: bool = False

    @classmethod
    def from_overrides(
        cls,
        task: Task,
        space: Space,
        overrides: Mapping[str, object],
        is_strict: bool = False,
        is_temporal: bool = False,
        has_item_features: bool = False,
    ) -> Self:
        """Return the part of a space that agrees with the user's hyperparameters.

        Args:
            task: The task that the configs train for.
            space: "paper"; "gnn", the `residual` family; or "extended", which adds the other
                families to that. It has the `gnn` family if no residual network takes `overrides`.
            overrides: The hyperparameters that the user set, `family` included.
            is_strict: Whether to leave out the families that would ignore a recipe key too.
            is_temporal: Whether the split provides events, which some families need.
            has_item_features: Whether there is an item table, which others need.

        Raises:
            SettingsError: A value is invalid, or no family has all of `overrides`.
        """
        if "family" in overrides:
            family = validate_choice("family", overrides["family"], FAMILIES)
            if FAMILIES[family].needs_time and not is_temporal:
                raise SettingsError(f"family={family} needs split=time or split=last.")
            if FAMILIES[family].needs_item_features and not has_item_features:
                raise SettingsError(f"family={family} needs item_features.")
        if space != "extended" and overrides.get("aggregation") == "light":
            raise SettingsError(f"aggregation=light needs space=extended, not space={space}.")
        required_keys = [key for key in overrides if is_strict or key not in RECIPE_KEYS]

        def accepts_overrides(config: ModelConfig) -> bool:
            has_family = overrides.get("family", config.family) == config.family
            return has_family and all(hasattr(config, key) for key in required_keys)

        networks = [
            config
            for config in _list_family_configs(ResidualConfig, task, is_temporal)
            if space != "paper" and accepts_overrides(config)
            if isinstance(config, ResidualConfig) and config.accepts_overrides(overrides)
        ]
        paper_config = create_paper_config(task)
        has_paper_family = space != "gnn" and not networks and accepts_overrides(paper_config)
        listed: list[ModelConfig] = []
        if space == "extended":
            listed = list_extended_configs(task, is_temporal, has_item_features)
            listed += _list_family_configs(GnnConfig, task, is_temporal) if has_paper_family else ()
            listed = list(filter(accepts_overrides, listed))
        if is_temporal:
            listed = [config for config in listed if config.is_searched_with_time] or listed
        examples = {config.family: config for config in (*listed, *networks[:1])}
        architectures = _NO_ARCHITECTURES
        if has_paper_family:
            examples[paper_config.family] = paper_config
            architectures = list_paper_architectures()
        if not examples:
            raise SettingsError(
                f"No model of the {space} space for {task} takes these settings together: "
                + ", ".join(f"{key}={overrides[key]}" for key in required_keys)
            )
        for example in examples.values():  # every loss accepts a dot product
            example.apply_overrides({**overrides, "interaction": "dot"}).validate_task(task)
        for key in sorted(overrides.keys() - RECIPE_KEYS - {"family"}, key=_get_narrowing_order):
            value = overrides[key]
            matching_configs = [config for config in listed if getattr(config, key) == value]
            matching_architectures = _select_architectures(architectures, task, key, value)
            if matching_configs or len(matching_architectures):  # otherwise it only overrides
                listed = matching_configs
                architectures = matching_architectures
        return cls(task, [*listed, *networks], architectures, dict(overrides), has_item_features)

    def __len__(self) -> int:
        return len(self.listed_configs) + len(self.architectures)

    def __getitem__(self, index: int) -> ModelConfig:
        if index < len(self.listed_configs):
            return self.listed_configs[index].apply_overrides(self.overrides)
        architecture = self.architectures[index - len(self.listed_configs)]
        return decode_architecture(architecture, self.task).apply_overrides(self.overrides)


def _get_narrowing_order(key: str) -> tuple[int, str]:
    return (*_RECIPE_SELECTING_KEYS, key).index(key), key


def _select_architectures(
    architectures: np.ndarray, task: Task, key: str, value: object
) -> np.ndarray:
    """Return the rows of `architectures` whose config has `key` equal to `value`."""
    if key not in PAPER_SEARCH_SPACE:
        is_match = getattr(create_paper_config(task), key, None) == value
        return architectures if is_match else architectures[:0]
    matches_option = np.array([option == value for option in PAPER_SEARCH_SPACE[key]])
    column = list(PAPER_SEARCH_SPACE).index(key)
    # mypy takes minutes over NumPy's overloads if these expressions are nested.
    options: np.ndarray = architectures[:, column]
    is_selected: np.ndarray = matches_option[options]
    selected: np.ndarray = architectures[is_selected]
    return selected
