"""Search `feature_weight` after a fixed list of configs, none of which reads the item table."""

from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.tuning.budget import Budget
from recbole_rgcf.tuning.leaderboard import Leaderboard
from recbole_rgcf.tuning.samplers import Sampler
from recbole_rgcf.tuning.trial import Trial


class FeatureWeightSampler(Sampler):
    """The configs of `sampler`; then the best one that can use features gets more of them.

    Its `feature_weight` rises one step at a time while validation improves. Each step waits for all
    running trials, so the number of workers does not change the result.
    """

    def __init__(self, sampler: Sampler, leaderboard: Leaderboard, budget: Budget) -> None:
        super().__init__()
        self.skipped = sampler.skipped
        self._sampler = sampler
        self._leaderboard = leaderboard
        self._budget = budget
        self._asked: set[ModelConfig] = set()
        self._running_count = 0

    def ask(self) -> ModelConfig | None:
        config = self._sampler.ask()
        if not (config or self._running_count):
            config = self._select_neighbor()
        if config:
            self._asked.add(config)
            self._running_count += 1
        return config

    def tell(self, trial: Trial) -> None:
        self._running_count -= 1
        self._sampler.tell(trial)

    def _select_neighbor(self) -> ModelConfig | None:
        trials = self._leaderboard.get_ensemble_trials()
        neighbors = (next(trial.model_config.iterate_feature_neighbors(), None) for trial in trials)
        config = next(filter(None, neighbors), None)
        if not config or config in self._asked or self._budget.get_skip_reason(config):
            return None
        return config
