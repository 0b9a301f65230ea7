"""Progress on standard error: one bar with the best score, or a few lines without a terminal."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from recbole_rgcf.tuning.progress_bar import is_terminal, show_bar
from recbole_rgcf.tuning.trial import Job, Trial

log = logging.getLogger(__name__)
trial_log = logging.getLogger("recbole_rgcf.trials")
"""For a line on each trial, which the console shows only with `verbose`."""

_MAX_SILENT_SECONDS = 30.0  # without a bar, a later trial gets a status line even if it is worse


class _BestScore(NamedTuple):
    signed_score: float
    label: str
    model_group: str


@dataclass
class _RunState:
    """
    Attributes:
        budget_seconds: The run's time limit, if it has one.
        trial_count: Its number of trials, if that is fixed.
        running: By job key, the finished fraction of each running trial, and its label.
        best_scores: By split digest, the best score.
        best: The one for the split of the latest complete trial.
        stage: What the run does while no trial is running.
    """

    budget_seconds: float | None = None
    trial_count: int | None = None
    finished_count: int = 0
    running: dict[str, tuple[float, str]] = field(default_factory=dict)
    best_scores: dict[str, _BestScore] = field(default_factory=dict)
    best: _BestScore | None = None
    stage: str = ""

    def record_score(self, job: Job, trial: Trial) -> bool:
        """Return whether the complete `trial` is the best on its split."""
        objective = job.trial_config.objective
        score = objective.get_signed_score(trial.valid)
        best = self.best_scores.get(job.split.digest)
        if is_best := best is None or score > best.signed_score:
            label = f"best valid {objective.key} {trial.valid[objective.key]:.4f}"
            self.best_scores[job.split.digest] = _BestScore(
                score, label, trial.model_config.model_group
            )
        self.best = self.best_scores[job.split.digest]
        return is_best

    def format_status(self) -> str:
        """Return the number of finished trials, and the best score."""
        count = self.finished_count
        text = f"{count} trial{'' if count == 1 else 's'}"
        if self.trial_count:
            text = f"{count}/{max(count, self.trial_count)} trials"
        return f"{text}, {self.best.label}" if self.best else text

    def get_bar_content(self, seconds: float) -> tuple[float, str]:
        """Return the finished fraction of the run after `seconds`, and the text beside the bar."""
        running = list(self.running.values())
        fractions = []
        clock = f"{seconds:.0f} s"
        if self.budget_seconds:
            fractions.append(seconds / self.budget_seconds)
            clock = f"{seconds:.0f}/{self.budget_seconds:.0f} s"
        if self.trial_count:  # the stages after the search count as one more trial
            count = self.finished_count + sum(fraction for fraction, _ in running)
            fractions.append(min(count, self.trial_count) / (self.trial_count + 1))
        fraction, activity = max(running, default=(float(bool(self.stage)), self.stage))
        text = f"{clock}, {self.format_status()}" + f"; {activity}" * bool(activity)
        return max(fractions, default=fraction), text


class ProgressReporter:
    """The run's clock and its progress display. Lines go to the package's loggers."""

    def __init__(self, shows_bar: bool = False, start_time: float | None = None) -> None:
        """
        Args:
            shows_bar: Whether `track_run` draws the bar, if standard error is a terminal.
            start_time: The `time.perf_counter()` at which the run began; by default, now.
        """
        self.shows_bar = shows_bar and is_terminal()
        self.start_time = time.perf_counter() if start_time is None else start_time
        self._state = _RunState()
        self._is_tracking = False
        self._status_seconds = 0.0
        self._has_resumed = False

    def get_elapsed_seconds(self) -> float:
        return time.perf_counter() - self.start_time

    @contextmanager
    def track_run(
        self, budget_seconds: float | None = None, trial_count: int | None = None
    ) -> Iterator[None]:
        """Show the bar, with a new count of trials and best score. A nested call has no effect.

        The bar fills toward the limits that are not None, or else with a trial's epochs.
        """
        if self._is_tracking:
            yield
            return
        state = self._state = _RunState(budget_seconds, trial_count)
        self._is_tracking = True
        bar = show_bar(lambda: state.get_bar_content(self.get_elapsed_seconds()))
        try:
            with bar if self.shows_bar else nullcontext():
                yield
        finally:
            self._is_tracking = False

    def report_stage(self, message: str) -> None:
        """Show `message` in the bar; without one, log it."""
        self._state.stage = message
        self._log_line(trial_log if self.shows_bar and self._is_tracking else log, message)

    def report_start(self, job: Job) -> None:
        self._state.stage = ""
        self._state.running[job.key] = 0.0, job.model_config.model_group

    def report_epoch(self, job: Job, finished_count: int, planned_count: int) -> None:
        label = f"{job.model_config.model_group} {finished_count}/{planned_count}"
        self._state.running[job.key] = finished_count / planned_count, label

    def report_finish(self, job: Job, trial: Trial, is_resumed: bool = False) -> None:
        """Count `trial`. One without a score is always logged, since it may explain the result."""
        state = self._state
        state.running.pop(job.key, None)
        state.finished_count += 1
        is_best = trial.is_complete and state.record_score(job, trial)
        key = job.trial_config.objective.key
        outcome = f"{key} {trial.valid[key]:.4f}" if trial.is_complete else trial.status
        note = "from the journal" if is_resumed else trial.stop_reason.note
        logger = trial_log if trial.is_complete else log
        self._log_line(logger, f"{outcome}  {trial.model_config}  {note}")
        if trial_log.isEnabledFor(logging.INFO):
            return
        if is_resumed and not self._has_resumed:
            self._has_resumed = True
            self._log_line(log, "resuming from the journal")
        seconds = self.get_elapsed_seconds()
        if not self.shows_bar and (is_best or seconds > self._status_seconds + _MAX_SILENT_SECONDS):
            self._status_seconds = seconds
            suffix = f" ({state.best.model_group})" if state.best else ""
            self._log_line(log, state.format_status() + suffix)

    def _log_line(self, logger: logging.Logger, message: str) -> None:
        logger.info("%6.1f s  %s", self.get_elapsed_seconds(), message)
