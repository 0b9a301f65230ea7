"""The memory and cores that this process may use."""

from functools import cache

import torch
lazy import duckdb

from recbole_rgcf.data.interactions import Interactions

_USABLE_MEMORY_SHARE = 0.45  # the leaderboard's models and the refit need room beside a trial
_MIN_TRIAL_MEGABYTES = 3000  # if that much is usable, however large the data is
_BYTES_PER_PAIR = 100  # of the training part, for all parts of a split and their caches
_BYTES_PER_EVENT = 110
_DUCKDB_MEMORY_SHARE = 0.8  # its default memory_limit, relative to the available memory


@cache
def _read_limits() -> tuple[float, int]:
    """Return the available bytes and cores. DuckDB's defaults follow the cgroup's limits."""
    with duckdb.connect() as connection:
        [(memory_limit, core_count)] = connection.execute(
            "SELECT parse_formatted_bytes(current_setting('memory_limit')),"
            " current_setting('threads')"
        ).fetchall()
    return memory_limit / _DUCKDB_MEMORY_SHARE, core_count


def get_default_thread_count() -> int:
    """Return torch's thread count, lowered to the container's CPU quota."""
    return min(torch.get_num_threads(), _read_limits()[1])


def get_usable_megabytes(device: str) -> float:
    """Return the memory for one trial. It ignores the current load, so that runs are repeatable."""
    if device == "cpu":
        return _USABLE_MEMORY_SHARE * _read_limits()[0] / 1e6
    return _USABLE_MEMORY_SHARE * int(torch.cuda.get_device_properties(device).total_memory) / 1e6


def subtract_data_megabytes(usable_megabytes: float, training: Interactions) -> float:
    """Return the memory for one trial beside the split whose training part is `training`."""
    data_bytes = _BYTES_PER_PAIR * len(training) + _BYTES_PER_EVENT * len(training.events or ())
    return max(usable_megabytes - data_bytes / 1e6, min(usable_megabytes, _MIN_TRIAL_MEGABYTES))
