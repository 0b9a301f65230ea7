"""How retrieved networks compare with other families, with random search and with the paper's."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from benchmarks.accuracy.protocols import ID_COLUMNS, read_table
from benchmarks.papers.workspace import SEED, read_shipped_trials
from recbole_rgcf.data.interactions import Interactions, Split
from recbole_rgcf.data.sources import locate_dataset
from recbole_rgcf.experiments.nas_baselines import RandomSearch, list_templates
from recbole_rgcf.integrations.recbole.baselines import create_baseline_config
from recbole_rgcf.metalearning.database import get_signed_scores
from recbole_rgcf.metalearning.meta_features import compute_meta_features
from recbole_rgcf.models.gnn.config import create_paper_config
from recbole_rgcf.models.gnn.network_config import PAPER_SEARCH_SPACE
from recbole_rgcf.models.scorers import RatingScale

TOP_COUNT = 5
RANDOM_TRIAL_COUNT = 50
RANDOM_SEARCH_DATASETS = ("filmtrust", "ml-100k", "amazon-instruments")
DATASET_FOLDS = (
    ("amazon-beauty", "amazon-digital-music", "amazon-office", "amazon-instruments", "filmtrust"),
    ("ml-100k", "ml-latest-small", "douban", "douban-music", "flixster", "book-crossing"),
)
"""Each fold's meta-ranker is fitted without the families of its datasets."""
EPINIONS_WINNERS = {
    "T1": (0.8677, (64, "identity", "none", "sigmoid", 3, "concat", 4, "mean", "sum_mlp")),
    "T5": (0.8611, (256, "identity", "none", "sigmoid", 3, "mean", 4, "mean", "concat_mlp")),
}
"""The paper's standardized RMSE, and the architecture in its Table 5."""
_TRAINING_SEED = 1
"""The seed in the authors' Epinions settings, whose split their training code caches."""
_META_FEATURE_SEED = 2
_AUTHORS_META_FEATURES = {"components": 630, "assortativity": -0.089342}
"""Of the training and validation rows under `_META_FEATURE_SEED`; they verify the procedure."""
SPORTS_WINNERS = {
    "Sports T1": (128, "identity", "gat", "sigmoid", 3, "stack", 3, "att", "dot"),
    "Sports T5": (256, "identity", "gat", "sigmoid", 3, "stack", 3, "att", "dot"),
}


def create_winner_config(task, options, **recipe):
    """Return the paper config whose nine dimensions are `options`, in the order of its Table 5."""
    return create_paper_config(
        task, **dict(zip(PAPER_SEARCH_SPACE, options, strict=True)), **recipe
    )


def _open_holdout_experiment(workspace, name, dataset_name, task, **values):
    [fold] = [fold for fold in DATASET_FOLDS if dataset_name in fold]
    values["ranker"] = workspace.train_holdout_meta_ranker(fold, task)
    name = f"{name}-{dataset_name}-{task}"
    return workspace.open_experiment(name, dataset_name, task=task, **values)


def _retrieve_configs(experiment):
    """Return the first five retrieved networks that aggregate messages."""
    shortlist = experiment.create_retrieval().iterate_shortlist()
    return list(islice((each for each in shortlist if each.aggregation != "none"), TOP_COUNT))


def _split_as_the_authors(pairs, seed):
    valid_count = math.ceil(0.1 * len(pairs))
    order = np.random.RandomState(seed).permutation(len(pairs))
    known, test = np.split(order, [math.ceil(0.8 * len(pairs)) + valid_count])
    valid, train = np.split(np.random.RandomState(seed).permutation(known), [valid_count])
    return Split.from_parts(pairs[train], pairs[valid], pairs[test], "global")


def _load_authors_split(path):
    """Return the paper's split of Epinions, whose rows `path` holds in their original order."""
    rows = read_table(path)
    users, items = (pd.factorize(rows[column])[0] + 1 for column in ID_COLUMNS)
    ratings = rows["rating"].to_numpy(np.float32)
    pairs = Interactions(users, items, users.max() + 1, items.max() + 1, ratings)
    meta_features = compute_meta_features(_split_as_the_authors(pairs, _META_FEATURE_SEED).known)
    for name, expected in _AUTHORS_META_FEATURES.items():
        if abs(meta_features[name] - expected) > 1e-6:
            raise ValueError(f"{name} is {meta_features[name]}, and the authors' is {expected}.")
    return _split_as_the_authors(pairs, _TRAINING_SEED)


