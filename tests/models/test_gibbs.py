from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.models.factor_sampler import FactorSampler
from recbole_rgcf.models.gibbs import GibbsConfig, GibbsTrainer
from recbole_rgcf.models.query import UserProfiles
from recbole_rgcf.models.training import train_without_validation
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.runtime import limit_threads, use_seed
from tests.models.rating_checks import RATING_GENERATORS, assert_predictions_in_range
from tests.models.scoring import create_full_query


def test_vectors_are_drawn_from_the_exact_conditional():
    node_count = 20_000  # identical nodes, so each is one sample of the same distribution
    targets = torch.tensor([1.0, -2.0, 0.5])
    weights = torch.tensor([2.0, 1.0, 3.0])
    neighbor_vectors = torch.tensor([[9.0, 0.5], [9.0, -1.0], [9.0, 2.0]])
    prior_mean = torch.tensor([0.3, -0.2])
    sampler = FactorSampler(SparseMatrix.from_scipy(np.ones((node_count, 3))), width=2)
    sampler.precision = torch.tensor([1.0, 4.0])
    sampler.trend = prior_mean.expand(node_count, 2)
    for _ in range(15):  # each draw is correlated with the previous one
        sampler.sample_vectors(
            neighbor_vectors, weights.repeat(node_count), targets.repeat(node_count)
        )

    design = torch.column_stack([torch.ones(3), neighbor_vectors[:, 1]])
    covariance = torch.linalg.inv(design.T * weights @ design + sampler.precision.diag())
    mean = covariance @ (design.T @ (weights * targets) + sampler.precision * prior_mean)
    assert_close(sampler.means[0], mean)
    assert_close(sampler.vectors.mean(0), mean, atol=0.01, rtol=0)
    assert_close(sampler.vectors.T.cov(), covariance, atol=0.005, rtol=0)


@pytest.mark.parametrize("likelihood", ["gaussian", "ordinal"])
def test_burn_in_average_is_kept_until_there_are_enough_samples(splits, likelihood):
    split = splits["rating"]
    config = GibbsConfig(factors=4, epochs=80, likelihood=likelihood)
    query = UserProfiles.from_interactions(split.train).create_query(
        torch.tensor(split.valid.users)
    )
    items = torch.tensor(split.valid.items)
    rmse = {}
    with use_seed(2020):
        trainer = GibbsTrainer(config, split.train, "cpu")
        for epoch in range(1, 20):
            trainer.train_epoch()
            errors = trainer.build_scorer().score_pairs(query, items).numpy() - split.valid.ratings
            rmse[epoch] = np.sqrt(np.mean(errors**2))
    assert rmse[12] == rmse[13] == rmse[18] != rmse[19]
    assert rmse[19] < 1.1 * rmse[12]


def test_non_finite_sample_raises(splits):
    trainer = GibbsTrainer(GibbsConfig(factors=4), splits["rating"].train, "cpu")
    trainer.train_epoch()
    trainer.user_sampler.precision.fill_(-1e9)
    with pytest.raises(FloatingPointError):
        trainer.train_epoch()


@pytest.mark.parametrize("distribution", RATING_GENERATORS)
def test_ordinal_predictions_stay_in_the_rating_range(distribution):
    assert_predictions_in_range(GibbsConfig(epochs=8, likelihood="ordinal"), distribution)


def compute_rmse(scorer, training, pairs):
    predictions = scorer.score_items(create_full_query(training)).numpy()[pairs.users, pairs.items]
    return np.sqrt(np.mean((predictions - pairs.ratings) ** 2))


def generate_low_rank_ratings(row_count, noise_std):
    rng = np.random.default_rng(0)
    users, items = np.divmod(rng.choice(200 * 100, row_count, replace=False), 100)
    products = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 100))
    ratings = products[users, items] + rng.normal(0, noise_std, row_count)
    return Interactions(users + 1, items + 1, 201, 101, ratings.astype(np.float32))


def test_limit_on_the_noise_precision_leaves_low_noise_learnable():
    pairs = generate_low_rank_ratings(7000, noise_std=0.1)
    scorer = train_without_validation(GibbsConfig(factors=4, epochs=60), pairs[:6000])
    assert compute_rmse(scorer, pairs, pairs[6000:]) < 0.15


@pytest.mark.parametrize("likelihood", ["gaussian", "ordinal"])
def test_warm_start_learns_new_rows_and_ids_within_a_few_sweeps(likelihood):
    pairs = generate_low_rank_ratings(5000, noise_std=0.5)
    training, test = pairs[:4000], pairs[4000:]
    earlier = replace(training[training.users < 180], user_count=180)
    config = GibbsConfig(factors=4, epochs=40, likelihood=likelihood, noise="personal")
    short = replace(config, stop_after=4)
    initial = train_without_validation(config, earlier)
    warm, cold, full = (
        compute_rmse(scorer, training, test)
        for scorer in (
            train_without_validation(short, training, initial_scorer=initial),
            train_without_validation(short, training),
            train_without_validation(config, training),
        )
    )
    assert warm < 1.1 * full < cold


def test_chain_of_full_length_is_not_continued(splits):
    split = splits["rating"]
    config = GibbsConfig(factors=2, epochs=8)
    predictions = []
    for initial in (None, train_without_validation(config, split.train)):
        with use_seed(0):
            scorer = train_without_validation(config, split.whole, initial_scorer=initial)
        predictions.append(scorer.score_items(create_full_query(split.whole)))
    assert_close(*predictions)


def test_second_thread_does_not_change_the_chain(splits):
    pairs = splits["rating"].train
    config = GibbsConfig(factors=4, epochs=8, likelihood="ordinal", noise="personal")
    predictions = []
    for thread_count in (1, 2):
        with limit_threads(thread_count), use_seed(0):
            scorer = train_without_validation(config, pairs)
            assert torch.get_num_threads() == thread_count
        predictions.append(scorer.score_items(create_full_query(pairs)))
    assert_close(*predictions, atol=1e-3, rtol=0)
