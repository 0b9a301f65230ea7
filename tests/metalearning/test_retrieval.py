from itertools import islice
from pathlib import Path

import pytest

from recbole_rgcf.metalearning.meta_ranker import MetaRanker
from recbole_rgcf.metalearning.pool import ConfigPool
from recbole_rgcf.metalearning.retrieval import Retrieval
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.two_hop import TwoHopConfig
from tests.metalearning.trials import (
    DecayedTwoHopConfig,
    TemporalFamilyConfig,
    create_meta_features,
)


@pytest.fixture(scope="module")
def retrieve_pool():
    meta_ranker = MetaRanker.load(
        "ranking", Path(__file__).parents[1] / "stored/1/ranker.safetensors"
    )
    return lambda pool: Retrieval(pool, meta_ranker, create_meta_features())


def list_configs(*families):
    return [config for family in families for config in family.list_configs("ranking")]


def test_shortlist_alternates_groups_in_order_of_score(retrieve_pool):
    configs = list_configs(EaseConfig, AlsConfig)
    retrieval = retrieve_pool(ConfigPool("ranking", configs))
    scores = dict(zip(configs, retrieval.score_configs(configs), strict=True))
    ranked = sorted(configs, key=lambda config: -scores[config])
    best_group = [config for config in ranked if config.family == ranked[0].family]
    other_group = [config for config in ranked if config.family != ranked[0].family]
    shortlist = list(retrieval.iterate_shortlist())
    assert shortlist[:20:2] == best_group[:10] and shortlist[1:20:2] == other_group[:10]
    assert len(shortlist) == len(configs)


def test_configs_that_overrides_make_equal_come_once(retrieve_pool):
    pool = ConfigPool.from_overrides("ranking", "extended", {"family": "als", "factors": 20})
    shortlist = list(retrieve_pool(pool).iterate_shortlist())
    assert len(shortlist) == len(set(shortlist)) == len(pool) / 6


def test_unknown_family_follows_best_group_and_starts_from_default(retrieve_pool):
    known_configs = list_configs(EaseConfig, AlsConfig, TwoHopConfig)
    known_best = list(
        islice(retrieve_pool(ConfigPool("ranking", known_configs)).iterate_shortlist(), 3)
    )
    new_configs = list_configs(TemporalFamilyConfig)
    retrieval = retrieve_pool(ConfigPool("ranking", new_configs + known_configs))
    expected = [known_best[0], TemporalFamilyConfig(), *known_best[1:]]
    assert list(islice(retrieval.iterate_shortlist(), 4)) == expected
    assert set(retrieval.score_configs(new_configs)) == {0}


def test_unknown_hyperparameter_changes_no_score_and_starts_from_default(retrieve_pool):
    configs = DecayedTwoHopConfig().expand_grid({"test_decay": (0.5, 0.8, 1.0)})
    retrieval = retrieve_pool(ConfigPool("ranking", configs))
    assert set(retrieval.scores) == set(retrieval.score_configs([TwoHopConfig()]))
    assert next(retrieval.iterate_shortlist()) == DecayedTwoHopConfig()
