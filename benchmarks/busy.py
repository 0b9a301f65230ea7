"""The main command under CPU contention from one other process, compared with an idle machine."""

import subprocess
import sys
from contextlib import contextmanager

from benchmarks.harness import format_targets, measure_retrieve, print_row

DEFAULT_DATASET = "amazon-sports-5core"
BUDGET_SECONDS = 30
_MIN_RECALL = 0.09  # on DEFAULT_DATASET


@contextmanager
def _run_busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def benchmark_contention(dataset_name, data_path):
    """The busy run must end within its budget plus 10% plus 5 s, and still find a good model."""
    flags = f"--dataset={dataset_name}", f"--data_path={data_path}"
    flags += f"--time_budget={BUDGET_SECONDS}", "--use_gpu=false"
    idle = measure_retrieve(*flags)
    with _run_busy_process():
        busy = measure_retrieve(*flags)

    busy_recall, idle_recall = (run.result["test"]["recall@20"] for run in (busy, idle))
    max_seconds = 1.1 * BUDGET_SECONDS + 5
    targets = {f"at most {max_seconds:g} s": busy.seconds <= max_seconds}
    if dataset_name == DEFAULT_DATASET:
        targets[f"Recall@20 at least {_MIN_RECALL}"] = busy_recall >= _MIN_RECALL
    note = f"Recall@20 {busy_recall:.4f} / {idle_recall:.4f}; {format_targets(targets)}"
    print_row(
        f"Budget of {BUDGET_SECONDS} s: one busy process, vs. idle", dataset_name, busy, idle, note
    )