def train_epinions_winners(task, workspace):
    """Train the paper's two rating winners with the split and the settings of its authors' code."""
    if task != "rating":
        return None
    rows = []
    with workspace.open_experiment("table5", "epinions", task=task, eval_step=2) as experiment:
        split = _load_authors_split(locate_dataset("epinions", experiment.settings.data))
        deviation = RatingScale.from_ratings(split.train.ratings).deviation
        for name, (published, options) in EPINIONS_WINNERS.items():
            config = create_winner_config(task, options, epochs=160)
            row = replace(experiment, split=split).evaluate_configs([config], SEED)
            rows.append([name, row["valid"] / deviation, row["test"] / deviation, published])
    return pd.DataFrame(rows, columns=["winner", "valid", "test", "published"])


def compare_with_other_families(task, workspace):
    """Return each dataset's best of five networks, relative to the database's best other model."""
    trials = read_shipped_trials(task).query("space == 'extended' and fidelity == 'full'")
    trials = trials[trials["cut"] == f"whole, seed {SEED}"]
    rows = []
    for dataset_name in (name for fold in DATASET_FOLDS for name in fold):
        others = trials[trials["dataset"] == dataset_name]
        other = others.iloc[get_signed_scores(others, "valid").argmax()]
        with _open_holdout_experiment(
            workspace, "gnn", dataset_name, task, space="gnn"
        ) as experiment:
            row = experiment.apply_fidelity("full").evaluate_configs(
                _retrieve_configs(experiment), SEED
            )
        ratios = {f"{part} ratio": row[part] / other[part] for part in ("valid", "test")}
        rows.append({"dataset": dataset_name, "other": other["family"]} | ratios | row)
    table = pd.DataFrame(rows)
    median = table.median(numeric_only=True).to_dict() | {"dataset": "median"}
    return pd.concat([table, pd.DataFrame([median])])


def compare_with_random_search(task, workspace):
    """Return T5 in the gnn space, and the best of 50 trials that are drawn uniformly from it."""
    tables = {}
    for dataset_name in RANDOM_SEARCH_DATASETS:
        sampled = RandomSearch(list_templates(task, "gnn", {}), {}, SEED)
        with _open_holdout_experiment(
            workspace, "gnn", dataset_name, task, space="gnn"
        ) as experiment:
            methods = {
                "T5": _retrieve_configs(experiment),
                "random": islice(sampled, RANDOM_TRIAL_COUNT),
            }
            tables[dataset_name] = experiment.apply_fidelity("full").compare_methods(methods)
    return pd.concat(tables, names=["dataset"]).reset_index(level=0)


def compare_with_paper_winners(task, workspace):
    """Return T1 and T5 in the paper's space, and its ranking winners on Sports, trained alike."""
    if task != "ranking":
        return None
    with _open_holdout_experiment(
        workspace, "paper", "amazon-beauty", task, space="paper"
    ) as experiment:
        configs = list(islice(experiment.create_retrieval().iterate_shortlist(), TOP_COUNT))
        methods = {"T1": configs[:1], "T5": configs}
        methods |= {
            name: [create_winner_config(task, each)] for name, each in SPORTS_WINNERS.items()
        }
        return experiment.compare_methods(methods)


def compare_with_recbole_networks(task, workspace):
    """Return T5 in the gnn space, and RecBole's networks under its defaults until they converge."""
    if task != "ranking":
        return None
    with _open_holdout_experiment(
        workspace, "recbole", "amazon-beauty", task, space="gnn"
    ) as experiment:
        methods = {name: [create_baseline_config(name, task, {})] for name in ("LightGCN", "NGCF")}
        return experiment.compare_methods(methods | {"T5": _retrieve_configs(experiment)})
