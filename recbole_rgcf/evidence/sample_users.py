"""A few tested users: what the model knew, what it recommends, and what they did."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from recbole_rgcf.data.dataset import Dataset
from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evidence.row_values import get_list_length
from recbole_rgcf.models.scorers import Scorer

_MAX_LIST_LENGTH = 10


@dataclass(frozen=True)
class SampleItem:
    """
    Attributes:
        item_id: As in the input.
        title: From the item table; empty if there is none.
        rating: The user's rating, for the rating task.
        prediction: The model's rating.
        rank: Its rank in the user's list, from 1, if it is both there and held out.
    """

    item_id: str
    title: str
    rating: float | None = None
    prediction: float | None = None
    rank: int | None = None


@dataclass(frozen=True)
class SampleUser:
    """Each list holds at most ten items.

    Attributes:
        user_id: As in the input.
        history: The training items: latest first under a split by time, else best rated first.
        history_length: The number of all training items.
        recommendations: The tested model's, best first.
        targets: The held-out items; for ranking, the hits come first.
        target_count: The number of all held-out items.
        hit_count: How many of those are in the list at the metric's cutoff.
    """

    user_id: str
    history: list[SampleItem]
    history_length: int
    recommendations: list[SampleItem]
    targets: list[SampleItem]
    target_count: int
    hit_count: int


def _draw_users(evaluator: Evaluator, count: int) -> list[int]:
    """One random user with a history from each of `count` equal ranges of activity."""
    degrees = np.bincount(evaluator.training.users, minlength=evaluator.targets.user_count)
    users = evaluator.users.cpu().numpy()
    users = users[degrees[users] > 0]
    strata = np.array_split(users[np.argsort(degrees[users], kind="stable")], count)
    rng = np.random.default_rng(0)
    return [int(rng.choice(stratum)) for stratum in strata if len(stratum)]


def _select_history(training: Interactions, user: int) -> Interactions:
    rows = np.flatnonzero(training.users == user)
    if training.events is not None:
        rows = rows[np.argsort(-training.timeline.last_rows[rows])]
    elif training.ratings is not None:
        rows = rows[np.argsort(-training.ratings[rows], kind="stable")]
    return training[rows]


def _describe_user(dataset: Dataset, scorer: Scorer, evaluator: Evaluator, user: int) -> SampleUser:
    table = dataset.split.whole.item_features

    def create_item(item: int, rating: float | None = None) -> SampleItem:
        title = table.titles[item] if table and table.titles else ""
        return SampleItem(dataset.item_ids[item], title, rating)

    def list_items(pairs: Interactions) -> list[SampleItem]:
        pairs = pairs[:_MAX_LIST_LENGTH]
        ratings = [None] * len(pairs) if pairs.ratings is None else pairs.ratings.tolist()
        return list(map(create_item, pairs.items.tolist(), ratings, strict=True))

    history = _select_history(evaluator.training, user)
    targets = evaluator.targets[evaluator.targets.users == user]
    is_rating = targets.task == "rating"
    k = _MAX_LIST_LENGTH if is_rating else get_list_length(evaluator)
    query = evaluator.profiles.create_query(torch.tensor([user], device=evaluator.device))
    top = scorer.find_top_items(query, min(k, query.item_count))
    is_listed = top.scores > -torch.inf
    items = top.items[is_listed].tolist()
    target_items = set(targets.items.tolist())
    ranks = {item: rank for rank, item in enumerate(items, 1) if item in target_items}
    if is_rating:
        predictions = evaluator.predict_ratings(scorer, targets[:_MAX_LIST_LENGTH]).tolist()
        recommendations, held_out = (
            [replace(item, prediction=value) for item, value in zip(each, values, strict=True)]
            for each, values in (
                (list(map(create_item, items)), top.scores[is_listed].tolist()),
                (list_items(targets), predictions),
            )
        )
    else:
        ordered_targets = [*ranks, *sorted(target_items - ranks.keys())]
        recommendations, held_out = (
            [replace(create_item(item), rank=ranks.get(item)) for item in each[:_MAX_LIST_LENGTH]]
            for each in (items, ordered_targets)
        )
    return SampleUser(
        dataset.user_ids[user],
        list_items(history),
        len(history),
        recommendations,
        held_out,
        len(targets),
        len(ranks),
    )


def draw_sample_users(
    dataset: Dataset, scorer: Scorer, evaluator: Evaluator, count: int
) -> list[SampleUser]:
    """Return at most `count` users of `evaluator`, least active first, whatever their results.

    Args:
        dataset: Gives the ids and the titles.
        scorer: The tested model.
        evaluator: Of the test.
        count: The setting `sample_users`.
    """
    users = _draw_users(evaluator, count) if count else []
    return [_describe_user(dataset, scorer, evaluator, user) for user in users]
