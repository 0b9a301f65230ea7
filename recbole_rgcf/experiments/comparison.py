"""Compare models on the same rows, split, masks and stopping metric, over several seeds."""

import hashlib
import json
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace

from recbole_rgcf.data.interactions import Interactions, Split
from recbole_rgcf.errors import SearchError
from recbole_rgcf.evaluation.evaluator import Evaluator, Outcomes
from recbole_rgcf.evaluation.intervals import compute_group_metrics
from recbole_rgcf.evaluation.sampled import SampledEvaluator
from recbole_rgcf.experiments.baseline_tuning import TuningPlan, tune_baseline
from recbole_rgcf.experiments.comparison_journal import ComparisonJournal, SeedResult
from recbole_rgcf.experiments.comparison_rows import RowResults, build_rows
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.tuning.dispatch import Dispatcher
from recbole_rgcf.tuning.executors import Executor
from recbole_rgcf.tuning.result import REFERENCE_NAME, ComparisonRow, format_model_name
from recbole_rgcf.tuning.runner import fit_model
from recbole_rgcf.tuning.trial import Job, StopReason, Trial, TrialConfig
lazy from recbole_rgcf.strategy import create_cost_model

log = logging.getLogger(__name__)


def _get_skip_reason(job: Job, executor: Executor) -> str:
    """Return why `job` cannot run, or "". A closed form cannot stop early, so it must fit."""
    config = job.model_config
    cost_model = create_cost_model(job.split.train, job.trial_config.device, executor)
    seconds = cost_model.estimate_training_seconds(config, 1)
    if config.planned_epoch_count == 1 and seconds > job.timeout_seconds:
        return f"needs about {seconds:.0f} s"
    return cost_model.get_memory_skip_reason(config)


def _fit_trial(trial: Trial, job: Job, interactions: Interactions) -> Scorer:
    """Train the trial's config to its best epoch on `interactions`."""
    return fit_model(trial.get_refit_config(), interactions, job.trial_config, job.timeout_seconds)


