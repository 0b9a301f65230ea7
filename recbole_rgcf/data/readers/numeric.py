"""Parse a column of numbers, with a decimal point or a decimal comma."""

import logging

lazy import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from recbole_rgcf.data.readers.table import (
    Cells,
    Column,
    convert_to_text,
    find_missing_cells,
    is_text,
)

log = logging.getLogger(__name__)

_SAMPLE_SIZE = 10_000
_NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_AMBIGUOUS_PATTERN = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_COMMA_GROUPED_PATTERN = r"^[+-]?[1-9]\d{0,2}((,\d{3}){2,}|(,\d{3})+\.\d+)$"
_POINT_GROUPED_PATTERN = r"^[+-]?[1-9]\d{0,2}((\.\d{3}){2,}|(\.\d{3})+,\d+)$"
_SPACED_GROUP_PATTERN = r"[ '’](\d{3})\b"
_DECIMAL_COMMA_PATTERN = r"^[+-]?\d*,\d+$"


def parse_numbers(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Convert `cells` to numbers.

    Returns:
        The float64 values, with NaN for missing and invalid cells; and a mask of the invalid
        ones. Infinity is invalid, and so is `1,234` unless other cells show what a comma means.
    """
    try:
        if pa.types.is_temporal(cells.type) or not cells.num_chunks:
            cells = convert_to_text(cells)
        values = np.asarray(cells.cast(pa.float64(), safe=False))
        is_invalid = np.isinf(values)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        encoded = convert_to_text(cells).dictionary_encode().combine_chunks()
        text, codes = pc.utf8_trim_whitespace(encoded.dictionary), encoded.indices.to_numpy()
        values = _parse_localized_numbers(text)
        is_invalid = (~np.isfinite(values) & ~find_missing_cells(text))[codes]
        values = values[codes]
    return np.where(is_invalid, np.nan, values), is_invalid


def parse_valid_numbers(column: Column, max_magnitude: float = float("inf")) -> np.ndarray:
    """Return `column` as float64, with NaN for missing cells.

    Raises:
        DataError: A cell is not a number, or its magnitude exceeds `max_magnitude`.
    """
    values, is_invalid = parse_numbers(column.cells)
    if is_invalid.any() and is_text(column.cells):
        is_ambiguous = is_invalid & _match_pattern(column.cells.fill_null(""), _AMBIGUOUS_PATTERN)
        column.validate_cells(
            is_ambiguous, "is ambiguous. Write decimals with a point, and no thousands separator."
        )
    column.validate_cells(is_invalid, "is not a number.")
    column.validate_cells(np.abs(values) > max_magnitude, f"is larger than {max_magnitude:g}.")
    return values


def warn_about_point_grouping(column: Column, values: np.ndarray) -> None:
    """Warn if `column`, parsed as `values`, looks like integers with `1.234` for 1234."""
    if not is_text(column.cells):
        return
    text = column.cells[:_SAMPLE_SIZE].fill_null("")
    is_grouped = _match_pattern(text, r"^[+-]?[1-9]\d{0,2}\.\d{3}$")
    is_integer = _match_pattern(text, r"^[+-]?\d{0,3}$")
    is_fraction = is_grouped & (values[: len(text)] % 1 > 0)
    if is_fraction.any() and is_integer.any() and (is_grouped | is_integer).all():
        log.warning(
            "%s is read as a decimal. If the point separates thousands, remove it.",
            column.format_cell(int(is_fraction.argmax())),
        )


def _match_pattern(text: Cells, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern))


def _parse_localized_numbers(text: Cells) -> np.ndarray:
    text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
    if pc.any(pc.match_substring_regex(text, r"\d[^\d]\d{3}|,")).as_py():
        text = pc.replace_substring_regex(text, _SPACED_GROUP_PATTERN, r"\1")
        is_ambiguous = _match_pattern(text, _AMBIGUOUS_PATTERN)
        has_decimal_comma = (_match_pattern(text, _DECIMAL_COMMA_PATTERN) & ~is_ambiguous).any()
        is_comma_grouped = _match_pattern(text, _COMMA_GROUPED_PATTERN)
        is_point_grouped = _match_pattern(text, _POINT_GROUPED_PATTERN)
        if is_comma_grouped.any():
            text = pc.if_else(
                is_comma_grouped | is_ambiguous, pc.replace_substring(text, ",", ""), text
            )
        elif is_point_grouped.any() or has_decimal_comma:
            if is_point_grouped.any():
                text = pc.replace_substring_regex(text, r"\.(\d{3})", r"\1")
            text = pc.replace_substring(text, ",", ".")
    is_number = pc.match_substring_regex(text, _NUMBER_PATTERN)
    return np.asarray(pc.if_else(is_number, text, None).cast(pa.float64()))
