"""The times of a history's items, on the scale of the events that a model was trained on."""

import json
from collections.abc import Iterable

import numpy as np
import pandas as pd

from recbole_rgcf.data.readers.columnar import convert_series
from recbole_rgcf.data.readers.table import Column, RowLocations
from recbole_rgcf.data.readers.times import parse_times
from recbole_rgcf.errors import DataError
from recbole_rgcf.serving.training_data import TrainingData


def parse_history_times(times: Iterable[object], data: TrainingData) -> np.ndarray:
    """Return `times` as float64, read like the time column that `data` came from.

    Raises:
        DataError: A time is missing or invalid, or is not of the kind that `data` has.
    """
    cells = convert_series(pd.Series([times] if isinstance(times, str) else list(times)))
    if not len(cells):
        return np.empty(0)
    locations = RowLocations.from_numbers("The history, item", np.arange(len(cells)) + 1)
    column = Column("time", cells, locations)
    parsed = parse_times(column, time_format=json.loads(data.settings_json).get("time_format"))
    column.validate_cells(np.isnan(parsed.values), "is missing.")
    if parsed.has_instants != data.has_instants:
        expected = "dates or epoch times" if data.has_instants else "positions"
        raise DataError(f"The model's times are {expected}, and the history's times are not.")
    return parsed.values
