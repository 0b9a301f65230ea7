"""The proxy study's result as a table and as an HTML page."""

from recbole_rgcf.config import Record
from recbole_rgcf.experiments.proxy_study import Correlations, StudyRecord
from recbole_rgcf.reporting.html import (
    create_figure,
    create_trace,
    read_plotly_script,
    render_template,
)
from recbole_rgcf.reporting.tables import Table

_CAPTION = (
    "dm regresses the default residual networks; rm, gm and pm, a random, the best and the worst "
    "generator; rv and le, random vectors and Laplacian eigenvectors. early is real training "
    "stopped at the first target's cost. Time includes the generator's."
)


def _format_correlations(correlations: Correlations) -> str:
    return "{spearman:.2f} / {kendall:.2f}".format(**correlations) if correlations else ""


def build_proxy_table(record: Record) -> Table:
    """Return two rows for full training and one for each method; `record` is the study's result."""
    study = StudyRecord.model_validate(record)
    heads = sorted({head for method in study.methods.values() for head in method.by_head})
    names = ["stability (Spearman / Kendall)", "correlation", *(f"among {head}" for head in heads)]
    rows = [["method", *names, "top-5 regret", "time"]]
    for name, stability in (("metric", study.metric_stability), ("loss", study.loss_stability)):
        rows.append(
            [
                f"full training, by {name}",
                _format_correlations(stability),
                *[""] * len(names),
                "100%",
            ]
        )
    for name, method in study.methods.items():
        correlations = map(
            _format_correlations,
            (method.stability, method.correlation, *(method.by_head[head] for head in heads)),
        )
        rows.append([name, *correlations, f"{method.top5_regret:.3f}", f"{method.time_share:.0%}"])
    return rows


def render_proxy_report(record: Record) -> str:
    """Return the content of report.html; `record` is the result of `run_proxy_study`."""
    study = StudyRecord.model_validate(record)
    rank_traces = []
    step_traces = []
    for name, method in study.methods.items():
        points = list(zip(study.true_ranks, method.ranks, study.candidates, strict=True))
        rank_traces.append(create_trace(name, points))
        if method.by_steps:
            points = [(step, values["spearman"], name) for step, values in method.by_steps.items()]
            step_traces.append(create_trace(name, points, "lines+markers"))
    return render_template(
        "study.html.j2",
        title=f"ReG-NAS on {study.dataset}: {study.task}",
        plotly_script=read_plotly_script(),
        caption=_CAPTION,
        summary=build_proxy_table(record),
        figures=[
            create_figure("Rank against rank", "by full training", "by the method", rank_traces),
            create_figure("Correlation against steps", "proxy steps", "Spearman", step_traces),
        ],
    )
