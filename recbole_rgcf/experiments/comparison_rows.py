"""The rows of a comparison: means and deviations over seeds, and paired intervals."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from recbole_rgcf.evaluation.intervals import Interval, compute_interval
from recbole_rgcf.evaluation.objective import Metrics
from recbole_rgcf.experiments.comparison_journal import SeedResult
from recbole_rgcf.tuning.result import REFERENCE_NAME, ComparisonRow


@dataclass
class RowResults:
    """
    Attributes:
        results: By seed, for the seeds that completed.
        notes: On the row, and on the seeds that did not complete.
        tuning_seconds: The wall time of the tuning trials that were not selected.
        names_model: Whether a search selects the row's model, so that its heading must name it.
    """

    results: dict[int, SeedResult] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    tuning_seconds: float = 0.0
    names_model: bool = True

    def list_results(self) -> list[SeedResult]:
        """Return the results in the order of their seeds, whichever finished first."""
        return [self.results[seed] for seed in sorted(self.results)]

    def list_metric_values(self) -> dict[str, list[float]]:
        """Return each metric's value for each seed."""
        results = self.list_results()
        keys = results[0].metrics if results else ()
        return {key: [result.metrics[key] for result in results] for key in keys}

    def compute_mean_metrics(self) -> Metrics:
        return {key: float(np.mean(values)) for key, values in self.list_metric_values().items()}

    def compute_mean_group_values(self) -> np.ndarray | None:
        """Return the choosing metric in each group of users; None if it has no interval."""
        values = [result.group_values for result in self.list_results() if result.group_values]
        return np.mean(values, 0) if values else None


def _join_distinct(texts: Iterable[str], separator: str) -> str:
    return separator.join(dict.fromkeys(texts))


def _compute_paired_interval(row: RowResults, reference: RowResults, key: str) -> Interval | None:
    values = row.compute_mean_group_values()
    reference_values = reference.compute_mean_group_values()
    if row is reference or values is None or reference_values is None:
        return None
    difference = row.compute_mean_metrics()[key] - reference.compute_mean_metrics()[key]
    return compute_interval(difference, values - reference_values)


def build_rows(rows: Mapping[str, RowResults], key: str) -> list[ComparisonRow]:
    """Return a row for each of `rows`; its interval is for the metric `key`, less our model's."""
    table = []
    for name, row in rows.items():
        results = row.list_results()
        spreads = {
            metric: float(np.std(values, ddof=1))
            for metric, values in row.list_metric_values().items()
            if len(values) > 1
        }
        notes = [*row.notes, *(note for result in results for note in result.notes)]
        table.append(
            ComparisonRow(
                name=name,
                test=row.compute_mean_metrics(),
                spread=spreads.get(key),
                interval=_compute_paired_interval(row, rows[REFERENCE_NAME], key),
                seconds=row.tuning_seconds + float(np.mean([r.seconds for r in results] or 0)),
                note=_join_distinct(notes, "; "),
                model=_join_distinct((r.model for r in results if row.names_model), " / "),
                parameters=_join_distinct((r.parameters for r in results), " / "),
                seed_count=len(results),
                spreads=spreads,
            )
        )
    return table
