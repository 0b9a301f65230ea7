"""The base classes of a model family: its config and its trainer.

A config is a frozen value that says what to train. Its field names are the settings that users
type, and that journals and databases store.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import ClassVar, Final, Self

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.config import Record, Task
from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.errors import SettingsError, validate_choice, validate_number
from recbole_rgcf.models.scorers import Scorer

type Option = str | bool | int | float
type SearchSpace = Mapping[str, tuple[Option, ...]]
"""The options of each hyperparameter. Numeric options are in ascending order."""

RECIPE_KEYS = frozenset(
    {"epochs", "train_batch_size", "learning_rate", "weight_decay", "reg_weight", "stop_after"}
)
"""Settings that change how a retrieved config trains, but not which config is retrieved."""


def define_hyperparameter[T: Option](
    default: T,
    *options: Option,
    minimum: float = 0,
    omits_default: bool = False,
    is_temporal: bool = False,
) -> T:
    """Declare a field of a config.

    Args:
        default: Its value when nothing sets it.
        options: The values that a search may take. Users may set a number to other values too.
        minimum: The smallest valid number.
        omits_default: Whether `to_settings` leaves out the default. A field that is added to a
            released family needs this, so that the family's trial keys stay the same.
        is_temporal: Whether only a temporal split searches it. This implies `omits_default`.
    """
    metadata = {
        "options": options,
        "minimum": minimum,
        "omits_default": omits_default or is_temporal,
        "is_temporal": is_temporal,
    }
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Schedule:
    """When a trial validates and stops.

    Attributes:
        epoch_count: The most epochs; 1 for a closed form.
        validation_interval: Epochs between validations.
        early_stopping_rounds: Consecutive validations without improvement that end the trial.
        validates_first_epoch: Whether epoch 1 is validated too.
        keeps_last_epoch: For a model that averages over its epochs, and so never gets worse.
    """

    epoch_count: int = 1
    validation_interval: int = 1
    early_stopping_rounds: int | None = None
    validates_first_epoch: bool = False
    keeps_last_epoch: bool = False

    @property
    def validation_count(self) -> int:
        """Of a trial that runs all its epochs."""
        return math.ceil(self.epoch_count / self.validation_interval)


def count_operations(
    dense: float = 0, sparse: float = 0, elementwise: float = 0, calls: float = 0
) -> float:
    """Return a unit-free cost, in multiples of one multiply-add of a dense matrix product.

    A run measures how long one operation takes for each model group on its device.

    Args:
        dense: Multiply-adds in dense matrix products.
        sparse: Multiply-adds in sparse-by-dense products.
        elementwise: Elements that are read or written outside any product.
        calls: Kernel calls, which have a fixed overhead.
    """
    return dense + 10 * sparse + 50 * elementwise + 500_000 * calls


@dataclass(frozen=True)
class CostEstimate:
    """What a config needs, with operations as `count_operations` gives them.

    Attributes:
        epoch_operations: To train for one epoch.
        query_operations: To score every item for one user.
        megabytes: Peak memory.
        prunes_items: Whether top-k lists may cost far less than `query_operations`.
    """

    epoch_operations: float
    query_operations: float
    megabytes: float
    prunes_items: bool = False

    def count_trial_operations(self, schedule: Schedule, user_count: int) -> float:
        """Return the operations of `schedule`, whose validations rank for `user_count` users."""
        query_count = schedule.validation_count * user_count
        return schedule.epoch_count * self.epoch_operations + query_count * self.query_operations


@dataclass(frozen=True, kw_only=True)
class ModelConfig(ABC):
    """A model family's hyperparameters. The class also gives its trainer, cost and description."""

    family: ClassVar[str]
    """The value of the `family` setting."""
    tasks: ClassVar[tuple[Task, ...]] = ("ranking",)
    needs_time: ClassVar[bool] = False
    """Whether the family trains only under a temporal split."""
    is_searched_with_time: ClassVar[bool] = True
    """If false, a temporal split trains the family only for settings that no other one takes."""
    needs_item_features: ClassVar[bool] = False
    """Whether the family trains only with an item table."""
    is_linear: ClassVar[bool] = False
    """Whether scores are linear in the history, so that any view of it is cheap to score."""
    source: ClassVar[str] = "model"
    """The `source` column of its recommendations."""
    averages_seeds: ClassVar[bool] = False
    """Whether spare time is well spent on averaging fits from other seeds."""
    is_anytime: ClassVar[bool] = False
    """Whether a fit that is stopped early loses little accuracy."""
    refit_epoch_share: ClassVar[float] = 1.0
    """The share of the planned epochs that a fit needs after `Trainer.warm_start`."""

    stop_after: int = define_hyperparameter(0, omits_default=True)
    """Train exactly this many epochs and keep the last; 0 lets validation choose."""

    @abstractmethod
    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[ModelConfig]:
        """Return a trainer that has not trained yet."""

    @abstractmethod
    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        """Return what training on data of `shape` would cost."""

    def get_schedule(self) -> Schedule:
        """Return the default schedule, which ignores `stop_after`."""
        return Schedule()

    def describe_stages(self) -> list[tuple[str, str]]:
        """Return (operation, its parameters) for each stage from interactions to a score."""
        return [(self.model_group, "")]

    def list_members(self) -> Sequence[ModelConfig]:
        """Return the configs that are trained separately: this one, unless it is an ensemble."""
        return [self]

    @classmethod
    @cache
    def get_search_space(cls, is_temporal: bool = False) -> SearchSpace:
        """Return the options of the fields that have some; those of time only if `is_temporal`."""
        searched = [f for f in fields(cls) if f.metadata.get("options")]
        space = {f.name: f.metadata["options"] for f in searched if not f.metadata["is_temporal"]}
        return space | {f.name: f.metadata["options"] for f in searched if is_temporal}

    @classmethod
    def list_temporal_parameters(cls) -> list[str]:
        """Return the hyperparameters that only a temporal split searches."""
        return [f.name for f in fields(cls) if f.metadata.get("is_temporal")]

    @classmethod
    def list_configs(cls, task: Task) -> Sequence[ModelConfig]:
        """Return the configs that the family adds to the extended space: by default, its grid."""
        return cls().expand_grid(cls.get_search_space()) if task in cls.tasks else []

    @property
    def model_group(self) -> str:
        """Configs of one group give similar scores; those of different groups are complementary."""
        return self.family

    @property
    def is_expensive(self) -> bool:
        """Whether trials cost too much for a local search among this config's neighbors."""
        return False

    @property
    def uses_popularity_fallback(self) -> bool:
        """Whether users without a history get popular items. Published models stay exact."""
        return True

    @property
    def planned_epoch_count(self) -> int:
        return self.stop_after or self.get_schedule().epoch_count

    @property
    def uses_time(self) -> bool:
        return self.needs_time

    @property
    def uses_features(self) -> bool:
        """Whether the model reads the feature tables, if there are any."""
        return self.needs_item_features

    def prepare_interactions(self, interactions: Interactions) -> Interactions:
        """Return the pairs that the trainer gets.

        Raises:
            SettingsError: This config uses time, and the split provides none.
        """
        if self.uses_time and interactions.events is None:
            raise SettingsError(f"'{self}' uses time, so it needs split=time or split=last.")
        return interactions

    def wrap_scorer(self, scorer: Scorer) -> Scorer:
        """Return the trainer's `scorer` as it is evaluated and served."""
        return scorer

    def validate_task(self, task: Task) -> None:
        """Raise SettingsError if this config cannot train for `task`."""
        if task not in self.tasks:
            raise SettingsError(f"family={self.family} does not support task={task}.")

    def to_canonical(self) -> Self:
        """Return the one representative of all configs that train the same model."""
        return self

    def get_tunable_parameters(self) -> tuple[str, ...]:
        """Return the hyperparameters that a local search varies."""
        return tuple(self.get_search_space())

    def get_display_parameters(self) -> tuple[str, ...]:
        """Return the hyperparameters that `str` shows."""
        return self.get_tunable_parameters()

    def iterate_neighbors(self, is_temporal: bool = False) -> Iterator[Self]:
        """Yield the configs of the same group that differ by one step in one hyperparameter."""
        temporal_names = self.list_temporal_parameters() if is_temporal else []
        for name in (*temporal_names, *self.get_tunable_parameters()):
            options = self.get_search_space(is_temporal)[name]
            current_index = find_option_index(options, getattr(self, name))
            for index, option in enumerate(options):
                if index != current_index and (
                    isinstance(option, str) or abs(index - current_index) == 1
                ):
                    neighbor = self.apply_overrides({name: option})
                    if neighbor != self and neighbor.model_group == self.model_group:
                        yield neighbor

    def iterate_feature_neighbors(self) -> Iterator[Self]:
        """Yield the configs that give the feature tables one step more or less weight."""
        return iter(())

    def expand_grid(self, search_space: SearchSpace) -> list[Self]:
        """Return this config with every combination of the options in `search_space`."""
        points = itertools.product(*search_space.values())
        return [self.apply_overrides(dict(zip(search_space, p, strict=True))) for p in points]

    def apply_overrides(self, overrides: Mapping[str, object]) -> Self:
        """Return the canonical config with those of `overrides` that are fields of this family.

        Raises:
            SettingsError: A value is invalid.
        """
        changes = {
            f.name: _validate_value(f.name, overrides[f.name], f.default, f.metadata)
            for f in fields(self)
            if f.name in overrides
        }
        return replace(self, **changes).to_canonical()  # type: ignore[arg-type]

    def to_settings(self) -> Record:
        """Return plain values, as yaml files, journals, databases and trial keys hold them."""
        return {"family": self.family} | {
            f.name: getattr(self, f.name)
            for f in fields(self)
            if not (f.metadata.get("omits_default") and getattr(self, f.name) == f.default)
        }

    def __str__(self) -> str:
        names = [name for name in self.list_temporal_parameters() if name in self.to_settings()]
        values = (f"{n}={getattr(self, n)}" for n in (*self.get_display_parameters(), *names))
        return " ".join([self.model_group, *values])


