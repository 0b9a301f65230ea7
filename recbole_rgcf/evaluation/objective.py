"""The metrics to report, and the one that chooses between models."""

from dataclasses import dataclass
from typing import Self

from recbole_rgcf.config import MetricSettings, Task

type Metrics = dict[str, float]
"""Values by lower-case key, such as "recall@20" or "rmse"."""

_SMALLER_IS_BETTER = ("rmse", "mae", "giniindex", "averagepopularity")


def get_metric_sign(key: str) -> int:
    """Return 1 if higher values of the metric `key` are better, else -1."""
    return -1 if key.partition("@")[0] in _SMALLER_IS_BETTER else 1


@dataclass(frozen=True)
class Objective:
    """RecBole's metric settings.

    Attributes:
        metrics: The names of RecBole's metric classes.
        topk: The list lengths at which ranking metrics are computed.
        key: The key, in `Metrics`, of the metric that chooses.
        tail_ratio: The parameter of TailPercentage.
    """

    metrics: tuple[str, ...]
    topk: tuple[int, ...]
    key: str
    tail_ratio: float | None = None

    @classmethod
    def from_settings(cls, settings: MetricSettings) -> Self:
        key = settings.valid_metric.lower()
        return cls(settings.metrics, settings.topk, key, settings.tail_ratio)

    @classmethod
    def create_default(cls, task: Task) -> Self:
        """Return the objective of the meta-database: RMSE or Recall@20."""
        if task == "rating":
            return cls(("RMSE",), (), "rmse")
        return cls(("Recall",), (20,), "recall@20")

    @property
    def sign(self) -> int:
        return get_metric_sign(self.key)

    def get_signed_score(self, metrics: Metrics) -> float:
        """Return the choosing metric's value, negated if smaller values are better."""
        return self.sign * metrics[self.key]
