from types import SimpleNamespace

import numpy as np
import pytest

from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.gibbs import GibbsConfig
from recbole_rgcf.models.spectral import SpectralConfig
from recbole_rgcf.models.two_hop import TwoHopConfig
from recbole_rgcf.tuning.leaderboard import Leaderboard
from recbole_rgcf.tuning.samplers import LocalSearchSampler, SequentialSampler, order_first_trials
from tests.tuning.jobs import RANKING, create_trial

BUDGET = SimpleNamespace(
    get_skip_reason=lambda config: "is too slow" if config.family == "als" else "",
    get_memory_skip_reason=lambda _: "",
    estimate_trial_seconds=lambda _: 1.0,
    estimate_member_seconds=lambda _: 1.0,
    get_remaining_seconds=lambda: 100.0,
)
"""A budget that affords everything except ALS."""


@pytest.mark.parametrize(
    ("remaining_seconds", "expected"),
    [(100, [32, 16, 8, 4]), (40, [16, 8, 4, 32]), (1, [8, 4, 16, 32])],
)
def test_first_trial_is_the_best_affordable_or_nearly_cheapest(remaining_seconds, expected):
    seconds = {32: 22, 16: 10, 8: 6.5, 4: 5}
    configs = [GibbsConfig(factors=factors) for factors in seconds]
    ordered = order_first_trials(configs, lambda each: seconds[each.factors], remaining_seconds)
    assert [config.factors for config in ordered] == expected


def test_sequential_sampler_always_starts_its_first_config():
    configs = [AlsConfig(), AlsConfig(factors=8), EaseConfig(), EaseConfig(penalty=3.0)]
    sampler = SequentialSampler(configs, 2, BUDGET)
    assert list(iter(sampler.ask, None)) == [configs[0], configs[2]]
    assert sampler.skipped == {configs[1]: "is too slow"}


def test_local_search_finds_the_optimum_without_repeats_and_keeps_overrides():
    leaderboard = Leaderboard(RANKING.objective, 0.0, allows_blend=True)
    starts = {"als": [AlsConfig()], "ease": [EaseConfig(user_damping=0.0)]}
    sampler = LocalSearchSampler(
        starts, lambda configs: np.zeros(len(configs)), {"user_damping": 0}, BUDGET, leaderboard
    )
    asked = []
    for config in iter(sampler.ask, None):
        asked.append(config)
        distance = abs(np.log10(config.penalty) - 3) + abs(config.penalty_growth - 0.75)
        trial = create_trial(config, 1 - 0.1 * distance + config.user_damping)
        leaderboard.add_trial(trial)
        sampler.tell(trial)
    expected = EaseConfig(penalty=1000.0, penalty_growth=0.75, user_damping=0.0)
    assert leaderboard.list_trials()[0].model_config == expected
    assert len(asked) == len(set(asked)) < 7 * 4
    assert sampler.skipped == {AlsConfig(): "is too slow"}


@pytest.mark.parametrize(
    ("required_group", "expected"),
    [(None, ["ease", "two_hop", "spectral"]), ("spectral", ["ease", "spectral", "two_hop"])],
)
def test_required_group_starts_second(required_group, expected):
    starts = {each.family: [each] for each in (EaseConfig(), TwoHopConfig(), SpectralConfig())}
    leaderboard = Leaderboard(RANKING.objective, 0.0, allows_blend=True)
    sampler = LocalSearchSampler(starts, None, {}, BUDGET, leaderboard, False, required_group)
    assert [config.family for config in iter(sampler.ask, None)] == expected
