"""The report's figures in words, for a reader who does not know the metrics."""

import numpy as np

from recbole_rgcf.evaluation.gain import Gain, Relation
from recbole_rgcf.evidence.segments import DegreeRange
from recbole_rgcf.evidence.split_layout import SplitOrder
from recbole_rgcf.tuning.result import Result

_HEADLINES = {
    Relation.BETTER: "The model beats the best simple baseline",
    Relation.WORSE: "The model loses to a simple baseline",
    Relation.INSIGNIFICANT: "The model is not clearly better than a simple baseline",
    Relation.UNKNOWN: "The test cannot tell a gain from chance",
}
_ADVICE = {
    Relation.BETTER: "The whole interval is above zero, so chance is an unlikely cause. This is a "
    "test on past data: confirm it on live traffic, with an A/B test.",
    Relation.WORSE: "The whole interval is below zero. This test supports using the baseline.",
    Relation.INSIGNIFICANT: "The interval includes zero, so this test does not show that the model "
    "is worth more than the baseline.",
    Relation.UNKNOWN: "There is no interval: the test has too few rows, or the metric is not a "
    "mean over users.",
}
_BASELINES = {
    "popularity": "recommends the most popular items to everyone",
    "trending": "recommends the recently popular items to everyone",
    "buy_again": "recommends each user's own most frequent items",
    "mean": "predicts the mean rating",
    "biases": "adds a user's and an item's usual offsets to the mean rating",
}
_MEMBERS = {
    "als": "learned factors of users and items",
    "content": "items with similar features",
    "ease": "learned weights between items",
    "gibbs": "Bayesian factorization",
    "gnn": "a graph neural network",
    "graph_filter": "a filter over the interaction graph",
    "light": "a light graph network",
    "residual": "a graph neural network",
    "spectral": "the graph's main patterns",
    "transitions": "what users chose next",
    "two_hop": "what similar users have",
    "variational": "embeddings with learned priors",
}
_METRICS = {
    "recall": "the share of a user's held-out items that are among their top {k} recommendations",
    "precision": "the share of a user's top {k} recommendations that are held-out items",
    "hit": "the share of users with a held-out item among their top {k} recommendations",
    "ndcg": "a score from 0 to 1 for how early a user's held-out items come in their top {k}",
    "map": "the mean precision at each held-out item in a user's top {k}",
    "mrr": "1 over the rank of the first held-out item in a user's top {k}",
    "rmse": "the root mean squared error of a predicted rating; lower is better",
    "mae": "the mean absolute error of a predicted rating; lower is better",
}
_SPLITS = {
    SplitOrder.GLOBAL_TIME: "The data was cut by time, as in production. Models learned from the "
    "earliest events, the next period chose between them, and the latest period tested the choice.",
    SplitOrder.USER_TIME: "Each user's history was cut by time. Models learned from the earlier "
    "events, the next ones chose between them, and the user's last events tested the choice. The "
    "cuts differ between users, so a model may know what other users did later.",
    SplitOrder.NONE: "The rows were divided at random. Models learned from the first part, the "
    "second chose between them, and the third tested the choice. Time played no part, so the "
    "figures describe filling in hidden rows, and predicting the future is usually harder.",
}
_FILE_SPLIT = (
    "The test rows came from a separate file. Models learned from the training rows, the "
    "validation rows chose between them, and that file tested the choice."
)
_COLD_SPLIT = (
    "A random tenth of the items was hidden from every model, and then tested as new items. "
    "Models learned from the training rows, and the validation rows chose between them."
)
_MINUTE_FORMAT_SECONDS = 10 * 86_400


def get_headline(gain: Gain | None) -> str:
    """Return the verdict on `gain`, which is None if a baseline is saved."""
    return _HEADLINES[gain.relation] if gain else "No trained model beat a simple baseline"


def get_advice(gain: Gain) -> str:
    """Return what the interval of `gain` means for a decision."""
    return _ADVICE[gain.relation]


def describe_baseline(family: str) -> str:
    """Return the predicate of a sentence on what a baseline does."""
    return _BASELINES.get(family, "needs no search")


def describe_member(model_group: str) -> str:
    """Return a few words on the member of a blend that has `model_group`."""
    description = _MEMBERS.get(model_group.partition("/")[0])
    return f"member: {description}" if description else "member"


def describe_metric(key: str) -> str:
    """Return the meaning of a metric such as "recall@20"; "" if it has no short one."""
    name, _, cutoff = key.partition("@")
    return _METRICS.get(name, "").format(k=cutoff)


def describe_split(result: Result) -> str:
    """Return how the rows of `result` were divided."""
    by_name = {"files": _FILE_SPLIT, "cold": _COLD_SPLIT}
    return by_name.get(result.split) or _SPLITS[result.split_layout.order]


def format_metric_name(key: str) -> str:
    """Return a metric's key in its usual letter case."""
    name = key.partition("@")[0]
    return key.upper() if name in ("ndcg", "map", "mrr", "rmse", "mae") else key.capitalize()


def format_change(gain: Gain, difference: float | None = None) -> str:
    """Return `difference`, by default the gain, as a percentage of the reference's value.

    If that value is 0, the difference itself is returned.
    """
    difference = gain.absolute if difference is None else difference
    if not gain.reference_value:
        return f"{difference:+z.4f}"
    share = difference / gain.reference_value
    digit_count = (abs(share) < 1) + (abs(share) < 0.01)
    return f"{share:+z,.{digit_count}%}"


def format_change_interval(gain: Gain) -> str:
    """Return the interval of `gain` in the unit of `format_change`; "" if it has none."""
    return " to ".join(format_change(gain, bound) for bound in gain.interval or ())


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun`, or its plural in -s."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_degree_range(degrees: DegreeRange, noun: str) -> str:
    """Return a range such as "3 to 12 items"; `noun` is singular."""
    if not degrees.maximum:
        return f"no {noun}s"
    prefix = f"{degrees.minimum:,} to " * (degrees.minimum < degrees.maximum)
    return prefix + format_count(degrees.maximum, noun)


def format_time(seconds: float, span_seconds: float) -> str:
    """Return a Unix time as a UTC date, with the minute if the log's `span_seconds` is short."""
    time = np.datetime64(int(seconds), "s")
    rounded = time.astype("M8[m]" if span_seconds < _MINUTE_FORMAT_SECONDS else "M8[D]")
    return str(rounded).replace("T", " ")
