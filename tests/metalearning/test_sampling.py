import pytest

from recbole_rgcf.metalearning.meta_ranker import MetaRanker
from recbole_rgcf.metalearning.pool import ConfigPool
from recbole_rgcf.metalearning.retrieval import Retrieval
from recbole_rgcf.metalearning.sampling import SamplingPlan, sample_configs
from recbole_rgcf.models.registry import FAMILIES
from tests.metalearning.trials import (
    DecayedTwoHopConfig,
    TemporalFamilyConfig,
    create_meta_features,
)


def test_short_fidelity_subsamples_by_default():
    assert SamplingPlan(1, "short", None).max_row_count == 20_000
    assert SamplingPlan(1, "full", None).max_row_count is None


@pytest.mark.parametrize("space", ["paper", "extended"])
def test_samples_share_half_and_extend_smaller_ones(space):
    pool = ConfigPool.from_overrides("ranking", space, {})
    first, second = (sample_configs(SamplingPlan(8, "full"), pool, name) for name in "ab")
    assert first[::2] == second[::2] and first[1::2] != second[1::2]
    assert sample_configs(SamplingPlan(5, "full"), pool, "a") == first[:5]


def test_rs10_strategy_has_72_configs():
    pool = ConfigPool.from_overrides("rating", "paper", {})
    assert len(set(sample_configs(SamplingPlan(99, "short", None, "rs10"), pool, "a"))) == 72


@pytest.mark.parametrize("space", ["paper", "extended"])
def test_retrieval_gives_own_configs(space):
    pool = ConfigPool.from_overrides("ranking", space, {"n_layers": 2})
    retrieval = Retrieval(pool, MetaRanker.load("ranking"), create_meta_features())
    configs = sample_configs(SamplingPlan(4, "short"), pool, "a", retrieval=retrieval)
    assert configs[1] == next(retrieval.iterate_shortlist())


@pytest.mark.parametrize("is_temporal", [False, True])
def test_only_temporal_split_samples_temporal_options(monkeypatch, is_temporal):
    monkeypatch.setitem(FAMILIES, "temporal_walk", TemporalFamilyConfig)
    monkeypatch.setitem(FAMILIES, "two_hop", DecayedTwoHopConfig)
    pool = ConfigPool.from_overrides("ranking", "extended", {}, is_temporal=is_temporal)
    configs = sample_configs(SamplingPlan(80, "full"), pool, "a", is_temporal)
    assert any(config.family == "temporal_walk" for config in configs) == is_temporal
    assert any(getattr(config, "test_decay", 1) != 1 for config in configs) == is_temporal
