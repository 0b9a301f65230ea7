"""Give a split RecBole's ids: numbered in file order, with one id count for all parts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recbole_rgcf.data.aggregation import aggregate_events
from recbole_rgcf.data.interactions import Interactions, Split


def list_ids_in_row_order(ids: list[str], indices: np.ndarray) -> list[str]:
    """Return padding, then the `ids` that `indices` refer to, by first appearance."""
    return [ids[index] for index in (0, *pd.unique(indices))]


def find_id_indices(ids: list[str], numbered_ids: list[str]) -> np.ndarray:
    """Return the index in `numbered_ids` of each of `ids`. Both lists start with padding."""
    # Padding is left out of the look-up, since a real id may have the same text.
    indices = pd.Index(numbered_ids[1:], dtype=object).get_indexer(ids[1:])
    return np.concatenate([[0], indices + 1])


def reindex_split(
    split: Split,
    user_indices: np.ndarray,
    item_indices: np.ndarray,
    user_count: int,
    item_count: int,
) -> Split:
    """Return `split` under another numbering.

    Args:
        split: Its parts may have different id counts.
        user_indices: The new index of each of its users.
        item_indices: The new index of each of its items.
        user_count: The number of user indices of every new part.
        item_count: The number of item indices of every new part.
    """

    def reindex_part(part: Interactions) -> Interactions:
        rows = part if part.events is None else part.events
        rows = replace(
            rows,
            users=user_indices[rows.users],
            items=item_indices[rows.items],
            user_count=user_count,
            item_count=item_count,
        )
        return rows if isinstance(rows, Interactions) else aggregate_events(rows, is_temporal=True)

    return split.map_parts(reindex_part)
