"""The best trial of each model group so far. Only these keep their trained models."""

import json
import math

from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.tuning.trial import Trial

MAX_RELATIVE_GAP = 0.4
"""A trial further behind the best than this is not worth finishing or blending."""
MAX_MEMBER_COUNT = 5


def get_trial_sort_key(trial: Trial, objective: Objective) -> tuple[float, str]:
    """Return a key that sorts complete trials best first."""
    # A tie must depend neither on finishing order nor on the key, which hashes the test rows.
    return -objective.get_signed_score(trial.valid), json.dumps(trial.model_config.to_settings())


class Leaderboard:
    """
    Attributes:
        best_by_group: The best complete trial of each model group.
        allows_blend: Whether the final model may have several members.
        is_temporal: Whether the blend is the temporal reranker, to which a linear model that is
            weak alone still adds.
    """

    def __init__(
        self,
        objective: Objective,
        baseline_score: float,
        allows_blend: bool,
        is_temporal: bool = False,
    ) -> None:
        """`baseline_score` is the signed validation score from which gaps are scaled."""
        self.is_temporal = is_temporal
        self.objective = objective
        self.baseline_score = baseline_score
        self.allows_blend = allows_blend
        self.best_by_group: dict[str, Trial] = {}

    def get_signed_score(self, trial: Trial) -> float:
        return self.objective.get_signed_score(trial.valid)

    def _get_sort_key(self, trial: Trial) -> tuple[float, str]:
        return get_trial_sort_key(trial, self.objective)

    def add_trial(self, trial: Trial) -> None:
        """Keep `trial` if it is the best of its group, and free the model of the other one."""
        if trial.is_complete:
            group = trial.model_config.model_group
            best, other = sorted(
                [trial, self.best_by_group.get(group, trial)], key=self._get_sort_key
            )
            self.best_by_group[group] = best
            if other is not best:
                other.scorer = None

    def list_trials(self) -> list[Trial]:
        """Return the best trial of each group, best first."""
        return sorted(self.best_by_group.values(), key=self._get_sort_key)

    def _get_best_score_and_scale(self) -> tuple[float, float]:
        best = max(map(self.get_signed_score, self.best_by_group.values()))
        return best, max(best - self.baseline_score, 0.05 * abs(best), 1e-12)

    def compute_relative_gap(self, trial: Trial) -> float:
        """Return the gap to the best trial, relative to that trial's lead over the baseline."""
        best, scale = self._get_best_score_and_scale()
        return (best - self.get_signed_score(trial)) / scale

    def get_pruning_threshold(self, group: str) -> float:
        """Return the signed score that a new trial of `group` must be able to reach."""
        if group in self.best_by_group:
            return self.get_signed_score(self.best_by_group[group])
        if not self.best_by_group:
            return -math.inf
        best, scale = self._get_best_score_and_scale()
        return best - MAX_RELATIVE_GAP * scale

    def get_ensemble_trials(self) -> list[Trial]:
        """Return the trials that may enter the final model, best first."""
        trials = [
            trial
            for trial in self.list_trials()
            if self.compute_relative_gap(trial) < MAX_RELATIVE_GAP
            or (self.is_temporal and trial.model_config.is_linear)
        ]
        if not self.allows_blend:
            return trials[:1]
        trials = trials[:MAX_MEMBER_COUNT]
        # Content similarity is weak alone, and the only member that does not come from the events.
        others = [trial for trial in self.list_trials() if all(trial is not t for t in trials)]
        return trials + [trial for trial in others if trial.model_config.needs_item_features]
