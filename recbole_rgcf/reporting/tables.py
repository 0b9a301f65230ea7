"""A result as tables and lines of text, which the terminal and the HTML report both show."""

import shlex
from collections.abc import Sequence

lazy from tabulate import tabulate

from recbole_rgcf.evaluation.objective import Metrics
lazy from recbole_rgcf.reporting.wording import format_change, format_change_interval
lazy from recbole_rgcf.tuning.result import ModelScores, Result, format_model_name

type Table = list[list[str]]
"""Rows of cells. The first row is the header."""

_ITEM_GROUP_LABELS = {
    "warm": "warm items, as in the table of models",
    "cold": "cold items, ranked among themselves",
}


def format_table(rows: Table) -> str:
    """Return `rows` as aligned text."""
    return str(tabulate(rows[1:], rows[0], disable_numparse=True))


def _format_metrics(metrics: Metrics, keys: Sequence[str]) -> list[str]:
    return [f"{metrics[key]:.4f}" if key in metrics else "" for key in keys]


def build_valid_test_table(valid: Metrics, test: Metrics) -> Table:
    """Return one model's metrics, with a row for validation and one for test."""
    keys = list(test)
    return [
        ["rows", *keys],
        ["valid", *_format_metrics(valid, keys)],
        ["test", *_format_metrics(test, keys)],
    ]


def get_tested_models(result: Result) -> dict[str, ModelScores]:
    """Return the scores of each baseline, the best trial and the blend, by name."""
    models = result.baseline_scores | {"best single": result.single, "blend": result.blend}
    return {name: scores for name, scores in models.items() if scores}


def build_summary_table(result: Result) -> Table:
    """Return a row for each baseline, the best trial and the blend; the saved one is marked."""
    keys = list(result.test)
    rows = [["model", f"valid {result.metric}", *(f"test {key}" for key in keys)]]
    for name, scores in get_tested_models(result).items():
        label = name if name in result.baseline_scores else format_model_name(scores.candidate)
        label = f"{name}: {label}" if scores is result.single else label
        label += " (saved)" if scores is result.winner else ""
        valid = _format_metrics(scores.valid, [result.metric])
        rows.append([label, *valid, *_format_metrics(scores.test, keys)])
    return rows


def build_comparison_table(result: Result) -> Table:
    """Return a row for each model of `result.comparison`."""
    keys = list(result.test)
    rows = [["model", *keys, "seed sd", f"{result.metric} less ours, 95%", "seconds", "note"]]
    for row in result.comparison:
        spread = "" if row.spread is None else f"{row.spread:.4f}"
        interval = "{:+.4f} to {:+.4f}".format(*row.interval) if row.interval else ""
        seconds = f"{row.seconds:.1f}" if row.test else ""
        metrics = _format_metrics(row.test, keys)
        rows.append([row.label, *metrics, spread, interval, seconds, row.note])
    return rows


def format_test_estimates(result: Result) -> list[str]:
    """Return each test metric of the saved model, with its 95% interval where it has one."""
    lines = []
    for key, value in result.test.items():
        interval = result.reported_scores.intervals.get(key)
        suffix = " (95% interval {:.4f} to {:.4f})".format(*interval) if interval else ""
        lines.append(f"{key} {value:.4f}{suffix}")
    for group, metrics in result.item_groups.items():
        figures = ", ".join(f"{key} {value:.4f}" for key, value in metrics.items())
        lines.append(f"{_ITEM_GROUP_LABELS[group]}: {figures}")
    return lines


def format_trial_count(result: Result) -> str:
    """Return the number of trials and the run's wall time."""
    count = len(result.trials)
    return f"{count} trial{'' if count == 1 else 's'}, {result.seconds:.1f} s."


def format_next_command(result: Result, program: str) -> str:
    """Return the shell command with which `program` uses the saved model."""
    saved = f"--saved={shlex.quote(str(result.output or 'RUN_DIRECTORY'))}"
    if result.task == "rating":
        return f"{program} --mode=predict {saved} --pairs=PAIRS.csv"
    return f"{program} --mode=recommend {saved} --count=10"


def format_summary(result: Result, program: str) -> str:
    """Return the text that a run prints last; `program` is the command that started it."""
    lines = [format_table(build_summary_table(result)), ""]
    if result.comparison:
        lines += [format_table(build_comparison_table(result)), ""]
    if result.single and result.single is not result.winner:
        lines.append(f"Best single: {result.single.candidate}")
    lines.append(f"Saved model: {result.winner.candidate}")
    lines.append(f"Test ({result.split_description.removesuffix('.')}):")
    lines += [f"  {estimate}" for estimate in format_test_estimates(result)]
    if result.rating_deviation and "rmse" in result.test:
        lines.append(f"Standardised RMSE: {result.test['rmse'] / result.rating_deviation:.4f}")
    lines.append(result.verdict)
    if (gain := result.gain) and gain.interval:
        lines.append(f"Gain: {format_change(gain)} (95% interval {format_change_interval(gain)}).")
    if result.interrupted:
        consequence = "" if result.is_refitted else ", so the model is not refitted"
        lines.append(f"Interrupted{consequence}. The same command resumes the run.")
    lines += [*result.remarks, f"{result.row_counts.format_summary()}.", format_trial_count(result)]
    if result.output:
        lines.append(f"Report: {result.output / 'report.html'}")
        lines.append(f"Next: {format_next_command(result, program)}")
    return "\n".join(lines)
