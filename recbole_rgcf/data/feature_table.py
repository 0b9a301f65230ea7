"""The features of users or of items: read, encoded, and aligned with the indices of the events."""

import hashlib
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy import pandas as pd
lazy import scipy.sparse as sp

from recbole_rgcf.config import FeatureType, InputSettings
from recbole_rgcf.data.feature_encoding import ColumnEncoder, join_columns, normalize_rows
from recbole_rgcf.data.feature_types import create_column_encoder, split_column_name
from recbole_rgcf.data.readers.reading import Source, read_features
from recbole_rgcf.data.readers.roles import Role
from recbole_rgcf.data.readers.table import MISSING_VALUES
from recbole_rgcf.errors import DataError

log = logging.getLogger(__name__)

_TITLE_NAME = re.compile(r"(?i)(.*title|(item|product|movie)?[\W_]?name)")


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """
    Attributes:
        ids: Padding, the ids of the events, and then the ids that have only features.
        matrix: (ids, tokens); each row has unit length, or is empty.
        encoders: Of the columns that are used, in the order of the tokens.
        counts: The numbers of the table's rows, and of the ids that did not match, by cause.
        titles: The text of the title column for each id; empty if the table has none.
        removed_ids: Ids whose events were all removed by a filter. They never count as new.
    """

    ids: list[str]
    matrix: sp.csr_matrix
    encoders: tuple[ColumnEncoder, ...]
    counts: dict[str, int]
    titles: tuple[str, ...] = ()
    removed_ids: tuple[str, ...] = ()

    @cached_property
    def has_features(self) -> np.ndarray:
        """(ids,), whether each row of `matrix` has an entry."""
        return np.asarray(np.diff(self.matrix.indptr) > 0)

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for array in (self.matrix.indptr, self.matrix.indices, self.matrix.data):
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    @property
    def column_ranges(self) -> dict[str, tuple[int, int]]:
        """The first token of each column, and the one after its last."""
        offsets = np.cumsum([0, *(len(encoder.weights) for encoder in self.encoders)]).tolist()
        return {each.name: (offsets[n], offsets[n + 1]) for n, each in enumerate(self.encoders)}

    def list_column_blocks(self, id_count: int) -> list[sp.csr_matrix]:
        """Return each column's part of the first `id_count` rows, as a regression's inputs.

        Tokens have rows of unit length. Numbers get fewer quantiles, so their effect is smooth.
        """
        blocks = (self.matrix[:id_count, start:end] for start, end in self.column_ranges.values())
        return [
            encoder.coarsen_block(block) if encoder.is_numeric else normalize_rows(block)
            for encoder, block in zip(self.encoders, blocks, strict=True)
        ]

    def to_record(self) -> dict[str, object]:
        """Return `counts`, and the type of each used column, with values that JSON can store."""
        return {"columns": {each.name: each.type for each in self.encoders}, **self.counts}


