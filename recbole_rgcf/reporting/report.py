"""report.html: the verdict on a run's model, the evidence for it, and then the search."""

import yaml

from recbole_rgcf.evaluation.objective import get_metric_sign
from recbole_rgcf.reporting import charts, tables, wording
from recbole_rgcf.reporting.html import render_template
from recbole_rgcf.tuning.result import Result
from recbole_rgcf.tuning.trial import Trial


def _rank_trials(result: Result) -> list[Trial]:
    """Return the complete trials, best first."""
    complete = (trial for trial in result.trials if trial.is_complete)
    sign = get_metric_sign(result.metric)
    return sorted(complete, key=lambda trial: -sign * trial.valid[result.metric])


def render_report(result: Result) -> str:
    """Return the content of report.html. It holds no script, and loads no other file."""
    return render_template(
        "report.html.j2",
        title=f"{result.dataset}: {result.task}",
        result=result,
        evidence=result.evidence,
        members=result.winner.candidate.list_members(),
        ranked_trials=_rank_trials(result),
        config=yaml.safe_dump(result.config, sort_keys=False, default_flow_style=None),
        charts=charts,
        tables=tables,
        wording=wording,
    )
