"""Infer the type of a feature table's column: category, tags, number, date or text."""

import re
import warnings

import numpy as np
lazy import pandas as pd
lazy from pandas.tseries.api import guess_datetime_format

from recbole_rgcf.config import FeatureType
from recbole_rgcf.data.feature_encoding import ColumnEncoder

_SAMPLE_SIZE = 5000
_MIN_PARSED_SHARE = 0.95
_MIN_SEPARATED_SHARE = 0.05  # of the cells, for a character to separate tags
_MAX_TAG_WORD_COUNT = 3
_MAX_REPEATED_SHARE = 0.5  # distinct values over all values, for categories and tags
_RECBOLE_TYPES: dict[str, FeatureType] = {
    "token": "category",
    "token_seq": "tags",
    "float": "number",
    "float_seq": "drop",
}
_CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|code|zip|zipcode|postcode))$|[a-z](Id|ID|Code)$")
_QUANTITY_NAME = re.compile(r"(?i)(^|[\W_])(age|year)$")


def split_column_name(header: str) -> tuple[str, FeatureType | None]:
    """Return the name without a RecBole type suffix, and the type that the suffix stands for."""
    name, _, suffix = header.rpartition(":")
    return (name, _RECBOLE_TYPES[suffix]) if name and suffix in _RECBOLE_TYPES else (header, None)


def create_column_encoder(
    header: str, cells: pd.Series, column_type: FeatureType | None = None
) -> ColumnEncoder:
    """Return the encoder of one column, before it is fitted.

    Args:
        header: The column's name, with any RecBole type suffix.
        cells: Its text, with "" for a missing cell.
        column_type: The user's choice; None infers it.
    """
    name, declared_type = split_column_name(header)
    present = cells[cells != ""]
    sample = present.sample(min(len(present), _SAMPLE_SIZE), random_state=0)
    if declared_type == "category" and _QUANTITY_NAME.search(name):
        declared_type = None  # RecBole's own files declare ages and years as tokens
    column_type = column_type or declared_type or _infer_type(name, sample)
    cell_format = ""
    if column_type == "date":
        cell_format = _find_date_format(sample) or "ISO8601"
    elif column_type == "tags" and declared_type != "tags":
        cell_format = _find_separator(sample)
    return ColumnEncoder(name, column_type, cell_format)


def _parses_sample(encoder: ColumnEncoder, sample: pd.Series) -> bool:
    return bool(np.isfinite(encoder.parse_values(sample)).mean() >= _MIN_PARSED_SHARE)


def _find_date_format(sample: pd.Series) -> str | None:
    with warnings.catch_warnings(action="ignore"):  # pandas warns if `dayfirst` does not apply
        formats = [
            guess_datetime_format(cell, dayfirst)
            for dayfirst in (False, True)
            for cell in sample[:10]
        ]
    for date_format in dict.fromkeys(filter(None, formats)):
        if _parses_sample(ColumnEncoder("", "date", date_format), sample):
            return str(date_format)
    return None


def _find_separator(sample: pd.Series) -> str:
    """Return "" if no character separates the values of enough cells."""
    for separator in "|;,>":
        if sample.str.contains(separator, regex=False).mean() >= _MIN_SEPARATED_SHARE:
            return separator
    return "," if sample.str.startswith("[").all() else ""


def _infer_type(name: str, sample: pd.Series) -> FeatureType:
    if sample.empty:
        return "category"
    is_code = _CODE_NAME.search(name)
    if _parses_sample(ColumnEncoder(name, "number"), sample):
        return "category" if is_code else "number"
    if _find_date_format(sample):
        return "date"
    if separator := _find_separator(sample):
        tags = sample.str.split(separator, regex=False).explode().str.strip(" []'\"")
        is_short = tags.str.split().str.len().mean() <= _MAX_TAG_WORD_COUNT
        is_repeated = tags.nunique() <= _MAX_REPEATED_SHARE * len(tags)
        if sample.str.startswith("[").all() or (is_short and (is_repeated or separator == "|")):
            return "tags"
    has_words = sample.str.contains(r"\s|[一-鿿]").mean() > 0.5
    is_repeated = sample.nunique() <= _MAX_REPEATED_SHARE * len(sample)
    return "text" if has_words and not is_repeated else "category"
