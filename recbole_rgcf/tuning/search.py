"""One search on one split: the baselines, and then a sampler's trials within the budget."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby

from recbole_rgcf.config import Space
from recbole_rgcf.data.interactions import Split
from recbole_rgcf.errors import SearchError
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.temporal_baselines import list_baseline_configs
from recbole_rgcf.tuning.budget import Budget
from recbole_rgcf.tuning.cost_model import CostModel
from recbole_rgcf.tuning.dispatch import Dispatcher, GpuError
from recbole_rgcf.tuning.leaderboard import Leaderboard
from recbole_rgcf.tuning.runner import run_trial
from recbole_rgcf.tuning.samplers import Sampler
from recbole_rgcf.tuning.trial import Job, Trial, TrialConfig

log = logging.getLogger(__name__)

_MIN_FIRST_TRIAL_SECONDS = 10.0  # a run whose loading took the whole budget still tries one model


class Search:
    """
    Attributes:
        baselines: The best trial of each baseline family, simplest first.
        trials: The sampler's trials, in the order in which they finished.
        skipped: The configs that were not started, with the reason.
        is_interrupted: Whether Ctrl-C ended a stage.
    """

    def __init__(
        self,
        split: Split,
        trial_config: TrialConfig,
        dispatcher: Dispatcher,
        cost_model: CostModel,
        space: Space,
        budget_seconds: float | None,
        refit_count: int,
    ) -> None:
        """
        Args:
            split: The data.
            trial_config: Of every trial.
            dispatcher: Runs the trials; its clock measures the budget.
            cost_model: For `split.train`.
            space: Only the extended space has a blend, and the paper's has no pruning.
            budget_seconds: For everything since the clock started; None for no limit.
            refit_count: How many times the chosen model is trained again afterwards.
        """
        self.split = split
        self.trial_config = trial_config
        self.cost_model = cost_model
        self.report_stage = dispatcher.progress.report_stage
        self._dispatcher = dispatcher
        self._prunes_trials = space != "paper"
        objective = trial_config.objective
        trials = map(self._run_baseline, list_baseline_configs(split.train))
        self.baselines = [
            max(group, key=lambda trial: objective.get_signed_score(trial.valid))
            for _, group in groupby(trials, lambda trial: trial.model_config.family)
        ]
        baseline_score = objective.get_signed_score(self.baselines[0].valid)
        self.leaderboard = Leaderboard(
            objective,
            baseline_score,
            space == "extended",
            split.is_temporal and split.task == "ranking",
        )
        self.budget = Budget(
            budget_seconds,
            dispatcher.progress.get_elapsed_seconds,
            split,
            trial_config,
            cost_model,
            self.leaderboard,
            refit_count,
        )
        is_reranked = self.leaderboard.allows_blend and split.task == "ranking"
        if is_reranked and not self.budget.can_afford_blend():
            log.info("The budget is too short to test a blend, so one model will be chosen.")
            self.leaderboard.allows_blend = False
        self.trials: list[Trial] = []
        self.skipped: dict[ModelConfig, str] = {}
        self.is_interrupted = False

    def _run_baseline(self, config: ModelConfig) -> Trial:
        trial = run_trial(Job(config, self.split, self.trial_config))
        if not trial.is_complete:
            error_type = SearchError if self.trial_config.device == "cpu" else GpuError
            raise error_type(f"Baseline trial failed (family={config.family}): {trial.cause}")
        return trial

    def list_stored_configs(self) -> list[ModelConfig]:
        """Return the configs of this search's trials that the journal holds, oldest first."""
        return [
            trial.model_config
            for trial in self._dispatcher.store.list_trials()
            if trial.key == Job(trial.model_config, self.split, self.trial_config).key
        ]

    def _create_job(self, config: ModelConfig) -> Job:
        job = Job(config, self.split, self.trial_config)
        budget = self.budget
        if not budget.is_limited:  # then a trial depends on no other, and is repeatable
            return job
        abort_seconds = budget.compute_abort_seconds(budget.estimate_reserved_seconds())
        if not self.trials:
            abort_seconds = max(abort_seconds, min(_MIN_FIRST_TRIAL_SECONDS, budget.total_seconds))
        job = replace(
            job, timeout_seconds=budget.compute_trial_timeout(config), abort_seconds=abort_seconds
        )
        if not self._prunes_trials:
            return job
        threshold = self.leaderboard.get_pruning_threshold(config.model_group)
        best = self.leaderboard.best_by_group.get(config.model_group)
        incumbent = best.validation if best else None
        return replace(job, pruning_threshold=threshold, incumbent=incumbent)

    @contextmanager
    def catch_interrupt(self) -> Iterator[None]:
        """Let Ctrl-C end the block only, if there is a finished trial to save."""
        try:
            yield
        except KeyboardInterrupt:
            if not self.leaderboard.best_by_group:
                raise
            self.is_interrupted = True
            log.warning("Interrupted: keeping the best model so far.")

    @contextmanager
    def catch_timeout(self, consequence: str) -> Iterator[None]:
        """Let a deadline end the block only, with a warning that names the `consequence`."""
        try:
            yield
        except TimeoutError:
            log.warning("The budget ran out while %s.", consequence)

    def run_sampler(self, sampler: Sampler) -> None:
        """Run the trials that `sampler` asks for."""

        def get_next_job() -> Job | None:
            config = sampler.ask()
            return self._create_job(config) if config else None

        def record_trial(trial: Trial) -> None:
            self.trials.append(trial)
            self.budget.record_trial(trial)
            self.leaderboard.add_trial(trial)
            sampler.tell(trial)

        with self.catch_interrupt():
            for trial in self._dispatcher.store.list_trials() if sampler.replays_journal else ():
                job = Job(trial.model_config, self.split, self.trial_config)
                self._dispatcher.progress.report_finish(job, trial, is_resumed=True)
                record_trial(trial)
            for trial in self._dispatcher.run_until_idle(get_next_job):
                record_trial(trial)
        self.skipped = sampler.skipped
