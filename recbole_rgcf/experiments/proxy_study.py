"""ReG-NAS's study: the proxy's stability, its correlation with full training, and its cost."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from recbole_rgcf.config import Record, Settings, Task
from recbole_rgcf.data.dataset import Dataset
from recbole_rgcf.data.interactions import Interactions, Split
from recbole_rgcf.errors import SearchError, validate_choice
from recbole_rgcf.experiments.nas_baselines import (
    RandomSearch,
    list_templates,
    select_cheap_configs,
)
from recbole_rgcf.metalearning.correlation import compute_rank_correlation
from recbole_rgcf.metalearning.sampling import SamplingPlan
from recbole_rgcf.models.gnn.network_config import NetworkConfig
from recbole_rgcf.models.gnn.paper_space import sample_paper_configs
from recbole_rgcf.models.registry import get_overrides
from recbole_rgcf.regnas.pairs import PairSample
from recbole_rgcf.regnas.proxy import compute_proxy_losses
from recbole_rgcf.regnas.screening import compute_early_score
from recbole_rgcf.regnas.targets import (
    Target,
    compute_default_target,
    compute_generator_target,
    compute_laplacian_target,
    create_random_target,
)
from recbole_rgcf.runtime import read_clock
from recbole_rgcf.tuning.dispatch import Dispatcher
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.trial import Job, Trial, TrialConfig

PROXY_TARGETS = ("dm", "rm", "gm", "pm", "rv", "le")
"""The default, a random, the best and the worst generator; random vectors; eigenvectors."""

_MIN_CONFIG_COUNT = 3

type Correlations = dict[str, float]
"""The mean "spearman" and "kendall" correlations; empty if there was nothing to correlate."""


class MethodRecord(BaseModel):
    """How one method ranks the configs. The field names are those in result.json.

    Attributes:
        stability: Between the method's repeats.
        correlation: With the mean validation score of full training.
        by_head: `correlation` among the configs of each `interaction` that at least 3 have.
        top5_regret: The gap from the best config to the best of the method's first five, relative
            to the range of those scores.
        time_share: The method's time over full training's: CPU time, or wall time on a GPU.
        ranks: Each config's mean rank; 1 is the best.
        by_steps: `correlation` after each number of proxy steps; None for early stopping.
    """

    model_config = ConfigDict(defer_build=True)

    stability: Correlations
    correlation: Correlations
    by_head: dict[str, Correlations] = {}
    top5_regret: float
    time_share: float
    ranks: list[float]
    by_steps: dict[int, Correlations] | None = None


class StudyRecord(BaseModel):
    """The study's result.json.

    Attributes:
        dataset: The dataset's name.
        task: The task.
        split: The split's name.
        candidates: The configs whose full training completed in every repeat.
        true_ranks: Their ranks by mean validation score.
        metric_stability: Between the repeats of full training, by validation score.
        loss_stability: The same, by training loss.
        methods: By target, followed by "early": real training that is stopped early.
    """

    model_config = ConfigDict(defer_build=True)

    dataset: str
    task: Task
    split: str
    candidates: list[str]
    true_ranks: list[float]
    metric_stability: Correlations
    loss_stability: Correlations
    methods: dict[str, MethodRecord]


def _average_correlations(score_pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> Correlations:
    rows = [
        {name: compute_rank_correlation(*pair, name) for name in ("spearman", "kendall")}
        for pair in score_pairs
    ]
    return dict(pd.DataFrame(rows).mean())


def _compute_stability(scores: np.ndarray) -> Correlations:
    return _average_correlations(combinations(scores, 2))


def _correlate_repeats(scores: np.ndarray, true_scores: np.ndarray) -> Correlations:
    return _average_correlations((row, true_scores) for row in scores)


def evaluate_method(
    scores: np.ndarray, true_scores: np.ndarray, heads: np.ndarray, time_share: float
) -> MethodRecord:
    """Compare a method's (repeats, configs) `scores` with (configs,) `true_scores` and `heads`.

    Higher is better in both. `time_share` is copied into the result.
    """
    top_indices = np.argsort(-scores, axis=1)[:, :5]
    regrets = true_scores.max() - true_scores[top_indices].max(1)
    return MethodRecord(
        stability=_compute_stability(scores),
        correlation=_correlate_repeats(scores, true_scores),
        by_head={
            str(head): _correlate_repeats(scores[:, heads == head], true_scores[heads == head])
            for head, count in zip(*np.unique_counts(heads), strict=True)
            if count >= _MIN_CONFIG_COUNT
        },
        top5_regret=regrets.mean() / (np.ptp(true_scores) or 1),
        time_share=time_share,
        ranks=pd.DataFrame(scores).rank(axis=1, ascending=False).mean().tolist(),
    )


def _read_cost_clock(device: str) -> float:
    """CPU time is comparable between thread counts, but it does not measure a GPU's work."""
    return time.process_time() if device == "cpu" else read_clock(device)


def _train_configs(
    configs: Sequence[NetworkConfig],
    split: Split,
    trial_configs: Sequence[TrialConfig],
    dispatcher: Dispatcher,
) -> tuple[list[NetworkConfig], list[list[Trial]]]:
    """Return the configs that complete in every repeat, and their trials by repeat."""
    jobs = [
        [Job(config, split, trial_config, keeps_scorer=False) for config in configs]
        for trial_config in trial_configs
    ]
    trials = {trial.key: trial for trial in dispatcher.run_jobs(chain.from_iterable(jobs))}
    indices = [
        index
        for index in range(len(configs))
        if all(trials[row[index].key].is_complete for row in jobs)
    ]
    if len(indices) < _MIN_CONFIG_COUNT:
        raise SearchError(
            f"Only {len(indices)} of trials={len(configs)} configs completed every repeat, "
            f"and the proxy study needs {_MIN_CONFIG_COUNT}."
        )
    complete_trials = [[trials[row[index].key] for index in indices] for row in jobs]
    return [configs[index] for index in indices], complete_trials


