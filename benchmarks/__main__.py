"""Run the benchmarks sequentially and print a Markdown table. Linux only."""

import argparse
import logging
import sys
import warnings
from pathlib import Path

from benchmarks import (
    busy,
    cuda,
    http_server,
    large,
    meta_ranker,
    modes,
    reading,
    scale,
    serving,
    serving_quality,
    startup,
    step,
    versus_recbole,
    workers,
)
from benchmarks.harness import print_header

BENCHMARKS = {
    "step": lambda flags: step.benchmark_step(flags.datasets, flags.data_path),
    "epoch": lambda flags: versus_recbole.benchmark_epoch(flags.datasets, flags.data_path),
    "evaluation": lambda flags: versus_recbole.benchmark_evaluation(
        flags.datasets, flags.data_path
    ),
    "reading": lambda flags: reading.benchmark_reading(),
    "startup": lambda flags: startup.benchmark_startup(),
    "modes": lambda flags: modes.benchmark_modes(flags.datasets, flags.data_path),
    "recommend": lambda flags: serving.benchmark_recommend(flags.data_path),
    "server": lambda flags: http_server.benchmark_server(flags.data_path),
    "histories": lambda flags: serving_quality.benchmark_histories(flags.data_path),
    "update": lambda flags: serving_quality.benchmark_update(flags.data_path),
    "suggest": lambda flags: meta_ranker.benchmark_suggest(flags.datasets, flags.data_path),
    "ranker": lambda flags: meta_ranker.benchmark_meta_ranker(flags.data_path),
    "whole": lambda flags: versus_recbole.benchmark_command(flags.data_path),
    "workers": lambda flags: workers.benchmark_workers(flags.data_path),
    "busy": lambda flags: busy.benchmark_contention(flags.busy_dataset, flags.data_path),
    "large": lambda flags: large.benchmark_large_datasets(flags.data_path),
    "growth": lambda flags: scale.benchmark_epoch_growth(),
    "scale": lambda flags: scale.benchmark_command(flags.scale_budget),
    "events": lambda flags: scale.benchmark_event_log(flags.events_budget),
    # Last, because a process that has used CUDA cannot fork.
    "cuda": lambda flags: cuda.benchmark_gpu_trials(flags.datasets, flags.data_path),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=BENCHMARKS, help="by default, all")
    parser.add_argument("--data_path", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument(
        "--datasets", type=lambda text: text.split(","), default="amazon-beauty,jester-5k,ciao"
    )
    parser.add_argument("--busy_dataset", default=busy.DEFAULT_DATASET, help="a name in data_path")
    parser.add_argument("--scale_budget", type=int, default=900, help="in seconds")
    parser.add_argument("--events_budget", type=int, default=1200, help="in seconds")
    flags = parser.parse_args()
    del sys.argv[1:]  # RecBole's Config parses sys.argv
    warnings.simplefilter("ignore")
    logging.disable()

    print_header()
    for name in flags.names or BENCHMARKS:
        BENCHMARKS[name](flags)


if __name__ == "__main__":
    main()
