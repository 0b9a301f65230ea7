"""Dictionary-encode a column of ids or event types."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

lazy import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from recbole_rgcf.data.readers.roles import Role
from recbole_rgcf.data.readers.table import (
    Cells,
    Table,
    concatenate_cells,
    convert_to_text,
    is_text,
)

log = logging.getLogger(__name__)

_FLOAT_ID_PATTERN = r"^(-?\d+(\.0+)?|(?i:nan|null|na)|)$"
_SUSPICIOUS_ID_PATTERNS = {
    r"^((?i:null|none|nan|n/a|#n/a|<na>|undefined)|NA|\\N)$": (
        "looks like a missing value. Each spelling is kept as one id; empty the cells to leave "
        "the rows out"
    ),
    r"^\d([.,]\d+)?[Ee]\+\d+$": (
        "is in scientific notation. A spreadsheet may have rounded different ids to one; export "
        "the column as text"
    ),
    r"""^(\{["'].*\}|\[.*,.*\])$""": (
        "is a list or an object. It is read as one id; give each id a row of its own"
    ),
}


@dataclass(frozen=True, eq=False)
class Tokens:
    """A column of text as indices into its distinct values.

    Attributes:
        codes: Each row's index into `values`.
        values: Distinct strings; "" stands for a missing cell.
    """

    codes: np.ndarray
    values: list[str]

    def find_rows(self, values: Sequence[str]) -> np.ndarray:
        """Return a mask of the rows that hold one of `values`."""
        accepted = set(values)
        is_accepted = np.fromiter(map(accepted.__contains__, self.values), bool, len(self.values))
        return np.asarray(is_accepted[self.codes])

    def to_list(self) -> list[str]:
        """Return each row's string."""
        return [self.values[code] for code in self.codes.tolist()]


def encode_tokens(tables: Sequence[Table], keys: Sequence[Role | int]) -> Tokens:
    """Encode one column of several tables with a shared dictionary.

    Args:
        tables: The tables, whose rows are concatenated.
        keys: For each table, the column's role or index. Suspicious values of `Role.USER` and
            `Role.ITEM` are logged.
    """
    code_parts = []
    dictionaries: list[Cells] = []
    for table, key in zip(tables, keys, strict=True):
        column = table.get_column(key)
        cells = column.cells
        if not (is_text(cells) or pa.types.is_primitive(cells.type)) or cells.null_count:
            cells = convert_to_text(cells)
        encoded = cells.dictionary_encode().combine_chunks()
        codes = encoded.indices.to_numpy()
        text = convert_to_text(pa.chunked_array([encoded.dictionary]))
        # pandas writes 101.0 for 101 if the column has a gap.
        if table.is_text and pc.all(pc.match_substring_regex(text, _FLOAT_ID_PATTERN)).as_py():
            text = pc.replace_substring_regex(text, r"\.0+$", "")
        if key in (Role.USER, Role.ITEM):
            for pattern, problem in _SUSPICIOUS_ID_PATTERNS.items():
                is_match = np.asarray(pc.match_substring_regex(text, pattern))
                if is_match.any():
                    log.warning(
                        "%s: in %d rows, %s has a value such as '%s', which %s.",
                        *(table.name, is_match[codes].sum(), column.name),
                        *(text[int(is_match.argmax())], problem),
                    )
        code_parts.append(codes + sum(map(len, dictionaries)))
        dictionaries.append(text)
    merged = concatenate_cells(dictionaries).dictionary_encode().combine_chunks()
    codes = merged.indices.to_numpy()[np.concatenate(code_parts)]
    return Tokens(codes, merged.dictionary.to_pylist())