def _validate_value(
    name: str, value: object, default: object, metadata: Mapping[str, object]
) -> object:
    options = metadata.get("options")
    if isinstance(default, str | bool):
        return validate_choice(name, value, options) if isinstance(options, tuple) else value
    minimum = metadata.get("minimum", 0)
    assert isinstance(minimum, int | float)
    if isinstance(default, int):
        return validate_number(name, value, int, minimum)
    return validate_number(name, value, float, minimum)


def find_option_index(options: Sequence[Option], value: Option) -> int:
    """Return the index of `value`, or of the nearest option to a number that is not an option."""
    if value in options:
        return options.index(value)
    return min(range(len(options)), key=lambda index: abs(float(options[index]) - float(value)))


class Trainer[C: ModelConfig](ABC):
    """Trains one config, an epoch at a time. It knows nothing of validation or budgets.

    Attributes:
        loss: The last epoch's mean training loss, where the family computes one.
    """

    loss: float | None = None

    def __init__(self, config: C, interactions: Interactions, device: str) -> None:
        self.config: Final = config
        self.interactions = interactions
        self.device = device

    def warm_start(self, scorer: Scorer) -> None:  # noqa: B027 - most families start afresh
        """Before the first epoch, continue from `scorer`: this config fitted to earlier rows."""

    def train_epoch(self) -> None:  # noqa: B027 - a closed form has no epochs
        """Train for one epoch."""

    @abstractmethod
    def build_scorer(self) -> Scorer:
        """Return the current model, which later epochs leave unchanged."""

    def to_tensor(self, values: np.ndarray | Tensor) -> Tensor:
        """Return `values` on the trainer's device."""
        return torch.as_tensor(values, device=self.device)
