"""A permutation test of whether an item table says anything about which items share users."""

import numpy as np

from recbole_rgcf.data.interactions import Interactions

_SAMPLE_SIZE = 10_000
_PERMUTATION_COUNT = 20
_MIN_Z_SCORE = 3.0


def has_informative_features(pairs: Interactions) -> bool:
    """Return whether two items of one user are more alike than they are with the table shuffled.

    Without an item table, return False.
    """
    users = np.flatnonzero(pairs.user_degrees > 1)
    if not (pairs.item_features and len(users)):
        return False
    rng = np.random.default_rng(0)
    items = np.flatnonzero(pairs.item_degrees)
    features = pairs.item_features.matrix[items]
    users = rng.choice(users, _SAMPLE_SIZE)
    starts = pairs.matrix.indptr[users]
    degrees = pairs.matrix.indptr[users + 1] - starts
    first = rng.integers(degrees)
    second = (first + rng.integers(1, degrees)) % degrees
    item_pairs = np.searchsorted(items, pairs.matrix.indices[starts + np.stack([first, second])])
    # Repeats of a pair of popular items would add variance, and no evidence.
    item_pairs = np.unique(np.sort(item_pairs, 0), axis=1)

    def sum_cosines(rows: np.ndarray) -> float:
        left, right = rows[item_pairs]
        return float(features[left].multiply(features[right]).sum())

    shuffled = [sum_cosines(rng.permutation(len(items))) for _ in range(_PERMUTATION_COUNT)]
    excess = sum_cosines(np.arange(len(items))) - np.mean(shuffled)
    return bool(excess > _MIN_Z_SCORE * np.std(shuffled, ddof=1))
