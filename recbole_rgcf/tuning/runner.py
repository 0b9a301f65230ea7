"""Run one trial: train a config, validate as it goes, and keep its best model."""

import math
import time
from collections.abc import Callable

import psutil

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.errors import RGCFError
from recbole_rgcf.models.base import ModelConfig, Trainer
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.models.training import create_trainer, freeze_scorer, train_without_validation
from recbole_rgcf.runtime import check_deadline, read_clock, use_compute_settings, use_deadline
from recbole_rgcf.tuning.racing import validate_scorer
from recbole_rgcf.tuning.trial import Job, StopReason, Trial, TrialConfig, TrialState

type EpochCallback = Callable[[int, int], None]
"""Receives the number of finished epochs and of planned ones."""
type BestEpochCallback = Callable[[Trainer[ModelConfig]], None]

_MAX_CAUSE_LENGTH = 200


def run_trial(
    job: Job, on_epoch: EpochCallback | None = None, on_best: BestEpochCallback | None = None
) -> Trial:
    """Run `job`. Every mode's trials run here, and a failure is a state, never a score.

    Args:
        job: What to run.
        on_epoch: Called after each epoch.
        on_best: Called with the trainer after each validation that improves on the earlier ones.
    """
    trial = Trial(job.key, job.model_config)
    config = job.trial_config
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    try:
        with use_compute_settings(config.seed, config.device):
            try:
                with use_deadline(job.abort_seconds):
                    _train_and_validate(job, trial, on_epoch, on_best)
            except TimeoutError:
                if not trial.scorer:
                    raise
                trial.stop_reason = StopReason.TIMEOUT
            if config.evaluates_test and trial.scorer:
                trial.test = config.create_test_evaluator(job.split).evaluate(trial.scorer)
    except RGCFError:
        raise
    except TimeoutError as error:
        trial = Trial(job.key, job.model_config, TrialState.ABORTED, str(error))
    except Exception as error:  # one bad config must not end the search
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:_MAX_CAUSE_LENGTH]}"
        trial = Trial(job.key, job.model_config, TrialState.FAILED, cause)
    trial.seconds = time.perf_counter() - start_time
    trial.cpu_seconds = time.process_time() - start_cpu_time
    if not job.keeps_scorer:
        trial.scorer = None
    return trial


def _train_and_validate(
    job: Job, trial: Trial, on_epoch: EpochCallback | None, on_best: BestEpochCallback | None
) -> None:
    device = job.trial_config.device
    objective = job.trial_config.objective
    start_time = read_clock(device)
    trainer = create_trainer(job.model_config, job.split.train, device)
    schedule = job.trial_config.get_schedule(job.model_config)
    evaluator = job.trial_config.create_valid_evaluator(job.split)
    cost = job.model_config.estimate_cost(job.split.train.shape)
    epochs_per_validation = cost.query_operations * len(evaluator.users) / cost.epoch_operations
    validation_seconds = 0.0
    best_score = -math.inf
    stale_count = 0

    for epoch in range(1, schedule.epoch_count + 1):
        check_deadline()
        epoch_start_time = read_clock(device)
        trainer.train_epoch()
        epoch_end_time = read_clock(device)
        if on_epoch:
            on_epoch(epoch, schedule.epoch_count)
        epoch_seconds = epoch_end_time - epoch_start_time
        # Until a validation has been timed, the epoch's time prices its operations.
        next_seconds = epoch_seconds + (
            trial.scoring_seconds or epoch_seconds * epochs_per_validation
        )
        is_late = epoch_end_time - start_time + next_seconds > job.timeout_seconds
        is_last = epoch == schedule.epoch_count
        is_due = epoch % schedule.validation_interval == 0
        if not (is_due or is_last or is_late or (epoch == 1 and schedule.validates_first_epoch)):
            continue

        scorer = freeze_scorer(trainer)
        scoring_start_time = read_clock(device)
        is_only_validation = is_last and not trial.curve
        validation = validate_scorer(
            evaluator, scorer, job.incumbent if is_only_validation else None
        )
        metrics = validation.metrics
        trial.scoring_seconds = (read_clock(device) - scoring_start_time) / validation.user_share
        trial.epoch_count = epoch
        trial.curve.append((epoch, metrics[objective.key]))
        trial.megabytes = max(trial.megabytes, psutil.Process().memory_info().rss / 1e6)
        stale_count += 1
        if objective.get_signed_score(metrics) > best_score or schedule.keeps_last_epoch:
            best_score = objective.get_signed_score(metrics)
            stale_count = 0
            trial.scorer = scorer
            trial.valid = metrics
            trial.validation = validation if validation.sample_metrics else None
            trial.best_epoch = epoch
            trial.loss = trainer.loss
            trial.training_seconds = scoring_start_time - start_time - validation_seconds
            if on_best:
                on_best(trainer)
        validation_seconds += time.perf_counter() - epoch_end_time

        if validation.user_share < 1:
            trial.stop_reason = StopReason.PRUNED
        if is_last:
            return
        if is_late:
            trial.stop_reason = StopReason.TIMEOUT
        elif stale_count == schedule.early_stopping_rounds:
            trial.stop_reason = StopReason.EARLY_STOPPING
        elif (
            _extrapolate_score(trial.curve, schedule.epoch_count, objective.sign)
            < job.pruning_threshold
        ):
            trial.stop_reason = StopReason.PRUNED
        if trial.stop_reason:
            return


def _extrapolate_score(curve: list[tuple[int, float]], epoch_count: int, sign: int) -> float:
    """Return an optimistic signed score at the last epoch, from the curve's recent slope."""
    if len(curve) < 2 or curve[-1][0] < epoch_count / 8:
        return math.inf
    middle_epoch, middle_value = curve[len(curve) // 2 - 1]
    last_epoch, last_value = curve[-1]
    slope = max(0.0, sign * (last_value - middle_value) / (last_epoch - middle_epoch))
    return max(sign * value for _, value in curve) + slope * (epoch_count - last_epoch)


def fit_model(
    model_config: ModelConfig,
    interactions: Interactions,
    trial_config: TrialConfig,
    timeout_seconds: float = math.inf,
    initial_scorer: Scorer | None = None,
) -> Scorer:
    """Train as a trial would, on all of `interactions`; see `train_without_validation`."""
    with use_compute_settings(trial_config.seed, trial_config.device):
        return train_without_validation(
            model_config, interactions, trial_config.device, timeout_seconds, initial_scorer
        )
