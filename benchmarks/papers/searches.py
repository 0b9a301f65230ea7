"""Retrieval compared with the searches from scratch, on small real datasets."""

import numpy as np
import pandas as pd

from benchmarks.papers.workspace import read_shipped_trials
from recbole_rgcf.experiments.nas_baselines import (
    PredictorSearch,
    ReinforceSearch,
    encode_option_indices,
    list_templates,
)
from recbole_rgcf.metalearning.database import (
    get_group_meta_features,
    get_signed_scores,
    list_groups,
)
from recbole_rgcf.metalearning.meta_ranker import MetaRanker
from recbole_rgcf.metalearning.sampling import list_rs10_configs
from recbole_rgcf.reporting.html import create_figure, create_trace, render_template

SMALL_DATASETS = {"ranking": "amazon-instruments", "rating": "coat"}
REINFORCE_TRIAL_COUNT = 200
REPLAY_COUNT = 10
REPLAYED_TRIAL_COUNT = 100
_MIN_GROUP_SIZE = 200


def _replay_search(search, group):
    """Return the indices of the trials that `search` takes: the untried one nearest a proposal."""
    codes = encode_option_indices(list(group["config"]))
    valid_scores = get_signed_scores(group, "valid")
    order = []
    for _ in range(REPLAYED_TRIAL_COUNT):
        proposal = search.propose_config()
        distances = (codes != encode_option_indices([proposal])).sum(1).astype(float)
        distances[order] = np.inf
        order.append(int(distances.argmin()))
        search.record_score(proposal, valid_scores[order[-1]])
    return order


def _sample_random_orders(is_eligible, trial_count):
    generators = map(np.random.default_rng, range(20 * REPLAY_COUNT))
    return [rng.permutation(np.flatnonzero(is_eligible))[:trial_count] for rng in generators]


def _compute_trial_orders(group, meta_ranker):
    """Return, for each strategy and each of its replays, the indices of the trials in `group`."""
    task = meta_ranker.task
    scores = meta_ranker.score_configs(list(group["config"]), get_group_meta_features(group))
    is_rs10 = group["config"].isin(list_rs10_configs(task)).to_numpy()
    seeds = range(REPLAY_COUNT)
    templates = list_templates(task, "paper", {})
    return {
        "retrieval": [np.argsort(-scores)[:REPLAYED_TRIAL_COUNT]],
        "random": _sample_random_orders(~is_rs10, REPLAYED_TRIAL_COUNT),
        "rs10": _sample_random_orders(is_rs10, 10),
        "rl": [_replay_search(ReinforceSearch(templates, {}, seed), group) for seed in seeds],
        "predictor": [
            _replay_search(PredictorSearch(templates, {}, seed), group) for seed in seeds
        ],
    }


def _compute_incumbent_curve(trials):
    """Return (trials, 3): cumulative CPU seconds, and the scores of the best by validation."""
    valid_scores = get_signed_scores(trials, "valid")
    best_indices = [valid_scores[: index + 1].argmax() for index in range(len(trials))]
    return np.c_[trials["seconds"].cumsum(), trials[["valid", "test"]].to_numpy()[best_indices]]


def replay_searches(task, workspace):
    """Replay each strategy on the shipped database's large groups, and write the curves as HTML."""
    rows = []
    figures = []
    for group in list_groups(read_shipped_trials(task).query("space == 'paper'")):
        if len(group) < _MIN_GROUP_SIZE:
            continue
        dataset_name, cut = group[["dataset", "cut"]].iloc[0]
        meta_ranker = MetaRanker.load(
            task, workspace.train_holdout_meta_ranker([dataset_name], task)
        )
        traces = []
        for strategy, orders in _compute_trial_orders(group, meta_ranker).items():
            curve = np.mean([_compute_incumbent_curve(group.iloc[order]) for order in orders], 0)
            points = [(seconds, test_score, strategy) for seconds, _, test_score in curve]
            traces.append(create_trace(strategy, points, "lines"))
            for count in (1, 5) if strategy == "retrieval" else (10, REPLAYED_TRIAL_COUNT):
                if count <= len(curve):
                    rows.append([dataset_name, strategy, count, *curve[count - 1]])
        title = f"{dataset_name} ({cut})"
        figures.append(create_figure(title, "CPU seconds", "test score", traces, log_axes="x"))
    columns = ["dataset", "strategy", "trials", "seconds", "valid", "test"]
    table = pd.DataFrame(rows, columns=columns)
    page = render_template(
        "study.html.j2",
        title=f"Searches replayed: {task}",
        caption="The best trial so far, by validation.",
        summary=[columns, *table.round(4).astype(str).to_numpy().tolist()],
        figures=figures,
    )
    (workspace.output_directory / f"replay-{task}.html").write_text(page, encoding="utf-8")
    return table


def get_paper_settings(task):
    """Return the flat settings of the experiments that train on `SMALL_DATASETS`."""
    return {"task": task, "space": "paper"} | ({"eval_step": 10} if task == "ranking" else {})


def _summarize_run(method, result):
    return {
        "valid": result["valid"][result["metric"]],
        "test": result["test"][result["metric"]],
        "method": method,
        "trials": len(result["trials"]),
        "CPU seconds in trials": sum(trial["cpu_seconds"] for trial in result["trials"]),
        "CPU seconds in all": result["cpu_seconds"],
    }


def compare_with_reinforce(task, workspace):
    """Run `--strategy=rl`, and retrieval of the top 1 and the top 5; return a row for each."""
    dataset_name = SMALL_DATASETS[task]
    meta_ranker_path = workspace.train_holdout_meta_ranker([dataset_name], task)
    common_flags = {"dataset": dataset_name} | get_paper_settings(task)
    flags_by_method = {
        "rl": {"mode": "search", "strategy": "rl", "trials": REINFORCE_TRIAL_COUNT},
        "T1": {"top": 1, "ranker": meta_ranker_path},
        "T5": {"top": 5, "ranker": meta_ranker_path},
    }
    return pd.DataFrame(
        _summarize_run(method, workspace.run_command(f"{task}-{method}", **common_flags, **flags))
        for method, flags in flags_by_method.items()
    )
