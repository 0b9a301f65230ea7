"""What a run found, and its record in result.json."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from recbole_rgcf.config import Record, Task
from recbole_rgcf.data.row_counts import RowCounts
from recbole_rgcf.evaluation.gain import Gain
from recbole_rgcf.evaluation.intervals import Interval
from recbole_rgcf.evaluation.objective import Metrics
from recbole_rgcf.evidence.collection import Evidence
from recbole_rgcf.evidence.split_layout import SplitLayout
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.gnn.network_config import NetworkConfig
from recbole_rgcf.serving.recommender import Recommender
from recbole_rgcf.storage.migrations import Format, get_format_version
from recbole_rgcf.tuning.trial import Trial
from recbole_rgcf.tuning.trial_store import encode_trial

REFERENCE_NAME = "RGCF"
"""The comparison's row of our model, with which every other row is compared."""
NETWORK_NAME = "Best GNN"
"""Its row of the best network with weighted aggregations."""


def format_model_name(config: ModelConfig) -> str:
    """Return a name for a table's cell, such as "ease", "2-layer gcn" or "blend of ease + als"."""
    if isinstance(config, NetworkConfig):
        return f"{config.n_layers}-layer {config.aggregation}"
    return config.model_group if config.list_members() == [config] else str(config)


@dataclass(frozen=True)
class ModelScores:
    """One model's metrics.

    Attributes:
        candidate: Its configuration; `to_settings()` returns that as a dict.
        valid: On the validation rows.
        test: On the test rows, before the refit on all rows.
        intervals: The 95% interval of each test metric that is a mean over users or ratings.
    """

    candidate: ModelConfig
    valid: Metrics
    test: Metrics
    intervals: dict[str, Interval]

    def to_record(self) -> Record:
        return {
            "candidate": self.candidate.to_settings(),
            "valid": self.valid,
            "test": self.test,
            "test_intervals": self.intervals,
        }


@dataclass(frozen=True)
class ComparisonRow:
    """One model of a comparison, over several seeds on one split.

    Attributes:
        name: "RGCF", "Best GNN", or a baseline's name.
        test: Its mean test metrics; empty if it did not run.
        spread: The standard deviation of the choosing metric between seeds.
        interval: The paired 95% interval of its choosing metric minus ours.
        seconds: Its mean wall time.
        note: Why it was skipped or stopped, and how it was tuned.
        model: What a search selected for this row, if its name does not say so.
        parameters: The selected hyperparameters.
        seed_count: The number of seeds that completed.
        spreads: As `spread`, for each metric.
    """

    name: str
    test: Metrics
    spread: float | None
    interval: Interval | None
    seconds: float
    note: str
    model: str = ""
    parameters: str = ""
    seed_count: int = 1
    spreads: Metrics = field(default_factory=dict)

    @property
    def label(self) -> str:
        """The row's heading in a table."""
        return f"{self.name} ({self.model})" if self.model else self.name


