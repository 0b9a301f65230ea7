"""From named meta-features to a meta-ranker's standardized input."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from recbole_rgcf.metalearning.meta_features import META_FEATURE_NAMES, TEMPORAL_META_FEATURE_NAMES

type MetaFeatures = Mapping[str, float]

_COUNT_NAMES = ("user_degree", "item_degree", "components")  # they span orders of magnitude
_MIN_DEVIATION = 0.05


class MetaFeatureScaler(BaseModel):
    """Selects and standardizes meta-features. The field names are those in a meta-ranker's file.

    Attributes:
        names: The meta-features, in the input's order.
        logarithmic: Those of `names` whose base-10 logarithm is taken first.
        defaults: What stands for each one if it is missing or NaN: its value without time.
        mean: Of each one, over the training datasets.
        scale: The reciprocal of each one's standard deviation; 0 disables it.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    names: list[str]
    logarithmic: list[str]
    defaults: list[float]
    mean: list[float]
    scale: list[float]

    @classmethod
    def from_datasets(
        cls, datasets: Sequence[MetaFeatures], enabled_names: Collection[str] | None = None
    ) -> Self:
        """Fit a scaler, which reads a temporal meta-feature only if some dataset has it.

        Args:
            datasets: The meta-features of each training dataset.
            enabled_names: The others are disabled; None enables all.
        """
        names = [
            name
            for name in META_FEATURE_NAMES + TEMPORAL_META_FEATURE_NAMES
            if any(not math.isnan(dataset.get(name, math.nan)) for dataset in datasets)
        ]
        vectors = np.nan_to_num([_to_vector(each, names, _COUNT_NAMES) for each in datasets])
        is_enabled = np.array([enabled_names is None or name in enabled_names for name in names])
        return cls(
            names=names,
            logarithmic=list(_COUNT_NAMES),
            defaults=np.where(np.isin(names, META_FEATURE_NAMES), vectors.mean(0), 0).tolist(),
            mean=vectors.mean(0).tolist(),
            scale=(is_enabled / vectors.std(0).clip(_MIN_DEVIATION)).tolist(),
        )

    def standardize_values(self, meta_features: MetaFeatures) -> np.ndarray:
        """Return the z-score of each of `names`. Other keys of `meta_features` are ignored."""
        vector = _to_vector(meta_features, self.names, self.logarithmic)
        vector = np.where(np.isnan(vector), self.defaults, vector)
        return np.asarray((vector - self.mean) * self.scale)


def _to_vector(
    meta_features: MetaFeatures, names: Sequence[str], logarithmic_names: Collection[str]
) -> np.ndarray:
    vector = np.array([meta_features.get(name, math.nan) for name in names], float)
    return np.log10(vector, out=vector, where=[name in logarithmic_names for name in names])
