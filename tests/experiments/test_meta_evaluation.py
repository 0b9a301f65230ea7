import itertools

import numpy as np
import pandas as pd
import pytest

from recbole_rgcf.errors import StorageError
from recbole_rgcf.experiments.meta_evaluation import compute_measures, run_meta_evaluation
from tests.metalearning.trials import QUICK_CONFIG, create_density_trials


def test_random_regret_is_mean_over_all_subsets():
    rng = np.random.default_rng(0)
    group = pd.DataFrame({"task": "rating", "valid": rng.random(7), "test": rng.random(7)})
    regrets = [
        compute_measures(np.isin(range(7), subset) * 1.0, group)[2:]
        for subset in itertools.combinations(range(7), 5)
    ]
    assert compute_measures(None, group)[2:] == pytest.approx(np.mean(regrets, 0))
    assert compute_measures(-group["test"].to_numpy(), group)[:2] == pytest.approx([1, 0])


def test_meta_ranker_beats_random_on_held_out_families():
    table = run_meta_evaluation(create_density_trials(), QUICK_CONFIG, 0).set_index("selector")
    assert len(table) == 7 and (table["datasets"] == 6).all()
    assert table.loc["ranker", "regret@1"] < table.loc["random", "regret@1"] / 2
    assert table.loc["train all", "regret@1"] == 0


def test_one_family_is_rejected():
    with pytest.raises(StorageError, match="two families"):
        run_meta_evaluation(create_density_trials().assign(dataset="shop-1"), QUICK_CONFIG, 0)
