"""Reading and splitting generated files."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.generated import generate_event_log, generate_pairs
from benchmarks.harness import format_targets, load_split, measure_function, print_row
from benchmarks.versus_recbole import create_loaders, write_recbole_dataset

SMALL_ROW_COUNT = 1_000_000
LARGE_ROW_COUNT = 10_000_000
_MAX_SECONDS = 15
_MAX_MEGABYTES = 3000
_MAX_GROWTH_PER_ROW = 1.25  # linear growth, with a margin for sorting and cache misses


def _compare_with_recbole():
    with TemporaryDirectory() as data_path:
        settings = write_recbole_dataset(generate_pairs(SMALL_ROW_COUNT), data_path, "generated")
        recbole = measure_function(lambda: len(create_loaders("BPR", settings)), 1)
        direct = measure_function(lambda: len(load_split("generated", data_path).train), 1)
        plugin = measure_function(lambda: len(create_loaders("RGCF", settings)), 1)
    print_row(f"Read and split {SMALL_ROW_COUNT:,} rows", "generated", direct, recbole)
    print_row("The same from yaml, with RecBole's loaders", "generated", plugin, recbole)


def _write_event_log(row_count, path):
    generate_event_log(row_count).to_csv(path, index=False)


def _measure_csv_reading(row_count):
    with TemporaryDirectory() as data_path:
        path = Path(data_path, "events.csv")
        # A child writes the file, so that the measured process inherits no freed memory.
        measure_function(partial(_write_event_log, row_count, path), 1)
        return measure_function(lambda: len(load_split(str(path), data_path).train), 1)


def benchmark_reading():
    """A RecBole dataset, compared with RecBole; then a CSV with text ids and dates at two sizes."""
    _compare_with_recbole()
    small = _measure_csv_reading(SMALL_ROW_COUNT)
    print_row(f"CSV with text ids and dates, {SMALL_ROW_COUNT:,} rows", "generated", small)
    large = _measure_csv_reading(LARGE_ROW_COUNT)
    time_growth = large.seconds / small.seconds
    memory_growth = large.megabytes / small.megabytes
    max_growth = _MAX_GROWTH_PER_ROW * LARGE_ROW_COUNT / SMALL_ROW_COUNT
    targets = {
        f"at most {_MAX_SECONDS} s": large.seconds <= _MAX_SECONDS,
        f"at most {_MAX_MEGABYTES} MB": large.megabytes <= _MAX_MEGABYTES,
        f"growth at most {max_growth:g}x": max(time_growth, memory_growth) <= max_growth,
    }
    note = f"time {time_growth:.1f}x, memory {memory_growth:.1f}x; {format_targets(targets)}"
    print_row(f"The same, {LARGE_ROW_COUNT:,} rows", "generated", large, note=note)
