"""Tune a baseline on the validation rows, within the budget that our own search had."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from recbole_rgcf.tuning.dispatch import Dispatcher
from recbole_rgcf.tuning.trial import Job, Trial

type _Point = tuple[int, ...]
"""The index of an option of each hyperparameter."""


@dataclass(frozen=True)
class BaselineSpace:
    """A grid of hyperparameters.

    Attributes:
        options: The values of each hyperparameter, ascending. Earlier keys are varied first.
        defaults: The untuned value of each, which is among its options.
    """

    options: Mapping[str, Sequence[float]]
    defaults: Mapping[str, float]

    @property
    def default_point(self) -> _Point:
        return tuple(values.index(self.defaults[key]) for key, values in self.options.items())

    def get_changes(self, point: _Point) -> dict[str, float]:
        """Return the values at `point` that differ from the defaults."""
        values = {key: self.options[key][n] for key, n in zip(self.options, point, strict=True)}
        return {key: value for key, value in values.items() if value != self.defaults[key]}

    def list_points(self, center: _Point) -> list[_Point]:
        """Return the grid by distance from `center`; at one distance, larger values are first."""
        points = product(*(reversed(range(len(values))) for values in self.options.values()))
        return sorted(points, key=lambda p: sum(abs(a - b) for a, b in zip(p, center, strict=True)))


@dataclass(frozen=True)
class TuningPlan:
    """
    Attributes:
        space: What to search.
        trial_count: The most trials, that of the defaults included; None for no limit.
        budget_seconds: Wall time for the trials after that of the defaults; None for no limit.
    """

    space: BaselineSpace
    trial_count: int | None
    budget_seconds: float | None


@dataclass(frozen=True)
class TuningResult:
    """
    Attributes:
        best: The best trial on validation; the defaults win a tie.
        changes: Its values that differ from the defaults.
        trial_count: The number of trials that ran.
        seconds: The wall time of all of them.
    """

    best: Trial
    changes: dict[str, float]
    trial_count: int
    seconds: float

    def format_note(self) -> str:
        """Return the text for the baseline's row."""
        if self.trial_count == 1:
            return "untuned: the budget allowed 1 trial"
        values = " ".join(f"{key}={value:g}" for key, value in self.changes.items())
        return f"best of {self.trial_count} trials: {values or 'the defaults'}"


def tune_baseline(
    job: Job, plan: TuningPlan, dispatcher: Dispatcher, fits_memory: Callable[[Job], bool]
) -> TuningResult:
    """Train the defaults, and then always the untried point that is nearest to the best one.

    Time is summed from the trials' records, so a resumed search repeats its decisions.

    Args:
        job: The untuned baseline. It runs in full, so tuning never lowers the validation score.
        plan: The space and the budget.
        dispatcher: Runs and journals the trials.
        fits_memory: Tells whether a job can start.
    """
    objective = job.trial_config.objective

    def get_score(trial: Trial) -> float:
        return objective.get_signed_score(trial.valid) if trial.is_complete else -math.inf

    space = plan.space
    [best] = dispatcher.run_jobs([job])
    best_point = space.default_point
    tried = {best_point}
    trial_count = 1
    seconds = best.seconds
    end_seconds = seconds + (plan.budget_seconds or math.inf)
    epoch_seconds = best.seconds / max(best.epoch_count, 1)
    while trial_count != plan.trial_count and seconds + epoch_seconds <= end_seconds:
        # With a trial count, the result must not depend on the number of workers.
        batch_size = 1 if plan.trial_count else dispatcher.executor.slot_count
        points = [point for point in space.list_points(best_point) if point not in tried]
        if not points:
            break
        tried.update(points[:batch_size])
        timeout_seconds = end_seconds - seconds if plan.budget_seconds else job.timeout_seconds
        configs = {
            p: job.model_config.apply_overrides(space.get_changes(p)) for p in points[:batch_size]
        }
        jobs = {
            point: replace(job, model_config=config, timeout_seconds=timeout_seconds)
            for point, config in configs.items()
        }
        jobs = {point: each for point, each in jobs.items() if fits_memory(each)}
        trials = {trial.key: trial for trial in dispatcher.run_jobs(jobs.values())}
        trial_count += len(trials)
        seconds += max((trial.seconds for trial in trials.values()), default=0.0)
        for point, each in jobs.items():
            if get_score(trials[each.key]) > get_score(best):
                best, best_point = trials[each.key], point
    return TuningResult(best, space.get_changes(best_point), trial_count, seconds)
