import pytest

from recbole_rgcf.models.baselines import PopularityConfig
from recbole_rgcf.models.two_hop import TwoHopConfig
from recbole_rgcf.tuning import racing
from recbole_rgcf.tuning.runner import run_trial
from recbole_rgcf.tuning.trial import StopReason
from tests.tuning.jobs import create_job


def test_only_a_trial_that_trails_on_the_sample_is_pruned(splits, monkeypatch):
    split = splits["ranking"]
    configs = PopularityConfig(), TwoHopConfig()
    expected = [run_trial(create_job(split, config)).valid for config in configs]
    monkeypatch.setattr(racing, "_MIN_USER_COUNT", 0)
    weak, strong = (run_trial(create_job(split, config)) for config in configs)

    passed = run_trial(create_job(split, configs[1], incumbent=weak.validation))
    assert not passed.stop_reason
    assert passed.valid == pytest.approx(expected[1])

    pruned = run_trial(create_job(split, configs[0], incumbent=strong.validation))
    assert pruned.stop_reason is StopReason.PRUNED
    assert pruned.valid["recall@20"] == pytest.approx(expected[0]["recall@20"], abs=0.15)
    assert pruned.valid["recall@20"] < strong.valid["recall@20"]