def _create_target(
    name: str, generator: NetworkConfig, pairs: PairSample, trial_config: TrialConfig
) -> Target:
    if name == "dm":
        return compute_default_target(pairs, trial_config)
    if name == "rv":
        return create_random_target(pairs, trial_config.seed)
    if name == "le":
        return compute_laplacian_target(pairs)
    return compute_generator_target(generator, pairs, trial_config)


def _compute_proxy_scores(
    target_name: str,
    configs: Sequence[NetworkConfig],
    true_scores: np.ndarray,
    train: Interactions,
    trial_configs: Sequence[TrialConfig],
    progress: ProgressReporter,
) -> dict[int, np.ndarray]:
    """Return the (repeats, configs) negated proxy losses, by the number of steps."""
    fixed_generator_indices = {"gm": int(true_scores.argmax()), "pm": int(true_scores.argmin())}
    losses = []
    for repeat, trial_config in enumerate(trial_configs):
        progress.report_stage(f"target {target_name}, repeat {repeat + 1}")
        seed = trial_config.seed
        pairs = PairSample.from_interactions(train, seed, trial_config.device)
        # The configs are in random order.
        generator = configs[fixed_generator_indices.get(target_name, repeat % len(configs))]
        target = _create_target(target_name, generator, pairs, trial_config)
        losses.append([compute_proxy_losses(config, pairs, target, seed) for config in configs])
    return {
        step: -np.array([[by_step[step] for by_step in row] for row in losses])
        for step in losses[0][0]
    }


def _sample_configs(train: Interactions, settings: Settings, count: int) -> list[NetworkConfig]:
    """In the gnn space, these are the configs that `--strategy=regnas` would screen."""
    overrides = get_overrides(settings)
    if settings.search.space != "gnn":
        configs = sample_paper_configs(train.task, count, settings.seed)
        return [config.apply_overrides(overrides) for config in configs]
    templates = list_templates(train.task, "gnn", overrides)
    sampled = RandomSearch(templates, overrides, settings.seed)
    return list(islice(select_cheap_configs(sampled, templates[0], overrides, train.shape), count))


def run_proxy_study(
    dataset: Dataset,
    settings: Settings,
    trial_config: TrialConfig,
    dispatcher: Dispatcher,
    targets: Sequence[str],
    repeat_count: int,
    plan: SamplingPlan,
) -> Record:
    """Rank random networks by full training, by the proxy and by early stopping.

    Args:
        dataset: Already subsampled to `plan.max_row_count`. Its test rows are not read.
        settings: Gives the space, and the hyperparameters that the user fixed.
        trial_config: The first repeat's; each later repeat takes the next seed.
        dispatcher: Runs and stores the trials of full training.
        targets: One or more of `PROXY_TARGETS`. Early stopping gets the time of the first.
        repeat_count: How many times each method ranks the configs.
        plan: Gives the number of configs and the fidelity of full training.

    Returns:
        The fields of a `StudyRecord`, as plain values.

    Raises:
        SettingsError: A target is unknown.
        SearchError: Fewer than three configs can be trained, or a generator's trial failed.
    """
    for name in targets:
        validate_choice("target", name, PROXY_TARGETS)
    split = dataset.split
    device = trial_config.device
    first = replace(trial_config.apply_fidelity(plan.fidelity), evaluates_test=False)
    trial_configs = [replace(first, seed=first.seed + repeat) for repeat in range(repeat_count)]
    sampled = _sample_configs(split.train, settings, plan.trial_count)
    configs, trials = _train_configs(sampled, split, trial_configs, dispatcher)
    scores = np.array([[first.objective.get_signed_score(t.valid) for t in row] for row in trials])
    true_scores = scores.mean(0)
    heads = np.array([config.interaction for config in configs])
    full_seconds = sum(
        trial.cpu_seconds if device == "cpu" else trial.seconds for row in trials for trial in row
    )

    methods = {}
    for name in targets:
        start_time = _read_cost_clock(device)
        scores_by_step = _compute_proxy_scores(
            name, configs, true_scores, split.train, trial_configs, dispatcher.progress
        )
        time_share = (_read_cost_clock(device) - start_time) / full_seconds
        methods[name] = evaluate_method(
            scores_by_step[max(scores_by_step)], true_scores, heads, time_share
        )
        methods[name].by_steps = {
            step: _correlate_repeats(step_scores, true_scores)
            for step, step_scores in scores_by_step.items()
        }

    # With full training's seeds, early stopping would share its noise with `true_scores`.
    reseeded = [replace(each, seed=each.seed + repeat_count) for each in trial_configs]
    epoch_share = min(1.0, methods[targets[0]].time_share)
    start_time = _read_cost_clock(device)
    early_scores = [
        [compute_early_score(config, split, each, epoch_share) for config in configs]
        for each in reseeded
    ]
    time_share = (_read_cost_clock(device) - start_time) / full_seconds
    methods["early"] = evaluate_method(np.array(early_scores), true_scores, heads, time_share)

    return StudyRecord(
        dataset=dataset.name,
        task=split.task,
        split=split.name,
        candidates=list(map(str, configs)),
        true_ranks=pd.Series(true_scores).rank(ascending=False).tolist(),
        metric_stability=_compute_stability(scores),
        loss_stability=_compute_stability(np.array([[t.loss for t in row] for row in trials])),
        methods=methods,
    ).model_dump(exclude_none=True)
