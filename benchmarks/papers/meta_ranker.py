"""The meta-ranker's ablations in the paper's space, and the validity of low-fidelity trials."""

import numpy as np
import pandas as pd

from benchmarks.papers.workspace import SEED, read_shipped_trials
from recbole_rgcf.experiments.meta_evaluation import (
    MEASURE_NAMES,
    compute_measures,
    get_dataset_family,
    iterate_test_groups,
    summarize_results,
)
from recbole_rgcf.metalearning.correlation import compute_rank_correlation
from recbole_rgcf.metalearning.database import (
    get_group_meta_features,
    get_signed_scores,
    list_groups,
)
from recbole_rgcf.metalearning.meta_training import MetaTrainingConfig, train_meta_ranker

FOLD_COUNT = 3
ABLATIONS = {
    "whole method": {},
    "no features": {"features": "none"},
    "distribution features only": {"features": "distribution"},
    "graph features only": {"features": "graph"},
    "MSE loss": {"ranker_loss": "mse"},
    "no mixup": {"mixup": False},
    "MSE loss, no mixup": {"ranker_loss": "mse", "mixup": False},
    "no feature noise": {"feature_noise": 0},
}
_MIN_COMMON_CONFIG_COUNT = 4
_MIN_PAIRED_TRIAL_COUNT = 8


def _evaluate_group(meta_ranker, group, common_configs):
    """Return `MEASURE_NAMES`, followed by the Spearman correlation on `common_configs`."""
    scores = meta_ranker.score_configs(list(group["config"]), get_group_meta_features(group))
    is_common = group["config"].isin(common_configs).to_numpy()
    correlation = np.nan
    if is_common.sum() >= _MIN_COMMON_CONFIG_COUNT:
        test_scores = get_signed_scores(group, "test")
        correlation = compute_rank_correlation(scores[is_common], test_scores[is_common])
    return [*compute_measures(scores, group), correlation]


def _cross_validate_variants(task, variants):
    """Assign the dataset families to folds; train each variant once a fold, with one seed."""
    trials = read_shipped_trials(task).query("space == 'paper'")
    family_indices, _ = pd.factorize(trials["dataset"].map(get_dataset_family), sort=True)
    fold_indices = family_indices % FOLD_COUNT
    dataset_counts = trials.groupby("config", sort=False)["dataset"].nunique()
    common_configs = set(dataset_counts.index[dataset_counts > trials["dataset"].nunique() / 2])
    rows = []
    for name, values in variants.items():
        config = MetaTrainingConfig(ensemble=1, **values)
        for fold in range(FOLD_COUNT):
            meta_ranker = train_meta_ranker(trials[fold_indices != fold], config, SEED)
            for space, group in iterate_test_groups(trials[fold_indices == fold]):
                measures = _evaluate_group(meta_ranker, group, common_configs)
                rows.append([space, name, group["dataset"].iloc[0], *measures])
    measure_names = [*MEASURE_NAMES, f"spearman on {len(common_configs)} common"]
    results = pd.DataFrame(rows, columns=["space", "selector", "dataset", *measure_names])
    return summarize_results(results).drop(columns="space")


def run_ablations(task):
    """Return the cross-validated measures of each of `ABLATIONS`."""
    return _cross_validate_variants(task, ABLATIONS)


def sweep_loss_weight(task):
    """Return the cross-validated measures for each weight of the pairwise loss, the paper's rho."""
    variants = {f"rho {rho}": {"pairwise_weight": rho} for rho in (0, 0.2, 0.4, 0.6, 0.8, 1)}
    return _cross_validate_variants(task, variants)


def compare_fidelities(task):
    """Return the Spearman correlations of low-fidelity trials with full ones on all rows."""
    trials = read_shipped_trials(task)
    is_full = trials["cut"].str.startswith("whole") & (trials["fidelity"] == "full")
    keys = ["dataset", "split", "repeatable", "target_event", "task", "space", "config"]
    rows = []
    for group in list_groups(trials[~is_full]):
        paired = group.merge(trials[is_full], on=keys, suffixes=("", "_full"))
        for space, pairs in paired.groupby("space"):
            if len(pairs) >= _MIN_PAIRED_TRIAL_COUNT:
                correlation = compute_rank_correlation(pairs["valid"], pairs["valid_full"])
                time_share = pairs["seconds"].sum() / pairs["seconds_full"].sum()
                rows.append([space, *group[["cut", "fidelity"]].iloc[0], correlation, time_share])
    table = pd.DataFrame(rows, columns=["space", "cut", "fidelity", "spearman", "cost"])
    aggregations = {name: ("spearman", name) for name in ("count", "min", "median", "max")}
    groups = table.groupby(["space", "cut", "fidelity"])
    return groups.agg(**aggregations, cost=("cost", "median")).reset_index()
