"""The evidence's metric, row by row: each user's recall, or each rating's squared error.

Any subset of such rows has a value and a paired interval, without another pass through RecBole.
"""

import numpy as np

from recbole_rgcf.evaluation.evaluator import Evaluator, Outcomes
from recbole_rgcf.evaluation.gain import Gain
from recbole_rgcf.evaluation.intervals import compute_interval


def get_list_length(evaluator: Evaluator) -> int:
    """Return the cutoff of the metric that chooses, or else the largest one."""
    objective = evaluator.objective
    return int(objective.key.partition("@")[2] or max(objective.topk))


def get_row_metric(evaluator: Evaluator) -> str:
    """Return the key of the metric that the row values give."""
    return "rmse" if evaluator.targets.task == "rating" else f"recall@{get_list_length(evaluator)}"


def get_lists(evaluator: Evaluator, outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray]:
    """Return the items of each tested user's list, and which are hits; both are (users, k)."""
    k = get_list_length(evaluator)
    return outcomes["rec.items"][:, :k].numpy(), outcomes["rec.topk"][:, :k].numpy() > 0


def compute_row_values(evaluator: Evaluator, outcomes: Outcomes) -> np.ndarray:
    """Return a value for each row of `outcomes`."""
    if evaluator.targets.task == "rating":
        return (outcomes["rec.score"] - outcomes["data.label"]).square()[:, 0].numpy()
    hits = get_lists(evaluator, outcomes)[1]
    return np.asarray(hits.sum(1) / outcomes["rec.topk"][:, -1].numpy())


def compare_row_values(metric: str, values: np.ndarray, reference_values: np.ndarray) -> Gain:
    """Return the gain in `metric` of one model's row `values` over another's for the same rows."""
    value, reference = float(values.mean()), float(reference_values.mean())
    gains = values - reference_values
    if metric == "rmse":  # a - b = (a^2 - b^2) / (a + b)
        value, reference = value**0.5, reference**0.5
        gains = -gains / (value + reference or 1)
    interval = compute_interval(float(gains.mean()), gains) if len(gains) > 1 else None
    return Gain(metric, value, reference, interval)