@dataclass(repr=False, kw_only=True)
class Result:
    """The outcome of `retrieve` or `compare`.

    Attributes:
        dataset: The dataset's name.
        task: Ranking or rating.
        metric: The key, in `valid` and `test`, of the metric that chose the model.
        split: The split's name, as `--split` takes it, or "files".
        split_description: What the test figures were measured on.
        row_counts: The input's rows, read and removed.
        sizes: The number of users and items, and of the pairs in each part of the split.
        features: The meta-features of the training rows.
        trials: The trials, in the order in which they finished.
        single: The best trial; None if the budget allowed none.
        blend: The blend, if validation accepted one.
        baseline_scores: The figures of each simple baseline, by its family.
        winner: The `ModelScores` of the saved model: `single`, `blend` or one of `baseline_scores`.
        verdict: Whether the model beats the best baseline, or why a baseline is saved.
        baseline_name: The family of that baseline.
        gain: The winner's test gain over it, with `absolute`, `relative` and `interval`; None if
            the winner is that baseline.
        split_layout: Where the parts of the split lie in time.
        evidence: The breakdown of the test in report.html; None if an interrupt ended it.
        model: The saved model, ready to serve.
        config: The settings that rebuild the winner.
        is_refitted: Whether `model` was fitted to all rows.
        rating_deviation: Of the training ratings. RMSE over this is the paper's standardized RMSE.
        time_budget: The budget in seconds; None if there was none.
        seconds: The run's wall time.
        skipped: The configs that were not started, with the reason.
        remarks: On how the meta-ranker's training data relates to this dataset.
        comparison: The rows of `compare`, each a `ComparisonRow`.
        interrupted: Whether Ctrl-C or SIGTERM ended the run early.
        output: The run directory, if files were written.
        feature_tables: The column types and id counts of the "user" and the "item" table.
        new_item_scores: The winner's figures that count new items, under a time or cold split
            with an item table. They then are `valid` and `test`; the other models' figures and
            `verdict` remain those on known items.
        item_groups: If the test counts new items, its metrics on "warm" and on "cold" items.
    """

    dataset: str
    task: Task
    metric: str
    split: str
    split_description: str
    row_counts: RowCounts
    sizes: dict[str, int]
    features: dict[str, float]
    trials: list[Trial]
    single: ModelScores | None
    blend: ModelScores | None
    baseline_scores: dict[str, ModelScores]
    winner: ModelScores
    verdict: str
    baseline_name: str
    gain: Gain | None
    split_layout: SplitLayout
    evidence: Evidence | None
    model: Recommender
    config: Record
    is_refitted: bool
    rating_deviation: float | None = None
    time_budget: float | None = None
    seconds: float = 0.0
    skipped: dict[ModelConfig, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    comparison: list[ComparisonRow] = field(default_factory=list)
    interrupted: bool = False
    output: Path | None = None
    feature_tables: dict[str, Record] = field(default_factory=dict)
    new_item_scores: ModelScores | None = None
    item_groups: dict[str, Metrics] = field(default_factory=dict)

    @property
    def reported_scores(self) -> ModelScores:
        """The winner's figures, with new items if the test counts them."""
        return self.new_item_scores or self.winner

    @property
    def valid(self) -> Metrics:
        """The winner's validation metrics."""
        return self.reported_scores.valid

    @property
    def test(self) -> Metrics:
        """The winner's test metrics."""
        return self.reported_scores.test

    @property
    def baselines(self) -> dict[str, Metrics]:
        """The test metrics of each baseline, those of `comparison` included."""
        rows = (row for row in self.comparison if row.name not in (REFERENCE_NAME, NETWORK_NAME))
        compared = {row.name: row.test for row in rows if row.test}
        return {name: scores.test for name, scores in self.baseline_scores.items()} | compared

    def __repr__(self) -> str:
        score = f"test {self.metric} {self.test[self.metric]:.4f}"
        return f"<Result {self.winner.candidate}: {score} in {self.seconds:.0f} s>"

    def to_record(self) -> Record:
        """Return the content of result.json."""
        return {
            "format_version": get_format_version(Format.RESULT),
            **self.reported_scores.to_record(),
            **({"item_groups": self.item_groups} if self.item_groups else {}),
            **({"feature_tables": self.feature_tables} if self.feature_tables else {}),
            "verdict": self.verdict,
            "gain": self.gain and {"baseline": self.baseline_name, **self.gain.to_record()},
            "dataset": self.dataset,
            "task": self.task,
            "metric": self.metric,
            "split": self.split,
            "split_description": self.split_description,
            "seconds": self.seconds,
            "time_budget": self.time_budget,
            "interrupted": self.interrupted,
            "refitted": self.is_refitted,
            "rows": self.row_counts.to_record(),
            "sizes": self.sizes,
            "features": self.features,
            "rating_deviation": self.rating_deviation,
            "single": self.single and self.single.to_record(),
            "blend": self.blend and self.blend.to_record(),
            "baselines": self.baselines,
            "baseline_intervals": {
                name: scores.intervals for name, scores in self.baseline_scores.items()
            },
            "comparison": [asdict(row) for row in self.comparison],
            "remarks": self.remarks,
            "skipped": [
                {"candidate": config.to_settings(), "reason": reason}
                for config, reason in self.skipped.items()
            ],
            "trials": [encode_trial(trial) for trial in self.trials],
        }
