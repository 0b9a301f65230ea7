import itertools

import pytest

from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.two_hop import TwoHopConfig
from recbole_rgcf.tuning.leaderboard import Leaderboard
from tests.tuning.jobs import RANKING, create_trial


def create_leaderboard(trials, allows_blend=True):
    leaderboard = Leaderboard(RANKING.objective, 0.1, allows_blend)
    for trial in trials:
        leaderboard.add_trial(trial)
    return leaderboard


def test_tie_depends_on_neither_order_nor_keys():
    configs = EaseConfig(), EaseConfig(penalty=3.0), TwoHopConfig()
    rankings = set()
    for order, keys in itertools.product(itertools.permutations(configs), ("abc", "cba")):
        trials = [create_trial(config, 0.5, key) for config, key in zip(order, keys, strict=True)]
        rankings.add(tuple(t.model_config for t in create_leaderboard(trials).list_trials()))
    assert len(rankings) == 1


def test_only_the_best_trial_of_a_group_keeps_its_scorer():
    trials = [create_trial(EaseConfig(), recall, scorer=object()) for recall in (0.2, 0.4, 0.3)]
    assert create_leaderboard(trials).list_trials() == [trials[1]]
    assert [trial.scorer is not None for trial in trials] == [False, True, False]


def test_gap_is_relative_to_the_lead_over_the_baseline():
    recalls = {EaseConfig(): 0.6, TwoHopConfig(): 0.5, AlsConfig(): 0.3}
    trials = list(itertools.starmap(create_trial, recalls.items()))
    leaderboard = create_leaderboard(trials)
    assert list(map(leaderboard.compute_relative_gap, trials)) == pytest.approx([0, 0.2, 0.6])
    assert leaderboard.get_ensemble_trials() == trials[:2]
    assert leaderboard.get_pruning_threshold("als") == 0.3
    assert leaderboard.get_pruning_threshold("spectral") == pytest.approx(0.4)
    assert create_leaderboard(trials, allows_blend=False).get_ensemble_trials() == trials[:1]
