"""Each mode that reads one dataset. The command line and the Python interface both call these."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice

from recbole_rgcf.config import Record, Settings
from recbole_rgcf.data.dataset import load_dataset, load_pairs
from recbole_rgcf.data.readers.reading import Source
from recbole_rgcf.errors import SettingsError, validate_choice
from recbole_rgcf.metalearning.meta_features import compute_meta_features
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.registry import get_overrides
from recbole_rgcf.outputs import save_result, write_records
from recbole_rgcf.pipeline import run_pipeline
from recbole_rgcf.run import Run, open_run
from recbole_rgcf.runtime import limit_threads
from recbole_rgcf.storage.run_directory import REPORT_FILE, holds_finished_run
from recbole_rgcf.strategy import (
    PAPER_TOP_COUNT,
    create_default_sampler,
    create_retrieval,
    create_single_sampler,
    validate_overrides,
)
from recbole_rgcf.tuning.budget import get_default_budget
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.result import Result
from recbole_rgcf.tuning.samplers import Sampler
from recbole_rgcf.tuning.search import Search
from recbole_rgcf.tuning.trial import Trial
from recbole_rgcf.tuning.trial_store import encode_trial
lazy from recbole_rgcf.experiments.baseline_tuning import TuningPlan
lazy from recbole_rgcf.experiments.comparison import run_single_baseline
lazy from recbole_rgcf.experiments.comparison_journal import ComparisonJournal
lazy from recbole_rgcf.experiments.comparison_searches import (
    create_replay_sampler,
    repeat_searches,
    run_best_network,
    start_comparison,
)
lazy from recbole_rgcf.experiments.nas_baselines import NAS_STRATEGIES, create_nas_sampler
lazy from recbole_rgcf.experiments.proxy_study import PROXY_TARGETS, run_proxy_study
lazy from recbole_rgcf.integrations.recbole.baseline_spaces import create_baseline_space
lazy from recbole_rgcf.integrations.recbole.baselines import (
    create_baseline_config,
    validate_baseline,
)
lazy from recbole_rgcf.metalearning.sampling import SamplingPlan
lazy from recbole_rgcf.reporting.comparison_files import (
    CSV_FILE,
    LATEX_FILE,
    write_comparison_files,
)
lazy from recbole_rgcf.reporting.proxy_report import render_proxy_report

log = logging.getLogger(__name__)

_NAS_TRIAL_COUNT = 10
_BASELINE_BUDGET_FACTOR = 10


def _get_time_budget(run: Run) -> float | None:
    """The user's; or, if `top` does not bound the trials either, one from the data's size."""
    options = run.settings.search
    if options.time_budget or options.top:
        return options.time_budget
    ranks_on_gpu = run.settings.task == "ranking" and run.preferred_device != "cpu"
    seconds = get_default_budget(len(run.dataset.split.whole), options.space, ranks_on_gpu)
    log.info("Time budget: %d s, from the data's size. --time_budget sets another.", seconds)
    return seconds


def _refuse_cold_split(settings: Settings, mode: str) -> None:
    if settings.split.method == "cold" and settings.task == "ranking":
        raise SettingsError(
            f"The models of {mode} cannot rank new items, so split=cold is refused."
        )


def compute_dataset_features(source: Source, settings: Settings) -> dict[str, float]:
    """Return the nine meta-features of all rows."""
    with limit_threads(settings.execution.threads):
        return compute_meta_features(load_pairs(source, settings))


def suggest_configs(source: Source, settings: Settings) -> list[ModelConfig]:
    """Return the configs that `retrieve_model` would train first."""
    validate_overrides(settings)
    with limit_threads(settings.execution.threads):
        retrieval = create_retrieval(settings, load_dataset(source, settings).split.train)
        for remark in retrieval.list_remarks():
            log.info("%s", remark)
        return list(islice(retrieval.iterate_shortlist(), settings.search.top or PAPER_TOP_COUNT))


def retrieve_model(source: Source, settings: Settings, progress: ProgressReporter) -> Result:
    """Run the whole pipeline."""
    validate_overrides(settings)
    with open_run(source, settings, progress, {"mode": "retrieve"}) as run:
        return run_pipeline(run, _get_time_budget(run))[0]


def train_model(source: Source, settings: Settings, progress: ProgressReporter) -> Result:
    """Train one config: the user's, with whatever they left open retrieved."""
    validate_overrides(settings)
    with open_run(source, settings, progress, {"mode": "train"}) as run:
        return run_pipeline(run, settings.search.time_budget, create_single_sampler)[0]


def search_from_scratch(
    source: Source,
    settings: Settings,
    progress: ProgressReporter,
    strategy: str,
    trial_count: int | None,
) -> Result:
    """Run a NAS baseline for `trial_count` trials; by default ten, or the user's whole budget."""
    validate_choice("strategy", strategy, NAS_STRATEGIES)
    spaces = ["paper"] if strategy == "rs10" else ["paper", "gnn"]
    validate_choice(f"The space of --strategy={strategy}", settings.search.space, spaces)
    validate_overrides(settings)
    budget_seconds = settings.search.time_budget
    count = trial_count or (None if budget_seconds else _NAS_TRIAL_COUNT)

    def create_sampler(settings: Settings, search: Search) -> Sampler:
        return create_nas_sampler(
            strategy,
            count,
            settings.search.space,
            get_overrides(settings),
            search.split,
            search.trial_config,
            search.budget,
        )

    mode: Record = {"mode": "search", "strategy": strategy, "trials": count}
    with open_run(source, settings, progress, mode) as run:
        return run_pipeline(run, budget_seconds, create_sampler)[0]


