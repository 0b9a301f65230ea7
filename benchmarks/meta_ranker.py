"""The meta-ranker's costs: `--mode=suggest`, meta-features, scoring and meta-training."""

import sys
from dataclasses import replace

import pandas as pd

from benchmarks.harness import PROGRAM, load_split, measure_command, measure_function, print_row
from recbole_rgcf.metalearning.database import read_databases
from recbole_rgcf.metalearning.database_file import get_shipped_database_path
from recbole_rgcf.metalearning.meta_features import compute_meta_features
from recbole_rgcf.metalearning.meta_ranker import MetaRanker
from recbole_rgcf.metalearning.meta_training import MetaTrainingConfig, train_meta_ranker
from recbole_rgcf.models.gnn.paper_space import list_paper_architectures

DATASET = "epinions"
TRIAL_COUNT = 3400


def benchmark_suggest(dataset_names, data_path):
    """Compare the whole command with a process that only imports torch and RecBole's config."""
    imports = measure_command(sys.executable, "-c", "import torch, recbole.config", repeat_count=3)
    for dataset_name in dataset_names:
        flags = "--mode=suggest", f"--dataset={dataset_name}", f"--data_path={data_path}"
        command = measure_command(*PROGRAM, *flags, repeat_count=3)
        note = f"{command.seconds - imports.seconds:+.2f} s"
        print_row("`suggest`, vs. the imports", dataset_name, command, imports, note)


def benchmark_meta_ranker(data_path):
    """Time the three steps separately, for the ranking task."""
    train = load_split(DATASET, data_path).train
    # A copy has no cached matrix, so each call builds it.
    extraction = measure_function(lambda: compute_meta_features(replace(train)))
    print_row("Meta-features", DATASET, extraction)

    meta_ranker = MetaRanker.load("ranking")
    codes = meta_ranker.vocabulary.encode_architectures(list_paper_architectures(), "ranking")
    scoring = measure_function(lambda: len(meta_ranker.score_codes(codes, extraction.result)))
    print_row("Score the paper's space", "", scoring)

    trials = read_databases([get_shipped_database_path("ranking")], "ranking")
    trials = pd.concat([trials] * (TRIAL_COUNT // len(trials) + 1)).head(TRIAL_COUNT)
    config = MetaTrainingConfig()
    training = measure_function(lambda: len(train_meta_ranker(trials, config, 0).members), 1)
    print_row(f"`meta-train` on {TRIAL_COUNT:,} rows", "", training)
