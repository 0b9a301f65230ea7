"""Extend a model to the items and users that have features and no events."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.ensemble.new_item_scorer import NewItemModel, NewItemScorer, compute_logits
from recbole_rgcf.ensemble.new_users import NewUserModel
from recbole_rgcf.models.query import UserProfiles
from recbole_rgcf.models.registry import parse_model_config
from recbole_rgcf.serving.features import ModelFeatures, StoredTable
from recbole_rgcf.serving.recommender import Recommender


@torch.no_grad()
def add_features(
    model: Recommender,
    pairs: Interactions,
    new_item_model: NewItemModel | None,
    new_user_model: NewUserModel | None,
) -> Recommender:
    """Return `model` with the feature tables of `pairs`, to which it was fitted.

    A rating model already has a row for every id. For ranking, `new_item_model` and
    `new_user_model` score the ids without events.
    """
    sides = {"user": pairs.user_features, "item": pairs.item_features}
    tables = {side: StoredTable.from_table(table) for side, table in sides.items() if table}
    if not tables:
        return model
    members = parse_model_config(model.candidate).list_members()
    has_priors = model.task == "rating" and any(member.uses_features for member in members)
    trained_item_count = len(model.item_ids)
    if new_item_model:
        model = _add_new_items(model, pairs, new_item_model)
    is_new_item = np.zeros(len(model.item_ids), bool)
    if pairs.item_features and (new_item_model or has_priors):
        is_new_item = pairs.item_features.has_features[: len(is_new_item)].copy()
        is_new_item[pairs.items] = False

    user_ids = model.user_ids + model.filtered_user_ids
    is_new_user = np.zeros(len(user_ids), bool)
    new_user_scorer = None
    if "user" in tables and (new_user_model or has_priors):
        table = tables["user"].align_rows(user_ids)
        is_new_user = table.has_features.copy()
        is_new_user[pairs.users] = False
        seen = model.seen.pad_rows(len(table.ids))
        model = replace(model, filtered_user_ids=table.ids[len(model.user_ids) :], seen=seen)
        if new_user_model and model.popularity is not None:
            new_user_scorer = new_user_model.create_scorer(table.matrix, pairs, model.popularity)
    features = ModelFeatures(
        tables,
        trained_item_count,
        torch.from_numpy(is_new_item),
        torch.from_numpy(is_new_user),
        new_item_model,
        new_user_model,
        new_user_scorer,
    )
    return replace(model, features=features)


def _add_new_items(
    model: Recommender, pairs: Interactions, new_item_model: NewItemModel
) -> Recommender:
    scorer = new_item_model.extend_scorer(model.scorer, pairs)
    if not isinstance(scorer, NewItemScorer):
        return model
    assert pairs.item_features and model.popularity is not None
    item_ids = pairs.item_features.ids
    history = replace(
        model.history, matrix=replace(model.history.matrix, column_count=len(item_ids))
    )
    seen = replace(model.seen, column_count=len(item_ids))
    popularity = _extend_popularity(
        model.popularity, scorer, UserProfiles.from_parts(history, seen)
    )
    return replace(
        model, scorer=scorer, history=history, seen=seen, item_ids=item_ids, popularity=popularity
    )


def _extend_popularity(popularity: Tensor, scorer: NewItemScorer, profiles: UserProfiles) -> Tensor:
    """New items follow the known ones, in the order that their features give an empty history."""
    query = profiles.create_query(torch.zeros(1, dtype=torch.int64))
    shares = compute_logits(scorer.signals, scorer.model.weights, query)[0].softmax(0) / 2
    extended = functional.pad(popularity, (0, query.item_count - len(popularity)))
    lowest = popularity[popularity > 0].min()
    return extended.index_copy_(0, scorer.signals.items, (lowest * shares).to(extended.dtype))