def study_proxy(
    source: Source,
    settings: Settings,
    progress: ProgressReporter,
    targets: Sequence[str],
    repeat_count: int,
    plan: SamplingPlan,
) -> Record:
    """Measure how well the ReG-NAS proxy ranks configs. Returns the content of result.json."""
    _refuse_cold_split(settings, "--mode=proxy")
    settings.split.eval_args.require_full_mode("--mode=proxy")
    validate_choice("The space of --mode=proxy", settings.search.space, ["paper", "gnn"])
    for target in targets:
        validate_choice("target", target, PROXY_TARGETS)
    validate_overrides(settings)
    design = dict(
        zip(("trials", "fidelity", "cut", "strategy"), asdict(plan).values(), strict=True)
    )
    mode: Record = {"mode": "proxy", "study": [targets, repeat_count, design]}
    with open_run(source, settings, progress, mode, plan.max_row_count) as run:
        record = run.execute_on_device(
            lambda trial_config: run_proxy_study(
                run.dataset, settings, trial_config, run.dispatcher, targets, repeat_count, plan
            )
        )
        if run.directory:
            write_records(run.directory, record, render_proxy_report(record))
            log.info("Report: %s", run.directory / REPORT_FILE)
        return record


def train_baseline(
    source: Source, settings: Settings, progress: ProgressReporter, model_name: str
) -> Trial:
    """Measure one baseline as `compare_models` would. Returns its trial, with test metrics."""
    _refuse_cold_split(settings, "--model")
    config = create_baseline_config(model_name, settings.task, settings.user_values)
    with open_run(source, settings, progress, {"mode": "train", "model": model_name}) as run:
        validate_baseline(config, run.dataset.split)
        if test_mode := settings.split.eval_args.sampled_test_mode:
            log.info("The test is sampled (%s), and validation ranks all items.", test_mode)
        trial = run.execute_on_device(
            lambda trial_config: run_single_baseline(
                config, run.dataset.split, trial_config, run.dispatcher, settings.search.time_budget
            )
        )
        record: Record = {"model": model_name, "valid": trial.valid, "test": trial.test}
        record |= {"seconds": run.get_elapsed_seconds(), "trials": [encode_trial(trial)]}
        if run.directory:
            write_records(run.directory, record)
        return trial


def compare_models(
    source: Source,
    settings: Settings,
    progress: ProgressReporter,
    baseline_names: Sequence[str],
    seed_count: int,
    tunes_baselines: bool = False,
) -> Result:
    """Run the pipeline and save its model, and then the other rows of the table on the same split.

    Args:
        source: The data.
        settings: The budget holds for each model and seed. Without the user's, a baseline's trial
            gets ten of ours.
        progress: The run's clock and display.
        baseline_names: A row for each.
        seed_count: Of each row.
        tunes_baselines: Whether each baseline gets a search with our budget.
    """
    validate_overrides(settings)
    _refuse_cold_split(settings, "--mode=compare")
    baselines = {
        name: create_baseline_config(name, settings.task, settings.user_values)
        for name in baseline_names
    }
    mode: Record = {"mode": "compare", "baselines": list(baseline_names), "seeds": seed_count}
    mode |= {"tune_baselines": True} if tunes_baselines else {}
    with open_run(source, settings, progress, mode) as run:
        split = run.dataset.split
        for config in baselines.values():
            validate_baseline(config, split)
        budget_seconds = _get_time_budget(run)
        default_seconds = _BASELINE_BUDGET_FACTOR * get_default_budget(len(split.whole), "extended")
        timeout_seconds = settings.search.time_budget or default_seconds
        journal = ComparisonJournal(run.directory, settings.metrics.valid_metric.lower())
        # A finished comparison is replaced only by another finished one.
        is_rerun = bool(run.directory and holds_finished_run(run.directory))
        create_sampler = create_replay_sampler if journal.has_results else create_default_sampler
        result, test = run_pipeline(run, budget_seconds, create_sampler, saves=not is_rerun)
        if result.interrupted:
            return result
        comparison = start_comparison(
            settings, split, run.dispatcher, journal, seed_count, result, test
        )
        try:
            trials_by_seed = [result.trials, *repeat_searches(comparison, settings, budget_seconds)]
            for name, config in baselines.items():
                plan = None
                if tunes_baselines:
                    space = create_baseline_space(config, settings.user_values)
                    plan = TuningPlan(space, settings.search.top, budget_seconds)
                comparison.run_baseline(name, config, timeout_seconds, plan)
            run_best_network(comparison, settings, trials_by_seed, timeout_seconds)
        except KeyboardInterrupt:
            result.interrupted = True
        result.comparison = comparison.list_rows()
        if run.directory and not (is_rerun and result.interrupted):
            description = run.dataset.split_description + comparison.describe_sampling()
            write_comparison_files(run.directory, result, description)
            log.info("Tables: %s and %s", run.directory / CSV_FILE, run.directory / LATEX_FILE)
        save_result(run, result, writes_model=is_rerun)
        return result
