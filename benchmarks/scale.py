"""An epoch's growth from 1M to 10M generated rows, and the main command on 10M and on 50M."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.generated import generate_pairs
from benchmarks.generated_log import LogSize, write_log
from benchmarks.harness import format_targets, measure_retrieve, measure_with_setup, print_row
from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.gnn.config import GnnConfig
from recbole_rgcf.models.gnn.residual_config import ResidualConfig
from recbole_rgcf.models.training import create_trainer
from recbole_rgcf.runtime import use_compute_settings

SMALL_ROW_COUNT = 1_000_000
LARGE_ROW_COUNT = 10_000_000
EVENT_LOG_SIZE = LogSize(event_count=50_000_000, user_count=2_000_000, item_count=300_000)
_MAX_EVENT_LOG_MEGABYTES = 16_000
_MAX_EPOCH_GROWTH = 13


def _generate_interactions(row_count):
    pairs = generate_pairs(row_count) + 1  # index 0 is padding
    users = pairs["user_id"].to_numpy()
    items = pairs["item_id"].to_numpy()
    return Interactions(users, items, int(users.max()) + 1, int(items.max()) + 1)


def _create_epoch_function(config, interactions):
    trainer = create_trainer(config, interactions)

    def train_epoch():
        with use_compute_settings(seed=0):
            trainer.train_epoch()

    return train_epoch


def benchmark_epoch_growth():
    """Time one epoch of a light network, a residual one and ALS at both sizes."""
    datasets = [_generate_interactions(count) for count in (SMALL_ROW_COUNT, LARGE_ROW_COUNT)]
    for config in (GnnConfig(batches=4), ResidualConfig(embedding_size=64), AlsConfig(factors=64)):
        small, large = (
            measure_with_setup(partial(_create_epoch_function, config, interactions), 2)
            for interactions in datasets
        )
        label = f"Epoch of {config.model_group}: {SMALL_ROW_COUNT:,} rows, vs. {LARGE_ROW_COUNT:,}"
        is_met = large.seconds <= _MAX_EPOCH_GROWTH * small.seconds
        note = format_targets({f"at most {_MAX_EPOCH_GROWTH}x": is_met})
        print_row(label, "generated", small, large, note)


def benchmark_command(budget_seconds):
    """Run the main command on the larger size, with `--time_budget=budget_seconds`."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "generated.csv")
        generate_pairs(LARGE_ROW_COUNT).to_csv(path, index=False)
        run = measure_retrieve(f"--dataset={path}", f"--time_budget={budget_seconds}")
    result = run.result
    note = (
        f"Recall@20 {result['test']['recall@20']:.4f}, "
        f"popularity {result['baselines']['popularity']['recall@20']:.4f}; "
        f"{len(result['trials'])} trials, {len(result['skipped'])} skipped"
    )
    print_row(f"{LARGE_ROW_COUNT:,} rows, budget {budget_seconds} s", "generated", run, note=note)


def benchmark_event_log(budget_seconds):
    """Run the main command on `EVENT_LOG_SIZE`, with `--time_budget=budget_seconds`."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "events.csv")
        write_log(EVENT_LOG_SIZE, path)
        run = measure_retrieve(f"--dataset={path}", f"--time_budget={budget_seconds}")
    result = run.result
    targets = {
        "within the budget": run.seconds <= budget_seconds,
        f"at most {_MAX_EVENT_LOG_MEGABYTES} MB": run.megabytes <= _MAX_EVENT_LOG_MEGABYTES,
    }
    note = (
        f"Recall@20 {result['test']['recall@20']:.4f}, "
        f"trending {result['baselines']['trending']['recall@20']:.4f}; "
        f"{len(result['trials'])} trials; {format_targets(targets)}"
    )
    label = f"{EVENT_LOG_SIZE.event_count:,} events, budget {budget_seconds} s"
    print_row(label, "generated", run, note=note)
