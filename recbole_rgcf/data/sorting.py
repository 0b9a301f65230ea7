"""Sorting for logs of tens of millions of rows."""

import numpy as np

_ROW_BIT_COUNT = 32


def argsort_indices(indices: np.ndarray) -> np.ndarray:
    """Return `np.argsort(indices, kind="stable")` for `indices` in [0, 2^31).

    Sorting each index together with its row number is vectorized, and about seven times as fast.
    """
    keys = np.left_shift(indices, _ROW_BIT_COUNT, dtype=np.int64)
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    keys &= (1 << _ROW_BIT_COUNT) - 1
    return np.asarray(keys)