def read_feature_rows(
    source: Source, role: Role, settings: InputSettings
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Read a feature table. Of the rows with one id, the last is kept.

    Args:
        source: The table.
        role: `Role.USER` or `Role.ITEM`.
        settings: Gives the id column's name and the encoding. The other settings describe the
            file of interactions, and do not apply.

    Returns:
        Text cells indexed by id, with "" for a missing one; and the counts of rows.
    """
    own_settings = InputSettings.model_construct(
        user_field=settings.user_field, item_field=settings.item_field, encoding=settings.encoding
    )
    frame = read_features(source, role, own_settings)
    ids = frame.iloc[:, 0]
    has_id = ids != ""
    is_repeated = ids.duplicated(keep="last") & has_id
    rows = frame.iloc[:, 1:].set_axis(pd.Index(ids))[(has_id & ~is_repeated).to_numpy()]
    rows = rows.loc[:, ~rows.columns.map(lambda name: split_column_name(name)[0]).duplicated()]
    for name in rows:
        cells = rows[name].str.strip()
        rows[name] = cells.mask(cells.isin([*MISSING_VALUES, "[]"]), "")
    counts = {"rows": len(frame), "rows without an id": int((~has_id).sum())}
    return rows, counts | {"repeated ids": int(is_repeated.sum())}


def list_titles(rows: pd.DataFrame) -> list[str]:
    """Return the cells of the first column that is named like a title; none if there is none."""
    headers = [header for header in rows if _TITLE_NAME.fullmatch(split_column_name(header)[0])]
    return list(rows[headers[0]].tolist()) if headers else []


def encode_feature_rows(rows: pd.DataFrame, encoders: Sequence[ColumnEncoder]) -> sp.csr_matrix:
    """Encode `rows`, from `read_feature_rows`, as the table that `encoders` were fitted to.

    Raises:
        DataError: `rows` lack a column.
    """
    headers = {split_column_name(header)[0]: header for header in rows}
    if absent := [encoder.name for encoder in encoders if encoder.name not in headers]:
        raise DataError(f"The feature table lacks the model's columns {', '.join(absent)}.")
    if rows.empty:
        raise DataError("The feature table has no row with an id.")
    return join_columns([encoder.encode_cells(rows[headers[encoder.name]]) for encoder in encoders])


def build_feature_table(
    rows: pd.DataFrame,
    counts: Mapping[str, int],
    ids: list[str],
    column_types: Mapping[str, FeatureType],
    label: str,
) -> FeatureTable:
    """Encode `rows`, and log the type of each column and the ids that do not match.

    Args:
        rows: From `read_feature_rows`.
        counts: From `read_feature_rows`.
        ids: Those of the events, starting with padding.
        column_types: The user's types, by column name.
        label: The table's name in messages.

    Raises:
        DataError: No column is usable, or no id of the events has a row.
    """
    row_indices = rows.index.get_indexer(pd.Index(ids[1:], dtype="str"))
    if (row_indices < 0).all():
        example = f"starts with '{rows.index[0]}'" if len(rows) else "has no row"
        raise DataError(f"{label} has no id of the events, such as '{ids[1]}'; it {example}.")
    encoders, blocks, descriptions = [], [], []
    for header, cells in rows.items():
        column_type = column_types.get(split_column_name(header)[0])
        encoder = create_column_encoder(header, cells, column_type)
        if encoder.type == "drop":
            descriptions.append(f"{encoder.name} (dropped)")
        elif fitted := encoder.fit_cells(cells):
            encoders.append(fitted[0])
            blocks.append(fitted[1])
            is_missing = fitted[1].getnnz(1) == 0 if encoder.is_numeric else cells == ""
            missing = f", {is_missing.sum():,} missing" if is_missing.any() else ""
            descriptions.append(f"{encoder.name} ({encoder.type}{missing})")
        else:
            descriptions.append(f"{encoder.name} ({encoder.type}, unused: it groups no rows)")
    columns = ", ".join(descriptions) or "only an id"
    if not encoders:
        raise DataError(f"{label} has no usable column. It has {columns}. See --feature_types.")

    matrix = join_columns(blocks)
    is_unmatched = np.ones(len(rows), bool)
    is_unmatched[row_indices[row_indices >= 0]] = False
    new_rows = np.flatnonzero(is_unmatched & (matrix.getnnz(1) > 0))
    matrix.resize(len(rows) + 1, matrix.shape[1])  # index -1 is an empty row
    counts = {
        **counts,
        "ids without events": int(is_unmatched.sum()),
        "ids of events without a row": int((row_indices < 0).sum()),
    }
    log.info("%s: %s", label, columns)
    log.info("%s: %s", label, ", ".join(f"{name}: {n:,}" for name, n in counts.items() if n))
    order = np.concatenate([[-1], row_indices, new_rows])
    titles = list_titles(rows) if rows.index.name == Role.ITEM else []
    return FeatureTable(
        ids + rows.index[new_rows].tolist(),
        matrix[order],
        tuple(encoders),
        counts,
        tuple(np.array([*titles, ""], object)[order]) if titles else (),
    )
