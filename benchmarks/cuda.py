"""A GPU: each family's trial beside two CPU threads, and a training step beside PyG's layers."""

from dataclasses import replace

import torch

from benchmarks.harness import Measurement, load_split, print_row
from benchmarks.papers.networks import SPORTS_WINNERS, create_winner_config
from benchmarks.step import create_pyg_step_function, create_step_function
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.gibbs import GibbsConfig
from recbole_rgcf.models.gnn.config import GnnConfig, create_paper_config
from recbole_rgcf.models.gnn.residual_config import ResidualConfig
from recbole_rgcf.models.graph_filter import GraphFilterConfig
from recbole_rgcf.models.spectral import SpectralConfig
from recbole_rgcf.models.two_hop import TwoHopConfig
from recbole_rgcf.models.variational import VariationalConfig
from recbole_rgcf.runtime import limit_threads, read_clock
from recbole_rgcf.tuning.runner import run_trial
from recbole_rgcf.tuning.trial import Job, TrialConfig

DEVICE = "cuda:0"
_STEP_COUNT = 50
CONFIGS = {
    "ranking": [
        EaseConfig(),
        TwoHopConfig(),
        SpectralConfig(),
        GraphFilterConfig(),
        AlsConfig(),
        *ResidualConfig.list_configs("ranking"),
        GnnConfig(embedding_size=128, batches=4),
        create_paper_config(
            "ranking",
            aggregation="gat",
            activation="sigmoid",
            n_layers=3,
            n_components=3,
            layer_combination="stack",
            epochs=10,
        ),
    ],
    "rating": [
        VariationalConfig(),
        *ResidualConfig.list_configs("rating"),
        GibbsConfig(likelihood="ordinal", noise="personal"),
        create_paper_config(
            "rating", aggregation="gcn", activation="sigmoid", interaction="sum_mlp"
        ),
    ],
}


def _compare_devices(config, split, dataset_name):
    objective = Objective.create_default(split.task)
    cpu_job = Job(config, split, TrialConfig(objective), keeps_scorer=False)
    gpu_job = replace(cpu_job, trial_config=TrialConfig(objective, device=DEVICE))
    with limit_threads(2):
        run_trial(replace(gpu_job, timeout_seconds=0))  # one epoch loads the kernels
        torch.cuda.reset_peak_memory_stats()
        gpu_trial = run_trial(gpu_job)
        cpu_trial = run_trial(cpu_job)
    scores = (
        f"{trial.valid[objective.key]:.4f}" if trial.is_complete else trial.status
        for trial in (gpu_trial, cpu_trial)
    )
    print_row(
        f"{config.model_group}, {split.task}",
        dataset_name,
        Measurement(gpu_trial.seconds, torch.cuda.max_memory_allocated() / 1e6),
        Measurement(cpu_trial.seconds, cpu_trial.megabytes),
        " / ".join(scores),
    )


def _measure_step(run_step):
    for _ in range(3):  # these load the kernels
        run_step()
    torch.cuda.reset_peak_memory_stats()
    start_time = read_clock(DEVICE)
    for _ in range(_STEP_COUNT):
        run_step()
    seconds = (read_clock(DEVICE) - start_time) / _STEP_COUNT
    return Measurement(seconds, torch.cuda.max_memory_allocated() / 1e6)


def _compare_with_pyg(interactions, dataset_name):
    config = create_winner_config("ranking", SPORTS_WINNERS["Sports T1"])
    measurements = (
        _measure_step(create_function(config, interactions, DEVICE))
        for create_function in (create_step_function, create_pyg_step_function)
    )
    print_row("A step of the paper's Sports T1, vs. PyG", dataset_name, *measurements)


def benchmark_gpu_trials(dataset_names, data_path):
    """Print nothing if there is no GPU."""
    if not torch.cuda.is_available():
        return
    for dataset_name in dataset_names:
        _compare_with_pyg(load_split(dataset_name, data_path).train, dataset_name)
        for task, configs in CONFIGS.items():
            split = load_split(dataset_name, data_path, task)
            for config in configs:
                _compare_devices(config, split, dataset_name)
