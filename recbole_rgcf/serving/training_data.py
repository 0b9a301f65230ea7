"""What a saved model holds so that it can be trained again without its data file."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.config import InputSettings, Record, Settings
from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.storage.wire import register_wire_type

_PAIR_COLUMNS = ("users", "items", "ratings", "weights", "is_excluded")
_INDEX_COLUMNS = ("users", "items")


@register_wire_type(
    "TrainingData",
    columns="columns",
    type_names="type_names",
    has_instants="has_instants",
    has_clock="has_clock",
    untrained_item_ids="untrained_item_ids",
    settings="settings_json",
    fallback="fallback_json",
)
@dataclass(frozen=True, eq=False)
class TrainingData:
    """The rows, with the model's user and item indices, and the settings that produced them.

    Attributes:
        columns: Those of an `EventLog` under a temporal split, else those of `Interactions`.
        type_names: As in `EventLog`.
        has_instants: As in `EventLog`.
        has_clock: As in `EventLog`.
        untrained_item_ids: The items that follow the model's, if its last refit was interrupted.
        settings_json: The flat keys that read, filter and aggregate events, and the seed.
        fallback_json: The settings of the popularity model that unknown users get.
    """

    columns: dict[str, Tensor]
    type_names: tuple[str, ...]
    has_instants: bool
    has_clock: bool
    untrained_item_ids: tuple[str, ...]
    settings_json: str
    fallback_json: str

    @classmethod
    def from_interactions(
        cls,
        interactions: Interactions,
        untrained_item_ids: list[str],
        settings: Settings,
        fallback_config: ModelConfig,
    ) -> Self:
        """Store the events of `interactions`, or their pairs if the split has no time."""
        events = interactions.events
        arrays = {name: getattr(interactions, name) for name in _PAIR_COLUMNS}
        if events is not None:
            arrays = events.columns
        columns = {
            name: torch.from_numpy(
                values.astype(np.int32 if name in _INDEX_COLUMNS else values.dtype, copy=False)
            )
            for name, values in arrays.items()
            if values is not None
        }
        return cls(
            columns,
            () if events is None else events.type_names,
            events is not None and events.has_instants,
            events is not None and events.has_clock,
            tuple(untrained_item_ids),
            json.dumps(_select_event_settings(settings)),
            json.dumps(fallback_config.to_settings()),
        )

    @property
    def is_temporal(self) -> bool:
        return "times" in self.columns

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return `columns` as the arrays that they were made from."""
        return {
            name: (values.long() if name in _INDEX_COLUMNS else values).numpy()
            for name, values in self.columns.items()
        }


def _select_event_settings(settings: Settings) -> Record:
    data_fields = {*InputSettings.model_fields, "val_interval", "rm_dup_inter"}
    values: Record = {"task": settings.task, "seed": settings.seed}
    for section, names in ((settings.data, data_fields), (settings.target, None)):
        values |= section.model_dump(
            mode="json",
            include=names,
            by_alias=True,
            exclude_defaults=True,
            fallback=lambda value: value.item() if isinstance(value, np.generic) else str(value),
        )
    return values
