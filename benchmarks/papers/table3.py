"""The RGCF paper's Table 3, in its space. It takes hours on a CPU, and resumes at any trial."""

from itertools import islice

import pandas as pd

from benchmarks.papers.workspace import SEED, read_shipped_trials
from recbole_rgcf.integrations.recbole.baselines import create_baseline_config
from recbole_rgcf.models.gnn.config import PAPER_RECIPES
from recbole_rgcf.models.scorers import RatingScale

PUBLISHED_EPINIONS_RMSE = {"T1": 0.8677, "T5": 0.8611}
DATASETS = {"ranking": "amazon-beauty", "rating": "amazon-sports-5core-rated"}
PAPER_BASELINES = {
    "ranking": ("BPR", "NeuMF", "NGCF", "LightGCN", "DGCF"),
    "rating": ("MF", "NCF", "NGCF", "LightGCN", "DGCF"),
}
SIMPLE_BASELINES = {"ranking": "Pop,ItemKNN,EASE", "rating": "Mean,Biases"}
SEED_COUNT = 3


def _select_meta_ranker(dataset_name, task, workspace):
    """Return a held-out meta-ranker's path, or None if the shipped one lacks this dataset."""
    if dataset_name in set(read_shipped_trials(task)["dataset"]):
        return workspace.train_holdout_meta_ranker([dataset_name], task)
    return None


def _get_settings(task):
    values = {"task": task, "space": "paper", "split": "global"}
    # An MLP head takes longer to rank every item than to train for an epoch.
    return values | ({"eval_step": 5} if task == "ranking" else {})


def _evaluate_methods(experiment, configs_by_method, seed_count):
    """Return a row for each seed and method, with the scores of its best config by validation."""
    seeds = range(SEED, SEED + seed_count)
    table = pd.concat(
        [experiment.compare_methods(configs_by_method, seed) for seed in seeds], ignore_index=True
    )
    ratings = experiment.split.train.ratings
    return table.assign(scale=1 if ratings is None else RatingScale.from_ratings(ratings).deviation)


def _average_over_seeds(table):
    groups = table.groupby("method", sort=False)
    return groups.mean(numeric_only=True).assign(deviation=groups["test"].std()).reset_index()


def _standardize_scores(table):
    """The paper divides RMSE by the training ratings' standard deviation, the `scale` column."""
    scores = table.filter(["valid", "test", "deviation"]).div(table["scale"], axis=0)
    return table.drop(columns="scale").assign(**scores)


def _evaluate_retrieval(dataset_name, task, workspace, seed_count):
    values = _get_settings(task) | {"ranker": _select_meta_ranker(dataset_name, task, workspace)}
    with workspace.open_experiment(f"{dataset_name}-{task}", dataset_name, **values) as experiment:
        configs = list(islice(experiment.create_retrieval().iterate_shortlist(), 5))
        return _evaluate_methods(experiment, {"T1": configs[:1], "T5": configs}, seed_count)


def _evaluate_baselines(dataset_name, task, workspace):
    """As in the paper, they train for all epochs of the retrieved networks' recipe."""
    configs_by_method = {
        name: [create_baseline_config(name, task, PAPER_RECIPES[task])]
        for name in PAPER_BASELINES[task]
    }
    name = f"{dataset_name}-baselines"
    with workspace.open_experiment(name, dataset_name, **_get_settings(task)) as experiment:
        return _evaluate_methods(experiment, configs_by_method, SEED_COUNT)


def _evaluate_default_command(dataset_name, task, workspace):
    """The extended space under the default budget, on the same split."""
    result = workspace.run_command(
        f"{dataset_name}-default",
        mode="compare",
        dataset=dataset_name,
        task=task,
        seeds=SEED_COUNT,
        split="global",
        ranker=_select_meta_ranker(dataset_name, task, workspace),
        baselines=SIMPLE_BASELINES[task],
    )
    table = pd.DataFrame(result["comparison"])
    table["test"] = [metrics[result["metric"]] for metrics in table["test"]]
    table["scale"] = result["rating_deviation"] or 1
    table = table.rename(columns={"name": "method", "spread": "deviation"})
    return table.filter(["method", "test", "scale", "deviation", "seconds"])


def reproduce_epinions_row(task, workspace):
    """Return T1 and T5 for one seed, with the published RMSE; None for the ranking task."""
    if task != "rating":
        return None
    table = _standardize_scores(_evaluate_retrieval("epinions", task, workspace, seed_count=1))
    return table.assign(published=table["method"].map(PUBLISHED_EPINIONS_RMSE))


def reproduce_table(task, workspace):
    """Return the mean scores of the paper's baselines, T1, T5 and the default command."""
    dataset_name = DATASETS[task]
    tables = [
        _average_over_seeds(_evaluate_baselines(dataset_name, task, workspace)),
        _average_over_seeds(_evaluate_retrieval(dataset_name, task, workspace, SEED_COUNT)),
        _evaluate_default_command(dataset_name, task, workspace),
    ]
    return _standardize_scores(pd.concat(tables, ignore_index=True))
