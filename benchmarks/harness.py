"""Take each measurement in its own process, so that no two share memory or caches."""

import json
import multiprocessing
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import torch

from recbole_rgcf.config import parse_settings
from recbole_rgcf.data.dataset import load_dataset

THREAD_COUNT = torch.get_num_threads()
torch.set_num_threads(1)  # a process with an OpenMP thread pool cannot fork
PROGRAM = [sys.executable, str(Path(__file__).parents[1] / "run_recbole_rgcf.py")]

_COLUMNS = ("Path", "Data", "Ours", "Reference", "Speed-up", "Peak MB, ours / reference", "Note")

# These are imported lazily, and a forked process would add that to its measurement.
_PRELOADED_MODULES = (
    "duckdb",
    "scipy.sparse.csgraph",
    "threadpoolctl",
    "recbole_rgcf.integrations.recbole.dataset",
    "recbole_rgcf.integrations.recbole.model",
    "recbole_rgcf.integrations.recbole.trainer",
)

# A child's ru_maxrss starts at its parent's peak, so a small process must be the command's parent.
_LAUNCHER_SCRIPT = r"""
import resource, subprocess, sys, time
start_time = time.perf_counter()
exit_code = subprocess.call(sys.argv[1:])
seconds = time.perf_counter() - start_time
print("\n", seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(exit_code)
"""

_pending_request = None


@dataclass(frozen=True)
class Measurement:
    """
    Attributes:
        seconds: Wall time.
        megabytes: Peak memory.
        result: What the measured function or command produced.
    """

    seconds: float
    megabytes: float
    result: object = None


def _measure_pending_request():
    create_function, repeat_count = _pending_request
    torch.set_num_threads(THREAD_COUNT)
    initial_bytes = psutil.Process().memory_info().rss
    durations = []
    with TemporaryDirectory() as directory, chdir(directory):
        function = create_function()
        for _ in range(repeat_count):
            start_time = time.perf_counter()
            result = function()
            durations.append(time.perf_counter() - start_time)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return Measurement(min(durations), (peak_bytes - initial_bytes) / 1e6, result)


def measure_with_setup(create_function, repeat_count=3):
    """In a forked process, call `create_function()` and then time the function that it returns.

    Returns:
        The shortest of `repeat_count` calls, the memory that the setup and the calls add to the
        process, and the last call's result.
    """
    global _pending_request
    for module_name in _PRELOADED_MODULES:
        import_module(module_name)
    _pending_request = create_function, repeat_count  # a fork inherits closures; pickle cannot
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_measure_pending_request).result()


def measure_function(function, repeat_count=3):
    """As `measure_with_setup`, for a `function` that needs no setup."""
    return measure_with_setup(lambda: function, repeat_count)


def _measure_process(arguments):
    with TemporaryDirectory() as directory:
        launcher = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, *arguments]
        process = subprocess.run(launcher, cwd=directory, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"{arguments} exited with {process.returncode}:\n{process.stderr}")
    seconds, kilobytes = map(float, process.stderr.splitlines()[-1].split())
    return Measurement(seconds, kilobytes / 1e3, process.stdout)


def measure_command(*arguments, repeat_count=1):
    """Return the fastest of `repeat_count` runs; its result is the command's standard output."""
    measurements = (_measure_process(arguments) for _ in range(repeat_count))
    return min(measurements, key=lambda measurement: measurement.seconds)


def measure_retrieve(*flags):
    """Measure the main command with `flags`; the result is the content of its result.json."""
    with TemporaryDirectory() as output_directory:
        measurement = measure_command(*PROGRAM, *flags, f"--output={output_directory}")
        result = json.loads(Path(output_directory, "result.json").read_text())
    return replace(measurement, result=result)


def _print_cells(cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header():
    """Print the head of the Markdown table."""
    _print_cells(_COLUMNS)
    _print_cells(["---"] * len(_COLUMNS))


def print_row(label, dataset_name, measurement, reference=None, note=""):
    """Print `measurement`, and its ratio to the `reference` measurement if there is one."""
    comparison = ["", "", f"{measurement.megabytes:.0f}"]
    if reference:
        comparison = [
            f"{reference.seconds:.3g} s",
            f"{reference.seconds / measurement.seconds:.1f}x",
            f"{measurement.megabytes:.0f} / {reference.megabytes:.0f}",
        ]
    _print_cells([label, dataset_name, f"{measurement.seconds:.3g} s", *comparison, note])


def load_split(dataset_name, data_path, task="ranking"):
    """Return the default split of a dataset's name or path."""
    return load_dataset(dataset_name, parse_settings({"task": task, "data_path": data_path})).split


def format_targets(is_met_by_target):
    """Return a note that says which targets are met."""
    outcomes = is_met_by_target.items()
    return "; ".join(f"{target}: {'met' if is_met else 'MISSED'}" for target, is_met in outcomes)
