"""Divide a sparse matrix into blocks of rows whose temporaries stay in the processor's cache."""

from itertools import pairwise

import numpy as np


def split_row_ranges(offsets: np.ndarray, entry_count: int) -> list[slice]:
    """Return consecutive ranges that cover all rows, each with about `entry_count` entries.

    Args:
        offsets: (rows + 1,), the index of each row's first entry, as in CSR.
        entry_count: A range exceeds this only by its last row.
    """
    starts = np.flatnonzero(np.diff(offsets[:-1] // entry_count, prepend=-1)).tolist()
    return [slice(*bounds) for bounds in pairwise([*starts, len(offsets) - 1])]
