"""From the user's ids to a model's indices."""

from collections.abc import Iterable, Sequence

import numpy as np

from recbole_rgcf.data.readers.ids import normalize_ids

type Ids = Iterable[object] | str | int
"""One id or several, as text or numbers."""


def convert_ids_to_text(ids: Ids) -> list[str]:
    """Return `ids` as the list of strings that a table with them would give."""
    return normalize_ids(ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids])


class IdIndex:
    """The inverse of a list of ids, whose entry 0 is padding."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._indices = dict(zip(ids[1:], range(1, len(ids)), strict=True))

    def get_indices(self, ids: Ids) -> np.ndarray:
        """Return the int64 index of each id, and 0 for an unknown one."""
        return np.array([self._indices.get(key, 0) for key in convert_ids_to_text(ids)], np.int64)
