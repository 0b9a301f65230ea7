"""Synthetic interactions of any size, with power-law degrees and communities."""

import numpy as np
import pandas as pd

_COMMUNITY_COUNT = 200
_IN_COMMUNITY_PROBABILITY = 0.7
_EVENT_LOG_SECONDS = 3 * 365 * 86_400


def generate_pairs(row_count, seed=0):
    """Return `row_count` distinct pairs, of about row_count / 20 users and row_count / 100 items.

    User activity falls as rank^-0.4 and item popularity as rank^-0.8. With probability 0.7 an item
    is drawn from the user's community, so a model can beat popularity.
    """
    rng = np.random.default_rng(seed)
    user_count = row_count // 20
    item_count = row_count // 100
    sample_count = int(row_count * 1.6)  # duplicates are dropped

    def sample_ranks(rank_count, exponent):
        return (rank_count * rng.random(sample_count) ** (1 / (1 - exponent))).astype(np.int64)

    users = sample_ranks(user_count, 0.4)
    global_items = sample_ranks(item_count, 0.8)
    community_ranks = sample_ranks(item_count // _COMMUNITY_COUNT, 0.5)
    community_items = community_ranks * _COMMUNITY_COUNT + users % _COMMUNITY_COUNT
    is_in_community = rng.random(sample_count) < _IN_COMMUNITY_PROBABILITY
    items = np.where(is_in_community, community_items, global_items)
    frame = pd.DataFrame({"user_id": users, "item_id": items}).drop_duplicates()
    if len(frame) < row_count:
        raise ValueError(f"row_count={row_count} is too small: only {len(frame)} pairs differ.")
    return frame.head(row_count)


def generate_event_log(row_count, seed=0):
    """Return the pairs of `generate_pairs` with text ids, and with unsorted dates over 3 years."""
    pairs = generate_pairs(row_count, seed)
    seconds = np.random.default_rng([seed, 1]).integers(_EVENT_LOG_SECONDS, size=row_count)
    return pd.DataFrame(
        {
            "user_id": "user-" + pairs["user_id"].astype(str),
            "item_id": "item-" + pairs["item_id"].astype(str),
            "timestamp": np.datetime64("2022-01-01T00:00:00") + seconds,
        }
    )
