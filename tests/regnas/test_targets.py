import numpy as np
import pytest
import torch

from recbole_rgcf.errors import SearchError
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.models.gnn.config import create_paper_config
from recbole_rgcf.regnas.pairs import PairSample
from recbole_rgcf.regnas.targets import (
    compute_generator_target,
    compute_laplacian_target,
    create_random_target,
)
from recbole_rgcf.tuning.trial import TrialConfig


@pytest.mark.parametrize(("task", "width"), [("ranking", 64), ("rating", 1)])
def test_targets_are_standardized_principal_components(splits, task, width):
    pairs = PairSample.from_interactions(splits[task].train, seed=0)
    generator = create_paper_config(task, aggregation="gcn", interaction="concat_mlp", epochs=2)
    trial_config = TrialConfig(Objective.create_default(task))
    for target, item_scores in (
        compute_generator_target(generator, pairs, trial_config),
        create_random_target(pairs, seed=0),
        compute_laplacian_target(pairs),
    ):
        assert target.shape == (len(pairs), width)
        assert item_scores.shape == (len(pairs.query), pairs.graph_rows.item_count)
        assert target.dtype == torch.float32
        assert target.square().mean().item() == pytest.approx(1, abs=1e-5)
        covariance = (target.T @ target).numpy() / len(target)
        np.testing.assert_allclose(covariance, np.diag(covariance.diagonal()), atol=1e-4)
        np.testing.assert_allclose(target.mean(0), 0, atol=1e-4)


def test_diverged_generator_raises_search_error(splits):
    pairs = PairSample.from_interactions(splits["rating"].train, seed=0)
    generator = create_paper_config("rating", learning_rate=1e30, epochs=5)
    with pytest.raises(SearchError, match="generator trial failed"):
        compute_generator_target(generator, pairs, TrialConfig(Objective.create_default("rating")))
