"""Ranked lists of item indices, and their conversion to tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

type TextArray = pd.api.extensions.ExtensionArray

FEATURES_SOURCE = "features"
_TEXT_TYPE = pd.api.types.pandas_dtype("str")


def create_text_array(values: Sequence[str]) -> TextArray:
    """Return a table's column of `values`."""
    return pd.array(values, dtype=_TEXT_TYPE)


@dataclass(frozen=True, eq=False)
class RankedLists:
    """The answers to a batch of queries.

    Attributes:
        items: (queries, count) item indices, best first.
        scores: (queries, count); -inf where too few items are allowed.
        sources: What each list is based on: "model", "history", "features" or "popular".
        is_new_item: (items,), true for those whose source is "features" in every list.
    """

    items: np.ndarray
    scores: np.ndarray
    sources: list[str]
    is_new_item: np.ndarray | None = None

    @property
    def is_listed(self) -> np.ndarray:
        """(queries, count), true for the entries that hold an allowed item."""
        return self.scores > -np.inf

    def get_list(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the allowed items of query `row`, and their scores."""
        is_listed = self.scores[row] > -np.inf
        return self.items[row, is_listed], self.scores[row, is_listed]

    def list_sources(self, row: int) -> list[str]:
        """Return the source of each item of `get_list`."""
        items = self.get_list(row)[0]
        if self.is_new_item is None:
            return [self.sources[row]] * len(items)
        return [FEATURES_SOURCE if each else self.sources[row] for each in self.is_new_item[items]]

    def to_frame(
        self, item_ids: TextArray, query_ids: Sequence[str] | None, names: Sequence[str]
    ) -> pd.DataFrame:
        """Return a row for each listed item.

        Args:
            item_ids: The id of each item index.
            query_ids: The id of each query; None leaves out that column.
            names: The names of the columns, which are the query's id, the item's id, the rank, the
                score and, if there is a name left, the source.
        """
        rows, ranks = np.nonzero(self.is_listed)
        columns = [] if query_ids is None else [create_text_array(query_ids).take(rows)]
        columns += [item_ids.take(self.items[rows, ranks]), ranks + 1, self.scores[rows, ranks]]
        if len(names) > len(columns):
            if self.is_new_item is not None:
                rows = np.where(self.is_new_item[self.items[rows, ranks]], len(self.sources), rows)
            columns.append(create_text_array([*self.sources, FEATURES_SOURCE]).take(rows))
        return pd.DataFrame(dict(zip(names, columns, strict=True)), copy=False)
