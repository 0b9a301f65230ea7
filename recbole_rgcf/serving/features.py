"""What a saved model keeps of its feature tables, so that it can encode and score new ids."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from torch import Tensor
lazy import scipy.sparse as sp

from recbole_rgcf.config import InputSettings
from recbole_rgcf.data.feature_encoding import ColumnEncoder
from recbole_rgcf.ensemble.new_item_scorer import NewItemModel
from recbole_rgcf.ensemble.new_users import NewUserModel
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.serving.ids import IdIndex
from recbole_rgcf.storage.wire import register_wire_type
lazy from recbole_rgcf.data.feature_table import (
    FeatureTable,
    encode_feature_rows,
    list_titles,
    read_feature_rows,
)
lazy from recbole_rgcf.data.readers.reading import Source
lazy from recbole_rgcf.data.readers.roles import Role

log = logging.getLogger(__name__)

register_wire_type(
    "ColumnEncoder",
    name="name",
    type="type",
    cell_format="cell_format",
    vocabulary="vocabulary",
    knots="knots",
    weights="weights",
)(ColumnEncoder)


@register_wire_type(
    "FeatureTable",
    ids="ids",
    matrix="matrix",
    encoders="encoders",
    titles="titles",
    removed_ids="removed_ids",
)
@dataclass(frozen=True, eq=False)
class StoredTable:
    """A `FeatureTable` as files hold it. Row 0 is padding, and empty."""

    ids: tuple[str, ...]
    matrix: SparseMatrix
    encoders: tuple[ColumnEncoder, ...]
    titles: tuple[str, ...]
    removed_ids: tuple[str, ...] = ()

    @classmethod
    def from_table(cls, table: FeatureTable) -> Self:
        return cls(
            tuple(table.ids),
            SparseMatrix.from_scipy(table.matrix),
            table.encoders,
            table.titles,
            table.removed_ids,
        )

    def merge_rows(self, rows: pd.DataFrame) -> Self:
        """Encode `rows`, from `read_feature_rows`. They replace the stored rows with their ids."""
        encoded = encode_feature_rows(rows, self.encoders)
        if empty_count := int((encoded.getnnz(1) == 0).sum()):
            log.warning("%d feature rows are ignored: they have no known token.", empty_count)
        matrix = sp.vstack([self.matrix.to_scipy(), encoded], "csr")
        row_indices = {key: n for n, key in enumerate([*self.ids[1:], *rows.index], 1)}
        order = [0, *row_indices.values()]
        stored_titles = dict(zip(self.ids, self.titles, strict=False))
        new_titles = list_titles(rows) or [stored_titles.get(key, "") for key in rows.index]
        titles = [*self.titles, *new_titles]
        return replace(
            self,
            ids=(self.ids[0], *row_indices),
            matrix=SparseMatrix.from_scipy(matrix[order]),
            titles=tuple(titles[n] for n in order) if self.titles else (),
        )

    def align_rows(self, ids: list[str], read_ids: Iterable[str] = ()) -> FeatureTable:
        """Return the table of `ids`, which start with padding, and then of the other stored ids.

        Those of them in `removed_ids` or `read_ids` are left out, since a filter removed all their
        events.
        """
        removed_ids = tuple(sorted({*self.removed_ids, *read_ids} - set(ids)))
        index = IdIndex(self.ids)
        rows = np.concatenate([[0], index.get_indices(ids[1:])])
        is_other = self.matrix.degrees.numpy() > 0
        is_other[rows] = is_other[index.get_indices(removed_ids)] = False
        other_rows = np.flatnonzero(is_other)
        order = np.concatenate([rows, other_rows])
        titles = tuple(self.titles[n] for n in order) if self.titles else ()
        ids = ids + [self.ids[n] for n in other_rows]
        return FeatureTable(
            ids, self.matrix.to_scipy()[order], self.encoders, {}, titles, removed_ids
        )


@register_wire_type(
    "ModelFeatures",
    tables="tables",
    trained_item_count="trained_item_count",
    is_new_item="is_new_item",
    is_new_user="is_new_user",
    new_item_model="new_item_model",
    new_user_model="new_user_model",
    new_user_scorer="new_user_scorer",
)
@dataclass(frozen=True, eq=False)
class ModelFeatures:
    """
    Attributes:
        tables: Under the keys "user" and "item".
        trained_item_count: The item indices that training had; the new items of ranking follow.
        is_new_item: (items,), true for those that are scored by their features alone.
        is_new_user: The same for the users, filtered ones included.
        new_item_model: For ranking with an item table.
        new_user_model: For ranking with a user table, if it beat popularity on validation.
        new_user_scorer: That model's scorer.
    """

    tables: dict[str, StoredTable]
    trained_item_count: int
    is_new_item: Tensor
    is_new_user: Tensor
    new_item_model: NewItemModel | None
    new_user_model: NewUserModel | None
    new_user_scorer: Scorer | None


def merge_feature_tables(
    tables: Mapping[str, StoredTable], sources: Mapping[str, Source | None], settings: InputSettings
) -> dict[str, StoredTable]:
    """Return `tables` with the rows of `sources`; both have the keys "user" and "item".

    Raises:
        DataError: A source cannot be read, or lacks a column.
        SettingsError: There is a source, and the model has no such table.
    """
    merged = dict(tables)
    for side, source in sources.items():
        if source is None:
            continue
        if side not in tables:
            raise SettingsError(
                f"The model was trained without {side}_features, so update cannot use them. Run "
                f"the search again with --{side}_features."
            )
        rows = read_feature_rows(source, Role(f"{side}_id"), settings)[0]
        merged[side] = tables[side].merge_rows(rows)
    return merged
