"""Ids as text, the same whether they come from a table or from Python."""

from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral, Real

lazy import pandas as pd


def normalize_ids(values: Iterable[object]) -> list[str]:
    """Convert ids to text.

    Args:
        values: Ids of any type, in a list, an array or a series.

    Returns:
        One string for each value. Strings are unchanged, and a missing value is "". A whole float
        or decimal has no ".0", since one gap makes pandas store integers as floats. Bytes are
        decoded if they are printable UTF-8, and are hexadecimal otherwise.
    """
    return [value if type(value) is str else _format_id(value) for value in values]


def _format_id(value: object) -> str:
    if isinstance(value, str | Integral):
        return str(value)
    if isinstance(value, bytes):
        text = value.decode(errors="surrogateescape")
        return text if text.isprintable() else value.hex()
    if isinstance(value, Real | Decimal):
        if value != value:
            return ""
        return str(int(value)) if float(value).is_integer() and int(value) == value else str(value)  # type: ignore[arg-type]
    return "" if value is None or value is pd.NA or value is pd.NaT else str(value)