class Comparison:
    """Trains and tests the model of each row and seed, unless the journal holds its test.

    Attributes:
        split: The data.
        trial_configs: One for each seed.
        evaluator: Scores every model.
        dispatcher: Runs and journals the trials that belong to none of our searches.
        journal: The finished tests.
    """

    def __init__(
        self,
        split: Split,
        trial_config: TrialConfig,
        seed_count: int,
        evaluator: Evaluator,
        dispatcher: Dispatcher,
        journal: ComparisonJournal,
    ) -> None:
        """
        Args:
            split: The data.
            trial_config: How to train and validate; the seeds count up from its `seed`.
            seed_count: The number of seeds of each row.
            evaluator: Of the test rows. Each model is fitted to its `training`.
            dispatcher: Gives the executor and the progress display.
            journal: Where finished trials and tests are stored.
        """
        self.split = split
        seeds = range(trial_config.seed, trial_config.seed + seed_count)
        self.trial_configs = [replace(trial_config, seed=seed) for seed in seeds]
        self.evaluator = evaluator
        self.dispatcher = replace(dispatcher, store=journal.open_trials("baselines"))
        self.journal = journal
        self._rows = {REFERENCE_NAME: RowResults()}

    @property
    def is_refitted(self) -> bool:
        """Whether the tested models are fitted to the validation rows too."""
        return self.evaluator.training is self.split.known

    def describe_sampling(self) -> str:
        """Return the clause on the test's negative items; empty if all items are ranked."""
        evaluator = self.evaluator
        return evaluator.describe_sampling() if isinstance(evaluator, SampledEvaluator) else ""

    def get_row(self, name: str) -> RowResults:
        """Return the results of the row `name`, which is added if it is new."""
        return self._rows.setdefault(name, RowResults())

    def _compute_test_key(self, source: object) -> str:
        parts = [source, self.split.digest, self.trial_configs[0].to_key_record(), self.is_refitted]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]

    def _store_result(
        self,
        source: object,
        config: ModelConfig,
        outcomes: Outcomes,
        seconds: float,
        notes: Sequence[str] = (),
    ) -> SeedResult:
        groups = compute_group_metrics(self.evaluator, outcomes)
        result = SeedResult(
            key=self._compute_test_key(source),
            model=format_model_name(config),
            parameters=" + ".join(map(str, config.list_members())),
            metrics=self.evaluator.compute_metrics(outcomes),
            group_values=list(groups.get(self.evaluator.objective.key, ())),
            seconds=seconds,
            notes=list(notes),
        )
        self.journal.add_result(result)
        return result

    def _add_result(self, name: str, seed: int, result: SeedResult) -> None:
        row = self.get_row(name)
        row.results[seed] = result
        key = self.evaluator.objective.key
        label = f"{name} ({result.model})" if row.names_model else name
        log.info("%s, seed %d: test %s %.4f", label, seed, key, result.metrics[key])

    def find_search_result(self, seed: int) -> SeedResult | None:
        """Return the stored test of our search with `seed`, if there is one."""
        return self.journal.find_result(self._compute_test_key([REFERENCE_NAME, seed]))

    def resume_search(self, seed: int) -> bool:
        """Add the stored test of our search with `seed`. Returns whether there is one."""
        if result := self.find_search_result(seed):
            self._add_result(REFERENCE_NAME, seed, result)
        return bool(result)

    def add_search(
        self, seed: int, winner: ModelConfig, outcomes: Outcomes, seconds: float
    ) -> None:
        """Record our search with `seed`: its `winner`, the test `outcomes`, and its wall time."""
        result = self._store_result([REFERENCE_NAME, seed], winner, outcomes, seconds)
        self._add_result(REFERENCE_NAME, seed, result)

    def create_job(
        self, config: ModelConfig, trial_config: TrialConfig, timeout_seconds: float | None
    ) -> Job:
        """Return the job of `config`; `timeout_seconds` holds for its trial and for its refit."""
        return Job(config, self.split, trial_config, timeout_seconds or math.inf)

    def _get_skip_reason(self, job: Job) -> str:
        is_stored = self.dispatcher.store.find_trial(job)
        return "" if is_stored else _get_skip_reason(job, self.dispatcher.executor)

    def _resume_job(self, name: str, job: Job) -> bool:
        if result := self.journal.find_result(self._compute_test_key(job.key)):
            self._add_result(name, job.trial_config.seed, result)
        return bool(result)

    def test_trial(self, name: str, job: Job, trial: Trial) -> None:
        """Add the test of `trial`, the result of `job`, to the row `name`; or a note on failure."""
        if self._resume_job(name, job):
            return
        if not trial.is_complete:
            self.get_row(name).notes.append(trial.status)
            return
        start_time = time.perf_counter()
        try:
            scorer = None if self.is_refitted else trial.scorer
            scorer = scorer or _fit_trial(trial, job, self.evaluator.training)
            seconds = trial.seconds + self.is_refitted * (time.perf_counter() - start_time)
            outcomes = self.evaluator.collect_outcomes(scorer)
        except (FloatingPointError, MemoryError, RuntimeError) as error:
            self.get_row(name).notes.append(f"failed after validation: {error}")
            return
        notes = ["stopped by the budget"] * (trial.stop_reason is StopReason.TIMEOUT)
        result = self._store_result(job.key, job.model_config, outcomes, seconds, notes)
        self._add_result(name, job.trial_config.seed, result)

    def run_jobs(self, name: str, jobs: Sequence[Job]) -> None:
        """Train and test `jobs` for the row `name`. One that cannot run leaves a note."""
        pending = {}
        for job in jobs:
            if self._resume_job(name, job):
                continue
            if reason := self._get_skip_reason(job):
                self.get_row(name).notes.append(f"skipped: {reason}")
            else:
                pending[job.key] = job
        for trial in self.dispatcher.run_jobs(pending.values()):
            self.test_trial(name, pending[trial.key], trial)

    def run_baseline(
        self,
        name: str,
        config: ModelConfig,
        timeout_seconds: float | None,
        plan: TuningPlan | None = None,
    ) -> None:
        """Train and test a baseline with each seed.

        Args:
            name: The name of its row.
            config: What to train, unless tuning finds better values.
            timeout_seconds: For each trial and each refit; None for no limit.
            plan: Tune with the first seed, and train the best config with the others.
        """
        row = self.get_row(name)
        row.names_model = False
        jobs = [self.create_job(config, each, timeout_seconds) for each in self.trial_configs]
        if reason := self._get_skip_reason(jobs[0]):
            row.notes.append(f"skipped: {reason}")
            return
        if plan and plan.space.options:
            with self.dispatcher.progress.track_run():
                tuning = tune_baseline(
                    jobs[0], plan, self.dispatcher, lambda job: not self._get_skip_reason(job)
                )
            row.notes.append(tuning.format_note())
            row.tuning_seconds = tuning.seconds - tuning.best.seconds
            jobs = [replace(job, model_config=tuning.best.model_config) for job in jobs]
            self.test_trial(name, jobs.pop(0), tuning.best)
        elif config.to_settings().keys() - {"family"}:
            row.notes.append("untuned")
        self.run_jobs(name, jobs)

    def list_rows(self) -> list[ComparisonRow]:
        """Return `REFERENCE_NAME`'s row, and then the others in the order of addition."""
        return build_rows(self._rows, self.evaluator.objective.key)


def run_single_baseline(
    config: ModelConfig,
    split: Split,
    trial_config: TrialConfig,
    dispatcher: Dispatcher,
    timeout_seconds: float | None,
) -> Trial:
    """Train one seed of a baseline as `Comparison.run_baseline` does, or resume its stored trial.

    Returns:
        The trial, with its validation and test metrics and without its model.

    Raises:
        SearchError: The baseline does not fit the time or the memory, or its trial failed.
    """
    trial_config = replace(trial_config, evaluates_test=not split.refits_before_test)
    job = Job(config, split, trial_config, timeout_seconds or math.inf, keeps_scorer=False)
    if reason := _get_skip_reason(job, dispatcher.executor):
        raise SearchError(f"{config} {reason}.")
    [trial] = dispatcher.run_jobs([job])
    if not trial.is_complete:
        raise SearchError(f"{config} {trial.status}")
    if split.refits_before_test:
        evaluator = trial_config.create_test_evaluator(split, is_refitted=True)
        trial.test = evaluator.evaluate(_fit_trial(trial, job, split.known))
    return trial
