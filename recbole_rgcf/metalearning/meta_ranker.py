"""A trained meta-ranker, which scores any config for a dataset from its meta-features."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, ValidationError

from recbole_rgcf.config import PROPERTIES_DIRECTORY, Record, Task
from recbole_rgcf.errors import StorageError
from recbole_rgcf.metalearning.network import Weights, apply_cross_layers, embed_records
from recbole_rgcf.metalearning.scaler import MetaFeatures, MetaFeatureScaler
from recbole_rgcf.metalearning.vocabulary import Entry, Vocabulary
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.storage.migrations import Format
from recbole_rgcf.storage.tensor_file import read_tensor_file, write_tensor_file

SHIPPED_DIRECTORY = PROPERTIES_DIRECTORY / "meta"
NEUTRAL_SCORE = 0.0
"""The score of every config of a family that the meta-ranker was not trained on."""

_BATCH_SIZE = 2048
_MAX_Z_SCORE = 4.0
_SAME_DATASET_DISTANCE = 0.05  # in standard deviations


class _MetaRankerRecord(BaseModel):
    """The JSON part of a meta-ranker's file."""

    model_config = ConfigDict(defer_build=True)

    task: Task
    options: list[Entry]
    meta_features: MetaFeatureScaler
    products: bool
    datasets: list[Record]


@dataclass(frozen=True, eq=False)
class MetaRanker:
    """An ensemble of networks, with the encodings of configs and datasets that they learned.

    Attributes:
        task: The task of its training trials.
        vocabulary: Encodes configs.
        scaler: Encodes datasets.
        members: The networks, whose scores are averaged.
        uses_products: Whether their config encoders read the embeddings' dot products.
        datasets: For each training group: `dataset`, `cut` and the meta-features.
    """

    task: Task
    vocabulary: Vocabulary
    scaler: MetaFeatureScaler
    members: Sequence[Weights]
    uses_products: bool
    datasets: list[Record]

    def score_configs(
        self, configs: Sequence[ModelConfig], meta_features: MetaFeatures
    ) -> np.ndarray:
        """Return one score for each config; higher is better, and equal codes score equally."""
        codes = self.vocabulary.encode_configs(configs)
        # A row's position in a matrix product can change its rounding.
        distinct_codes, inverse = np.unique(codes, axis=0, return_inverse=True)
        return np.asarray(self.score_codes(distinct_codes, meta_features)[inverse])

    @torch.no_grad()
    def score_codes(self, codes: np.ndarray, meta_features: MetaFeatures) -> np.ndarray:
        """Score codes from `vocabulary`. Standardized meta-features are clipped to [-4, 4]."""
        z_scores = self.scaler.standardize_values(meta_features).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        dataset = torch.from_numpy(z_scores).float()
        scores = np.full(len(codes), NEUTRAL_SCORE, np.float32)
        known_rows = np.flatnonzero(codes.any(axis=1))
        for start in range(0, len(known_rows), _BATCH_SIZE):
            rows = known_rows[start : start + _BATCH_SIZE]
            batch = torch.from_numpy(codes[rows]).long()
            member_scores = [
                apply_cross_layers(each, embed_records(each, batch, dataset, self.uses_products))
                for each in self.members
            ]
            scores[rows] = torch.stack(member_scores).mean(0).numpy()
        return scores

    def list_remarks(self, meta_features: MetaFeatures) -> list[str]:
        """Return sentences on whether a dataset was in the training data, or is far from it."""
        z_scores = self.scaler.standardize_values(meta_features)
        remarks = []
        for dataset in self.datasets:
            differences = self.scaler.standardize_values(cast(MetaFeatures, dataset)) - z_scores
            if np.abs(differences).max() < _SAME_DATASET_DISTANCE:
                name = dataset["dataset"]
                remarks.append(
                    f"The ranker was trained on this dataset, or one just like it ({name})."
                )
                break
        outlying_names = ", ".join(np.array(self.scaler.names)[np.abs(z_scores) > _MAX_Z_SCORE])
        if outlying_names:
            remarks.append(f"This data is far from the ranker's datasets in {outlying_names}.")
        return remarks

    def save(self, path: Path) -> None:
        """Replace `path` atomically with one safetensors file."""
        record = _MetaRankerRecord(
            task=self.task,
            options=self.vocabulary.entries,
            meta_features=self.scaler,
            products=self.uses_products,
            datasets=self.datasets,
        )
        tensors = {
            f"{index}/{name}": weight.detach()
            for index, weights in enumerate(self.members)
            for name, weight in weights.items()
        }
        write_tensor_file(path, Format.META_RANKER, record.model_dump(mode="json"), tensors)

    @classmethod
    def load(cls, task: Task, path: str | Path | None = None) -> Self:
        """Read the meta-ranker at `path`, or the shipped one for `task`.

        Raises:
            StorageError: The file cannot be read, or is for another task.
        """
        path = Path(path) if path else SHIPPED_DIRECTORY / f"{task}.safetensors"
        values, tensors = read_tensor_file(path, Format.META_RANKER)
        try:
            record = _MetaRankerRecord.model_validate(values)
        except ValidationError as error:
            key = error.errors()[0]["loc"][0]
            raise StorageError(f"{path} is not a ranker: '{key}' is missing or invalid.") from error
        if record.task != task:
            raise StorageError(f"{path} ranks models for {record.task}, not for {task}.")
        members: dict[str, Weights] = {}
        for tensor_name, weight in sorted(tensors.items()):
            member_name, _, weight_name = tensor_name.partition("/")
            members.setdefault(member_name, {})[weight_name] = weight
        return cls(
            task,
            Vocabulary(record.options),
            record.meta_features,
            list(members.values()),
            record.products,
            record.datasets,
        )
