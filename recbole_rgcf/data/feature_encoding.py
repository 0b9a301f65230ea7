"""Encode the columns of a feature table as one sparse matrix, with an encoder of plain values.

Categories, tags and words are TF-IDF tokens. A number or date is split between its two nearest
quantiles, so that close values are similar whatever their unit or skew.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy import scipy.sparse as sp
lazy from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
lazy from sklearn.preprocessing import SplineTransformer

from recbole_rgcf.config import FeatureType
from recbole_rgcf.data.readers.numeric import parse_numbers

_MIN_TOKEN_ROW_COUNT = 2  # a token of one row relates it to no other
_MAX_TOKEN_COUNT = 100_000
_KNOT_COUNT = 24
_COARSE_KNOT_COUNT = 6
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+")
"""Chinese and Japanese have no spaces, so each of their characters is a word."""


@dataclass(frozen=True)
class ColumnEncoder:
    """
    Attributes:
        name: The column's name, without a RecBole type suffix.
        type: How its cells are parsed.
        cell_format: The separator of tags, "" for whitespace; or the strftime pattern of dates.
        vocabulary: The token of each output column, for categories, tags and text.
        knots: The value of each output column, for numbers and for dates in epoch seconds.
        weights: The inverse document frequency of each output column.
    """

    name: str
    type: FeatureType
    cell_format: str = ""
    vocabulary: tuple[str, ...] = ()
    knots: tuple[float, ...] = ()
    weights: tuple[float, ...] = ()

    @property
    def is_numeric(self) -> bool:
        return self.type in ("number", "date")

    def parse_values(self, cells: pd.Series) -> np.ndarray:
        """Return the `cells` of a numeric column as float64, with NaN where one is invalid."""
        if self.type == "number":
            return parse_numbers(pa.chunked_array([pa.array(cells.tolist(), pa.string())]))[0]
        times = pd.to_datetime(cells, format=self.cell_format, errors="coerce", utc=True)
        return np.asarray((times - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds(), float)

    def _create_tokenizer(self) -> Callable[[str], list[str]]:
        if self.type == "text":
            return lambda cell: _WORD.findall(cell.lower())
        if self.type == "category":
            return lambda cell: [cell.lower()] if cell else []
        separator = self.cell_format or None
        return lambda cell: [
            tag for part in cell.lower().split(separator) if (tag := part.strip(" []'\""))
        ]

    def _interpolate_values(self, values: np.ndarray) -> sp.csr_matrix:
        knots = np.array(self.knots)[:, None]
        transformer = SplineTransformer(degree=1, knots=knots, sparse_output=True).fit(knots)
        is_present = ~np.isnan(values)
        clipped = np.nan_to_num(values).clip(knots[0], knots[-1])[:, None]
        shares = sp.csr_matrix(sp.diags(is_present * 1.0) @ transformer.transform(clipped))
        shares.eliminate_zeros()
        return normalize_rows(shares).astype(np.float32)

    def _apply_weights(self, counts: sp.csr_matrix) -> sp.csr_matrix:
        counts.data *= np.array(self.weights, np.float32)[counts.indices]
        return counts

    def coarsen_block(self, block: sp.csr_matrix) -> sp.csr_matrix:
        """Return encoded numbers, with rows of any length, as shares of a few quantiles."""
        shares = block @ sp.diags(1 / np.array(self.weights))
        shares = sp.diags(1 / np.asarray(shares.sum(1)).ravel().clip(1e-12)) @ shares
        knot_count = min(len(self.knots), _COARSE_KNOT_COUNT)
        positions = np.linspace(0, knot_count - 1, len(self.knots))[:, None]
        interpolation = (1 - np.abs(positions - np.arange(knot_count))).clip(0)
        return sp.csr_matrix(shares @ sp.csr_matrix(interpolation), dtype=np.float32)

    def fit_cells(self, cells: pd.Series) -> tuple[Self, sp.csr_matrix] | None:
        """Return the fitted encoder and the encoded `cells`; None if they relate no two rows."""
        if self.is_numeric:
            values = self.parse_values(cells)
            present = values[~np.isnan(values)]
            if not len(present) or not np.ptp(present):
                return None
            shares = np.linspace(0, 1, _KNOT_COUNT)
            knots = np.unique(np.quantile(present, shares, method="nearest"))
            fitted = replace(self, knots=tuple(knots.tolist()))
            counts = fitted._interpolate_values(values)
        else:
            vectorizer = CountVectorizer(
                analyzer=self._create_tokenizer(),
                min_df=_MIN_TOKEN_ROW_COUNT,
                max_df=max(len(cells) - 1, 1),
                max_features=_MAX_TOKEN_COUNT,
                binary=True,
                dtype=np.float32,
            )
            try:
                counts = sp.csr_matrix(vectorizer.fit_transform(cells.tolist()))
            except ValueError:  # no token is in at least 2 rows and absent from another
                return None
            fitted = replace(self, vocabulary=tuple(vectorizer.get_feature_names_out().tolist()))
        fitted = replace(fitted, weights=tuple(TfidfTransformer().fit(counts).idf_.tolist()))
        return fitted, fitted._apply_weights(counts)

    def encode_cells(self, cells: pd.Series) -> sp.csr_matrix:
        """Return (rows, len(weights)). A missing cell and an unknown token add no entry."""
        if self.is_numeric:
            return self._apply_weights(self._interpolate_values(self.parse_values(cells)))
        vectorizer = CountVectorizer(
            analyzer=self._create_tokenizer(),
            vocabulary=self.vocabulary,
            binary=True,
            dtype=np.float32,
        )
        return self._apply_weights(sp.csr_matrix(vectorizer.transform(cells.tolist())))


def normalize_rows(matrix: sp.csr_matrix) -> sp.csr_matrix:
    """As scikit-learn's `normalize`, whose import would add a second to loading a model."""
    lengths = np.sqrt(np.asarray(matrix.power(2).sum(1)).ravel())
    return sp.csr_matrix(sp.diags(1 / lengths.clip(1e-12)) @ matrix)


def join_columns(blocks: Sequence[sp.csr_matrix]) -> sp.csr_matrix:
    """Return the encoded columns side by side, with each row scaled to unit length."""
    return normalize_rows(sp.hstack(blocks, "csr", np.float32))
