"""A synthetic event log of any size, in which tastes differ and popularity drifts.

Items lie on a line, on which neighbors are similar. A user has a few points of interest on it. An
event picks one of those and a radius, from a niche to the whole catalog, and then an item within
that radius by its current popularity. An item's popularity peaks at its release and then decays to
a floor. Users join and leave, and may repeat an item.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_PERIOD_COUNT = 104
_PERIOD_SECONDS = 7 * 86_400
_START_TIME = np.datetime64("2024-01-01T00:00:00")
_INTEREST_PROBABILITIES = (0.5, 0.25, 0.15, 0.1)
_MIN_RADIUS = 30  # in items
_POPULARITY_FLOOR = 0.1  # relative to the item's peak


@dataclass(frozen=True)
class LogSize:
    """The ids are those that can occur; a few get no event."""

    event_count: int
    user_count: int
    item_count: int


def _create_ids(prefix, count, rng):
    """The ids are shuffled, so that they say nothing about positions."""
    return pc.binary_join_element_wise(prefix, pa.array(rng.permutation(count)).cast("string"), "")


def iterate_log_periods(size, seed=0):
    """Yield a table of user_id, item_id and timestamp for each week, in the order of time."""
    rng = np.random.default_rng(seed)
    user_ids = _create_ids("user-", size.user_count, rng)
    item_ids = _create_ids("item-", size.item_count, rng)
    peaks = rng.lognormal(0, 1.8, size.item_count)
    release_periods = rng.uniform(-_PERIOD_COUNT, _PERIOD_COUNT - 1, size.item_count)
    half_lives = rng.lognormal(np.log(8), 1, size.item_count)
    activities = rng.lognormal(0, 1, size.user_count)
    active_centers = rng.uniform(0, _PERIOD_COUNT, size.user_count)
    active_radii = 2 + rng.exponential(_PERIOD_COUNT / 3, size.user_count)
    interests = rng.integers(size.item_count, size=(size.user_count, len(_INTEREST_PROBABILITIES)))

    for period, count in enumerate(
        np.diff(np.linspace(0, size.event_count, _PERIOD_COUNT + 1, dtype=int))
    ):
        user_weights = activities * (np.abs(period - active_centers) < active_radii)
        user_bounds = user_weights.cumsum()
        users = user_bounds.searchsorted(np.sort(rng.random(count)) * user_bounds[-1])
        ages = period - release_periods
        popularity = peaks * (ages >= 0) * (_POPULARITY_FLOOR + 0.5 ** (ages.clip(0) / half_lives))
        item_bounds = np.pad(popularity.cumsum(), (1, 0))
        interest_indices = rng.choice(interests.shape[1], count, p=_INTEREST_PROBABILITIES)
        centers = interests[users, interest_indices]
        radii = (_MIN_RADIUS * (size.item_count / _MIN_RADIUS) ** rng.random(count)).astype(int)
        low, high = (item_bounds.take(centers + sign * radii, mode="clip") for sign in (-1, 1))
        items = item_bounds[1:].searchsorted(rng.uniform(low, high))
        seconds = period * _PERIOD_SECONDS + np.sort(rng.integers(_PERIOD_SECONDS, size=count))
        order = rng.permutation(count)
        yield pa.table(
            {
                "user_id": user_ids.take(users[order]),
                "item_id": item_ids.take(items[order]),
                "timestamp": _START_TIME + seconds,
            }
        )


def write_log(size, path, seed=0):
    """Write the log of `size` to `path` as CSV, one week in memory at a time."""
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with open(path, "wb") as file:
        file.write(b"user_id,item_id,timestamp\n")
        for table in iterate_log_periods(size, seed):
            pyarrow.csv.write_csv(table, file, options)
