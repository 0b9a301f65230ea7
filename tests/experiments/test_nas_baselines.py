import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import recbole_rgcf
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.experiments.nas_baselines import (
    NAS_STRATEGIES,
    PredictorSearch,
    create_nas_sampler,
    list_templates,
)
from recbole_rgcf.metalearning.sampling import list_rs10_configs
from recbole_rgcf.tuning.trial import Trial, TrialConfig, TrialState
from tests.regnas.budgets import create_budget


def create_sampler(strategy, count, split, space="paper"):
    trial_config = TrialConfig(Objective.create_default(split.task), seed=0)
    budget = create_budget(split, trial_config)
    return create_nas_sampler(strategy, count, space, {}, split, trial_config, budget)


@pytest.mark.parametrize("strategy", ["rl", "predictor"])
def test_sampler_minimizes_known_objective_and_avoids_failures(splits, strategy):
    """A random config matches 1/5 + 1/6 + 1/3 = 0.7 of the 3 options, and 1/4 of them fail."""
    sampler = create_sampler(strategy, 120, splits["rating"])
    match_counts = []
    for config in iter(sampler.ask, None):
        options = {config.aggregation, config.activation, config.interaction}
        match_count = len(options & {"gat", "tanh", "dot"})
        if config.n_layers == 4:
            sampler.tell(Trial("", config, TrialState.FAILED))
            match_counts.append(0)
        else:
            sampler.tell(Trial("", config, valid={"rmse": 3 - match_count}))
            match_counts.append(match_count)
    assert len(match_counts) == 120
    assert np.mean(match_counts[-20:]) > 2


def test_rs10_sampler_ends_after_72_distinct_architectures(splits):
    configs = list(iter(create_sampler("rs10", None, splits["rating"]).ask, None))
    assert len(configs) == 72
    assert set(configs) == set(list_rs10_configs("rating"))


@pytest.mark.parametrize("strategy", ["random", "rl", "predictor"])
def test_gnn_space_is_searched_with_its_recipe(splits, strategy):
    configs = list(iter(create_sampler(strategy, 30, splits["ranking"], "gnn").ask, None))
    assert len(set(configs)) == 30 and {config.family for config in configs} == {"residual"}
    assert len({config.learning_rate for config in configs}) == 4


def test_overrides_apply_to_every_config():
    configs = islice(
        PredictorSearch(list_templates("rating", "paper", {}), {"aggregation": "none"}, 0), 20
    )
    assert {config.aggregation for config in configs} == {"none"}


def test_unknown_strategy_is_rejected(splits):
    with pytest.raises(SettingsError, match="Did you mean 'random'"):
        create_sampler("randm", 1, splits["rating"])


@pytest.mark.parametrize("strategy", NAS_STRATEGIES)
def test_search_mode_saves_model(run_cli, csv_file, strategy):
    flags = "--mode=search", f"--dataset={csv_file}", f"--strategy={strategy}", "--trials=2"
    overrides = "--epochs=2", "--n_layers=1", "--n_components=1", "--embedding_size=64"
    assert run_cli(*flags, *overrides, "--task=rating", "--output=out")[0] == 0
    assert len(json.loads(Path("out/result.json").read_text())["trials"]) == 2
    assert len(recbole_rgcf.load("out").recommend("u1")) == 10
