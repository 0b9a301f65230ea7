"""A budget for tests that run no search."""

from recbole_rgcf.tuning.budget import Budget
from recbole_rgcf.tuning.cost_model import CostModel
from recbole_rgcf.tuning.leaderboard import Leaderboard


def create_budget(split, trial_config, total_seconds=None, usable_megabytes=1000):
    """The budget's clock stays at 0 s."""
    cost_model = CostModel(split.train.shape, "cpu", 1, usable_megabytes)
    leaderboard = Leaderboard(trial_config.objective, baseline_score=0, allows_blend=False)
    return Budget(total_seconds, lambda: 0.0, split, trial_config, cost_model, leaderboard)
