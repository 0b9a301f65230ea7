"""Items that a model has features of and no events: the cold split, and their held-out pairs."""

from dataclasses import replace

import numpy as np

from recbole_rgcf.data.interactions import Interactions, Split
from recbole_rgcf.errors import DataError, SettingsError

FOLD_COUNT = 10


def draw_item_folds(pairs: Interactions, seed: int) -> np.ndarray:
    """Return a random fold for each item of `pairs`; -1 if it lacks events or features."""
    assert pairs.item_features
    has_features = pairs.item_features.has_features[: pairs.item_count]
    items = np.flatnonzero((pairs.item_degrees > 0) & has_features)
    folds = np.full(pairs.item_count, -1)
    folds[np.random.default_rng(seed).permutation(items)] = np.arange(len(items)) % FOLD_COUNT
    return folds


def hold_out_items(split: Split, seed: int) -> Split:
    """Turn a random `split` into the cold split, which withholds a tenth of the items for the test.

    For rating, another tenth is the validation part. For ranking, `valid` and `test` keep their
    pairs on the other items, and only `whole` has the withheld ones; see `select_new_item_pairs`.

    Raises:
        DataError: A part would be empty.
        SettingsError: There is no item table.
    """
    whole = split.whole
    if not whole.item_features:
        raise SettingsError("split=cold needs item_features, since held-out items have no events.")
    folds = draw_item_folds(whole, seed)
    if split.task == "rating":
        pair_folds = folds[whole.items]
        masks = ~np.isin(pair_folds, (0, 1)), pair_folds == 1, pair_folds == 0
        split = Split.from_parts(whole[masks[0]], whole[masks[1]], whole[masks[2]], "cold")
    else:
        split = split.map_parts(lambda part: part[folds[part.items] != 0])
        split = replace(split, whole=whole, name="cold")
    if folds.max() < FOLD_COUNT - 1 or not (len(split.valid) and len(split.test)):
        raise DataError(
            f"The data is too small for split=cold: {np.count_nonzero(folds >= 0)} items have "
            "events and features."
        )
    return split


def list_new_items(pairs: Interactions) -> np.ndarray:
    """Return the indices of the items that have features, and no pair in `pairs`."""
    assert pairs.item_features
    is_new = pairs.item_features.has_features.copy()
    is_new[pairs.items] = False
    return np.flatnonzero(is_new)


def select_target_pairs(
    pairs: Interactions, items: np.ndarray, history: Interactions
) -> Interactions:
    """Return the `pairs` on `items` that are of a predicted type and of a user of `history`.

    The result's item count covers the item table.
    """
    assert history.item_features
    is_kept = np.isin(pairs.items, items) & np.isin(pairs.users, history.users)
    if pairs.events is not None and pairs.event_pairs is not None:
        is_kept &= np.bincount(pairs.event_pairs, pairs.events.is_target, len(pairs)) > 0
    elif pairs.is_excluded is not None and pairs.is_excluded.any():
        is_kept &= pairs.is_excluded
    item_count = len(history.item_features.ids)
    return replace(pairs[is_kept], item_count=item_count, weights=None, is_excluded=None)


def select_new_item_pairs(later: Interactions, history: Interactions) -> Interactions:
    """Return the targets among `later` whose item is new to a model that has `history`."""
    return select_target_pairs(later, list_new_items(history), history)
