"""95% confidence intervals by batch means: the spread of a metric over random groups of users.

The groups are the same for every model, so differences between models are paired.
"""

import numpy as np
import torch
lazy from scipy.special import stdtrit

from recbole_rgcf.evaluation.evaluator import Evaluator, Outcomes

type Interval = tuple[float, float]

_GROUP_COUNT = 50
_CATALOG_METRICS = ("itemcoverage", "giniindex", "shannonentropy")  # not means over users


def compute_group_metrics(evaluator: Evaluator, outcomes: Outcomes) -> dict[str, np.ndarray]:
    """Return, for each metric that is a mean over users or ratings, its value in each group."""
    row_count = len(next(iter(outcomes.values())))
    order = torch.from_numpy(np.random.default_rng(0).permutation(row_count))
    groups = [
        evaluator.compute_metrics({name: value[rows] for name, value in outcomes.items()})
        for rows in order.tensor_split(min(_GROUP_COUNT, row_count))
    ]
    return {
        key: np.array([group[key] for group in groups])
        for key in groups[0]
        if len(groups) > 1 and not key.startswith(_CATALOG_METRICS)
    }


def compute_interval(estimate: float, group_values: np.ndarray) -> Interval:
    """Return Student's 95% interval around `estimate`, from its value in each group."""
    count = len(group_values)
    radius = float(stdtrit(count - 1, 0.975) * group_values.std(ddof=1) / count**0.5)
    return estimate - radius, estimate + radius
