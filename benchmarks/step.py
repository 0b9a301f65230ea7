"""A training step of the paper's architectures, compared with the same model on PyG's layers."""

from functools import partial
from statistics import geometric_mean

import numpy as np
import torch

from benchmarks.harness import Measurement, load_split, measure_with_setup, print_row
from benchmarks.pyg_reference import PygReference
from recbole_rgcf.errors import DataError
from recbole_rgcf.models.gnn.paper_space import sample_paper_configs
from recbole_rgcf.models.gnn.trainer import GnnTrainer
from recbole_rgcf.runtime import use_compute_settings

ARCHITECTURE_COUNT = 30
_BATCH_SIZE = 4096


def _create_trainer_and_triples(config, interactions, device):
    torch.manual_seed(0)
    trainer = GnnTrainer(config, interactions, device)
    batch = interactions[:_BATCH_SIZE]
    negatives = trainer.sampler.sample_items(batch.users)
    return trainer, trainer.to_tensor(np.stack([batch.users, batch.items, negatives]))


def create_step_function(config, interactions, device="cpu"):
    """Return a function that takes one optimizer step of `config`."""
    trainer, triples = _create_trainer_and_triples(config, interactions, device)

    def run_step():
        with use_compute_settings(seed=0):
            if config.task == "ranking":
                trainer.compute_bpr_loss(triples).backward()
            else:
                trainer.compute_batch_loss(trainer.batches[0]).backward()
            trainer.optimizer.step(config.learning_rate)

    return run_step


def create_pyg_step_function(config, interactions, device="cpu"):
    """As `create_step_function`, on PyG's layers."""
    trainer, triples = _create_trainer_and_triples(config, interactions, device)
    reference = PygReference(config, trainer.network, interactions)
    optimizer = torch.optim.Adam(trainer.network.parameters(), weight_decay=config.weight_decay)
    if config.task == "ranking":
        compute_loss = partial(reference.compute_bpr_loss, triples)
    else:
        columns = interactions.users, interactions.items, interactions.ratings
        compute_loss = partial(reference.compute_mse_loss, *map(trainer.to_tensor, columns))

    def run_step():
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()

    return run_step


def _iterate_workloads(dataset_name, data_path):
    """Yield (config, training rows). Every third is for rating, if the dataset has ratings."""
    ranking_rows = load_split(dataset_name, data_path).train
    try:
        rating_rows = load_split(dataset_name, data_path, "rating").train
    except DataError:
        rating_rows = ranking_rows
    for index in range(ARCHITECTURE_COUNT):
        rows = rating_rows if index % 3 == 2 else ranking_rows
        configs = sample_paper_configs(rows.task, 2 * ARCHITECTURE_COUNT, seed=7)
        yield [config for config in configs if config.aggregation != "none"][index], rows


def _average_measurements(measurements):
    return Measurement(
        geometric_mean(each.seconds for each in measurements),
        geometric_mean(each.megabytes for each in measurements),
    )


def benchmark_step(dataset_names, data_path):
    """Print the geometric means over `ARCHITECTURE_COUNT` architectures that use the graph."""
    torch.optim.Adam([torch.zeros(1)])  # the first use imports the compiler; do that before forking
    for dataset_name in dataset_names:
        measurements = []
        references = []
        for workload in _iterate_workloads(dataset_name, data_path):
            measurements.append(measure_with_setup(partial(create_step_function, *workload), 3))
            references.append(measure_with_setup(partial(create_pyg_step_function, *workload), 2))
        speedups = [
            reference.seconds / measurement.seconds
            for measurement, reference in zip(measurements, references, strict=True)
        ]
        print_row(
            "Training step",
            dataset_name,
            _average_measurements(measurements),
            _average_measurements(references),
            f"worst {min(speedups):.1f}x, best {max(speedups):.0f}x",
        )
