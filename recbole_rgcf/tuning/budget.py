"""Wall time for the whole command: what each stage may take, given what must follow it."""

import math
from collections.abc import Callable, Sequence

from recbole_rgcf.config import Space
from recbole_rgcf.data.interactions import Split
from recbole_rgcf.ensemble.graph_features import EMBEDDING_CONFIG, count_feature_operations
from recbole_rgcf.ensemble.new_item_signals import count_signal_operations
from recbole_rgcf.ensemble.reranker import selects_candidates
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.base import ModelConfig, count_operations
from recbole_rgcf.models.graph_filter import GraphFilterConfig
from recbole_rgcf.tuning.cost_model import CostModel
from recbole_rgcf.tuning.leaderboard import MAX_MEMBER_COUNT, Leaderboard
from recbole_rgcf.tuning.trial import MAX_VALID_USER_COUNT, Trial, TrialConfig

_PLANNED_SHARE = 0.93  # of the budget, since estimates err in both directions
_OVERRUN_SHARE = 0.12  # of the budget, by which a stage may exceed the plan before it is aborted
_OVERRUN_SECONDS = 2.0
_REFIT_COST_RATIO = 1.3  # all rows over the training rows, with a margin
_WINDOW_COST_RATIO = 0.8  # an earlier validation window has fewer training rows
_MAX_WINDOW_COUNT = 4
_VIEW_COUNT = 3  # of a linear member of the temporal reranker
_BLEND_SCORING_RATIO = 1.5  # scoring inside the temporal reranker over scoring alone
_STATIC_SCORING_RATIO = 1.15
_MAX_BLEND_SHARE = 0.4
_MAX_SIGNAL_SHARE = 0.4
_SAVING_SECONDS_PER_MEGABYTE = 1e-3
_MIN_EPOCH_SHARE = 0.3
_MAX_TEST_SCORE_COUNT = 1 << 32  # users times items; time is reserved for a sample of this size
_GPU_SPEEDUP = 6
_MIN_SHORTENED_SECONDS = 20
_LARGE_ROW_COUNT = 1_000_000  # further rows add less to the fixed stages, whose overheads are paid


def get_default_budget(row_count: int, space: Space, ranks_on_gpu: bool = False) -> float:
    """Return 30 s for 100,000 rows, growing sublinearly; the paper's recipe gets ten times that.

    On a GPU, a long ranking search reaches the same score in a sixth of the time. Rating trials
    are only about twice as fast there, so they keep the time.
    """
    seconds = max(10, 30 * (row_count / 1e5) ** 0.7)
    if ranks_on_gpu:
        seconds = min(seconds, max(_MIN_SHORTENED_SECONDS, seconds / _GPU_SPEEDUP))
    return float(round(seconds) * (10 if space == "paper" else 1))


