import pytest

from recbole_rgcf.data.interactions import DataShape
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.two_hop import TwoHopConfig
from recbole_rgcf.tuning.cost_model import CostCorrection, CostModel
from tests.tuning.jobs import create_trial

SHAPE = DataShape(100_000, 10_000, 5000)


@pytest.fixture
def cost_model():
    return CostModel(SHAPE, "cpu", 1, usable_megabytes=1000)


def test_measured_time_replaces_the_prior_and_scales_with_the_config(cost_model):
    cost_model.record_trial(create_trial(AlsConfig(), 0.5, training_seconds=7.0), 100)
    assert cost_model.estimate_training_seconds(AlsConfig(), 3) == pytest.approx(21)
    assert 14 < cost_model.estimate_training_seconds(AlsConfig(factors=256), 1) < 56


def test_pruned_scoring_times_do_not_lower_the_estimates_of_full_scoring(cost_model):
    user_count = 10**6

    def estimate_full_scoring():
        blended = cost_model.estimate_scoring_seconds(AlsConfig(), user_count, True)
        return blended, cost_model.estimate_scoring_seconds(TwoHopConfig(), user_count)

    expected = estimate_full_scoring()
    cost_model.record_trial(create_trial(AlsConfig(), 0.5, scoring_seconds=0.01), user_count)
    assert cost_model.estimate_scoring_seconds(AlsConfig(), user_count) == pytest.approx(0.01)
    assert estimate_full_scoring() == expected


def test_memory_correction_decides_whether_a_config_fits(cost_model):
    assert cost_model.get_memory_skip_reason(EaseConfig()) == ""  # 5000^2 floats are 100 MB
    corrected = CostModel(SHAPE, "cpu", 1, 1000, {"ease": CostCorrection(memory=20)})
    expected = "needs about 2.2 GB, and 1.0 GB is usable"
    assert corrected.get_memory_skip_reason(EaseConfig()) == expected