class Budget:
    """
    Attributes:
        total_seconds: The user's budget; infinite if there is none.
        window_count: How many validation windows are planned for the temporal reranker.
        cold_start_seconds: Reserved at the end, to extend the model to ids with only features.
    """

    def __init__(
        self,
        total_seconds: float | None,
        get_elapsed_seconds: Callable[[], float],
        split: Split,
        trial_config: TrialConfig,
        cost_model: CostModel,
        leaderboard: Leaderboard,
        refit_count: int = 1,
    ) -> None:
        """`refit_count` is how many times the chosen model is trained again after the search."""
        self.total_seconds = total_seconds or math.inf
        self.get_elapsed_seconds = get_elapsed_seconds
        self._trial_config = trial_config
        self._cost_model = cost_model
        self._leaderboard = leaderboard
        self._refit_count = refit_count
        self._valid_user_count = len(trial_config.create_valid_evaluator(split).users)
        test_user_count = len(trial_config.create_test_evaluator(split).users)
        sample_size = max(MAX_VALID_USER_COUNT, _MAX_TEST_SCORE_COUNT // split.train.item_count)
        self._test_user_count = min(test_user_count, sample_size)
        self._plans_test_sample = sample_size < test_user_count
        fits_reranker = leaderboard.allows_blend and split.task == "ranking"
        self._is_temporal = fits_reranker and split.is_temporal
        self._is_static = fits_reranker and not split.is_temporal
        needed_count = math.ceil(MAX_VALID_USER_COUNT / max(self._valid_user_count, 1))
        self.window_count = min(needed_count, _MAX_WINDOW_COUNT) if self._is_temporal else 1
        element_count = 1200 * len(split.whole) + 1800 * min(len(split.whole), _LARGE_ROW_COUNT)
        row_seconds = count_operations(elementwise=element_count) * cost_model.prior_rate
        self._finalization_seconds = 0.5 + row_seconds + 0.7 * fits_reranker
        self._finalization_seconds += self._is_temporal * (1 + self.window_count * row_seconds)
        self.cold_start_seconds = 0.0
        if split.task == "ranking" and (split.train.item_features or split.train.user_features):
            self.cold_start_seconds = 1 + 3 * row_seconds
        if (
            split.task == "ranking" and split.whole.item_features
        ):  # the saved model's, and the test's
            signal_seconds = count_signal_operations(split.whole) * cost_model.prior_rate
            self.cold_start_seconds += min(
                2 * signal_seconds, _MAX_SIGNAL_SHARE * self.total_seconds
            )

    def _get_refit_ratio(self, config: ModelConfig) -> float:
        """The time of all later fits of a trial's config, relative to the trial's own."""
        earlier_window_count = self._leaderboard.allows_blend * (self.window_count - 1)
        refit_ratio = _REFIT_COST_RATIO * config.refit_epoch_share
        return refit_ratio * self._refit_count + _WINDOW_COST_RATIO * earlier_window_count

    @property
    def is_limited(self) -> bool:
        return self.total_seconds < math.inf

    def get_remaining_seconds(self) -> float:
        planned_seconds = _PLANNED_SHARE * self.total_seconds - self.cold_start_seconds
        return planned_seconds - self.get_elapsed_seconds()

    def get_refit_seconds(self) -> float:
        """Return the time for refits, once the blend and the test are done."""
        return self.get_remaining_seconds() - self._finalization_seconds / 2

    def compute_abort_seconds(self, reserved_seconds: float = 0.0) -> float:
        """Return when to abort a stage, so that the later ones still get `reserved_seconds`."""
        overrun_seconds = _OVERRUN_SHARE * self.total_seconds + _OVERRUN_SECONDS
        return self.get_refit_seconds() + overrun_seconds - reserved_seconds

    def compute_test_seconds(self, reserved_seconds: float) -> float:
        """Return the time for the test, so that the refit still gets `reserved_seconds`."""
        if self._plans_test_sample:  # a larger sample is not worth an overrun
            return self.get_refit_seconds() - reserved_seconds
        return (self.get_refit_seconds() + self.compute_abort_seconds()) / 2 - reserved_seconds

    def estimate_one_refit_seconds(self, trials: Sequence[Trial]) -> float:
        """Return the time to fit `trials` to all rows."""
        return _REFIT_COST_RATIO * sum(
            t.training_seconds * t.model_config.refit_epoch_share for t in trials
        )

    def estimate_refit_seconds(self, trials: Sequence[Trial]) -> float:
        """Return the time for all refits of `trials` after the blend is chosen."""
        return self._refit_count * self.estimate_one_refit_seconds(trials)

    def compute_window_seconds(self, trials: Sequence[Trial]) -> float:
        """Return the time for more validation windows, before `trials` are tested and refitted."""
        test_seconds = sum(
            self._estimate_blend_seconds(trial.model_config, self._test_user_count)
            for trial in trials
        )
        return self.compute_test_seconds(self.estimate_refit_seconds(trials)) - test_seconds - 1

    def _estimate_blend_seconds(self, config: ModelConfig, user_count: int | None = None) -> float:
        """By default, for the users of every validation window and of the test."""
        user_count = (
            user_count or self.window_count * self._valid_user_count + self._test_user_count
        )
        if self._is_temporal and config.is_linear:
            user_count *= _VIEW_COUNT
        seconds = self._cost_model.estimate_scoring_seconds(
            config, user_count, scores_all_items=True
        )
        return seconds * (_STATIC_SCORING_RATIO if self._is_static else _BLEND_SCORING_RATIO)

    def _estimate_embedding_seconds(self) -> float:
        """Return the time for one fit of the static reranker's own factor model."""
        epoch_count = self._is_static * EMBEDDING_CONFIG.planned_epoch_count
        return self._cost_model.estimate_training_seconds(EMBEDDING_CONFIG, epoch_count)

    def _estimate_ensemble_seconds(self, configs: Sequence[ModelConfig]) -> float:
        """Return the time that a blend of `configs` takes, apart from its members' refits."""
        if not self._is_static:
            return sum(map(self._estimate_blend_seconds, configs))
        cost_model = self._cost_model
        is_factor_model = [
            not c.is_linear or cost_model.estimate_cost(c).prunes_items for c in configs
        ]
        selecting_configs = [
            config
            for index, config in enumerate(configs)
            if selects_candidates(index, is_factor_model[index], cost_model.shape.item_count)
        ]
        filter_count = sum(isinstance(config, GraphFilterConfig) for config in configs)
        vector_model_count = 1 + filter_count + sum(is_factor_model)
        query_count = vector_model_count * (self._valid_user_count + self._test_user_count)
        return (
            sum(map(self._estimate_blend_seconds, selecting_configs))
            + query_count * count_feature_operations(cost_model.shape) * cost_model.prior_rate
            + (1 + self._refit_count) * self._estimate_embedding_seconds()
        )

    def _estimate_saving_seconds(self, config: ModelConfig) -> float:
        return self._cost_model.estimate_cost(config).megabytes * _SAVING_SECONDS_PER_MEGABYTE

    def can_afford_blend(self) -> bool:
        """Testing a blend scores every user with each member, which can starve the search."""
        seconds = 2 * self._estimate_blend_seconds(AlsConfig(factors=64))
        seconds += (1 + self._refit_count) * self._estimate_embedding_seconds()
        return seconds < _MAX_BLEND_SHARE * self.total_seconds

    def estimate_reserved_seconds(self, winner: ModelConfig | None = None) -> float:
        """Return the seconds to blend, test, refit and save the leaderboard's ensemble trials.

        If `winner` is given, it replaces the trial with the same `model_group`, or all of them if
        there can be no blend. Its own refit is not counted.
        """
        trials = self._leaderboard.get_ensemble_trials()
        if winner:
            others = [t for t in trials if t.model_config.model_group != winner.model_group]
            trials = others[: MAX_MEMBER_COUNT - 1] if self._leaderboard.allows_blend else []
        configs = [trial.model_config for trial in trials] + ([winner] if winner else [])
        test_seconds = (
            self._cost_model.estimate_scoring_seconds(config, self._test_user_count)
            for config in configs
        )
        return (
            self._finalization_seconds
            + sum(map(self._estimate_saving_seconds, configs))
            + sum(self._get_refit_ratio(t.model_config) * t.training_seconds for t in trials)
            + sum(trial.training_seconds for trial in trials if trial.scorer is None)
            + max(test_seconds, default=0)
            + (len(configs) > 1) * self._estimate_ensemble_seconds(configs)
        )

    def estimate_trial_seconds(self, config: ModelConfig) -> float:
        """Return the seconds for a trial that runs all its epochs."""
        schedule = self._trial_config.get_schedule(config)
        training = self._cost_model.estimate_training_seconds(config, schedule.epoch_count)
        scoring = self._cost_model.estimate_scoring_seconds(config, self._valid_user_count)
        return training + schedule.validation_count * scoring

    def estimate_member_seconds(self, config: ModelConfig) -> float:
        """Return all the seconds that `config` takes, if its trial enters the final model."""
        return (
            self.estimate_trial_seconds(config) * (1 + self._get_refit_ratio(config))
            + self._leaderboard.allows_blend * self._estimate_blend_seconds(config)
            + self._estimate_saving_seconds(config)
        )

    def compute_trial_timeout(self, config: ModelConfig) -> float:
        """Return the longest trial after which the run ends in time, whether it wins or loses."""
        remaining = self.get_remaining_seconds()
        if_best = (remaining - self.estimate_reserved_seconds(config)) / (
            1 + self._get_refit_ratio(config)
        )
        return min(if_best, remaining - self.estimate_reserved_seconds())

    def get_memory_skip_reason(self, config: ModelConfig) -> str:
        """Return why `config` does not fit in memory, or "" if it does."""
        return self._cost_model.get_memory_skip_reason(config)

    def get_skip_reason(self, config: ModelConfig) -> str:
        """Return why `config` should not be started, or "" if it can be."""
        if reason := self.get_memory_skip_reason(config):
            return reason
        seconds = self.estimate_trial_seconds(config)
        is_first_of_group = config.model_group not in self._leaderboard.best_by_group
        if is_first_of_group and self._trial_config.get_schedule(config).epoch_count > 1:
            seconds *= _MIN_EPOCH_SHARE  # a group's first trial is useful even if stopped early
        if seconds <= (timeout := self.compute_trial_timeout(config)):
            return ""
        return f"needs about {seconds:.1f} s, and the budget leaves {max(timeout, 0):.1f} s"

    def record_trial(self, trial: Trial) -> None:
        """Correct the estimates by the times of `trial`."""
        self._cost_model.record_trial(trial, self._valid_user_count)
