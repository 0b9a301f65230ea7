"""What every model family must do. A new family adds one line to `CASES`."""

from dataclasses import replace
from enum import Enum

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from recbole_rgcf.ensemble.blend import BlendConfig
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.baselines import (
    BiasesConfig,
    MeanConfig,
    PopularityConfig,
    get_baseline_config,
)
from recbole_rgcf.models.content import ContentConfig
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.gibbs import GibbsConfig
from recbole_rgcf.models.gnn.config import GnnConfig, create_paper_config
from recbole_rgcf.models.gnn.residual_config import ResidualConfig
from recbole_rgcf.models.graph_filter import GraphFilterConfig
from recbole_rgcf.models.registry import FAMILIES
from recbole_rgcf.models.spectral import SpectralConfig
from recbole_rgcf.models.temporal_baselines import BuyAgainConfig, TrendingConfig
from recbole_rgcf.models.transitions import TransitionsConfig
from recbole_rgcf.models.two_hop import TwoHopConfig
from recbole_rgcf.models.variational import VariationalConfig
from recbole_rgcf.storage.migrations import Format
from recbole_rgcf.storage.tensor_file import read_tensor_file, write_tensor_file
from recbole_rgcf.storage.wire import decode_value, encode_value
from recbole_rgcf.tuning.runner import fit_model, run_trial
from tests.models.scoring import create_full_query
from tests.tuning.jobs import create_job


class FoldIn(Enum):
    """How well a known user's history, sent as a new user's, gives that user's scores."""

    EXACT = "exact"
    CLOSE = "close"
    NONE = "none"  # a history holds no ratings


def create_blend(*members):
    return BlendConfig(members=members, weights=(0, 0) + (1, 0.1) * 2 * len(members))


MLP = {"aggregation": "gat", "interaction": "concat_mlp", "activation": "tanh", "bias": True}
RANKING_MLP = create_paper_config("ranking", epochs=30, learning_rate=0.01, n_layers=1, **MLP)
RATING_MLP = create_paper_config("rating", aggregation="sage", interaction="sum_mlp", epochs=40)
RESIDUAL = ResidualConfig(embedding_size=16, temperature=0.3, epochs=12)
ORDINAL = GibbsConfig(factors=4, epochs=40, likelihood="ordinal", noise="personal")
RATING_MEMBERS = BiasesConfig(), GibbsConfig(factors=2, epochs=20)
TEMPORAL_BLEND = BlendConfig.from_feature_weights(
    (TransitionsConfig(), AlsConfig(factors=8, history_view="harmonic")),
    {"transitions: harmonic": (1, 0.1, 0), "als: score": (0.2, 0, 0), "trend 0.1": (2, 0, 0.1)},
)

STATIC_BLEND = BlendConfig.from_feature_weights(
    (TwoHopConfig(), GraphFilterConfig(factors=8)),
    {
        "two_hop z-score": (3, 0.1),
        "graph_filter cosine": (1, 0),
        "embedding max similarity": (1, 0.1),
    },
)

CASES = {
    "popularity": ("ranking", PopularityConfig(), FoldIn.EXACT),
    "ease": ("ranking", EaseConfig(penalty=30.0), FoldIn.EXACT),
    "two_hop": ("ranking", TwoHopConfig(), FoldIn.EXACT),
    "spectral": ("ranking", SpectralConfig(factors=8), FoldIn.EXACT),
    "graph_filter": ("ranking", GraphFilterConfig(factors=8), FoldIn.EXACT),
    "als": ("ranking", AlsConfig(factors=8, penalty=5.0), FoldIn.CLOSE),
    "gnn-softmax": ("ranking", GnnConfig(epochs=12, batches=4), FoldIn.CLOSE),
    "gnn-bpr": ("ranking", GnnConfig(loss="bpr", epochs=24, batches=2), FoldIn.CLOSE),
    "gnn-mlp": ("ranking", RANKING_MLP, FoldIn.CLOSE),
    "residual-softmax": ("ranking", RESIDUAL, FoldIn.CLOSE),
    "residual-squared": ("ranking", replace(RESIDUAL, loss="squared", penalty=5.0), FoldIn.CLOSE),
    "blend-closed": ("ranking", create_blend(TwoHopConfig(), EaseConfig()), FoldIn.EXACT),
    "blend-trained": ("ranking", create_blend(TwoHopConfig(), AlsConfig(factors=8)), FoldIn.CLOSE),
    "blend-vectors": ("ranking", STATIC_BLEND, FoldIn.EXACT),
    "trending": ("time", TrendingConfig(), FoldIn.EXACT),
    "buy_again": ("repeats", BuyAgainConfig(), FoldIn.EXACT),
    "transitions": ("time", TransitionsConfig(history_view="exponential"), FoldIn.EXACT),
    "history-view": ("time", EaseConfig(history_view="harmonic"), FoldIn.EXACT),
    "fit-decay": ("time", TwoHopConfig(fit_decay=30.0), FoldIn.EXACT),
    "blend-temporal": ("time", TEMPORAL_BLEND, FoldIn.EXACT),
    "content": ("features", ContentConfig(), FoldIn.EXACT),
    "ease-features": ("features", EaseConfig(feature_weight=2.0), FoldIn.EXACT),
    "als-features": ("features", AlsConfig(factors=8, feature_weight=2.0), FoldIn.CLOSE),
    "two_hop-features": ("features", TwoHopConfig(feature_weight=2.0), FoldIn.EXACT),
    "spectral-features": ("features", SpectralConfig(factors=8, feature_weight=2.0), FoldIn.EXACT),
    "gnn-features": ("features", GnnConfig(epochs=12, batches=4, feature_weight=1.0), FoldIn.CLOSE),
    "residual-features": ("features", replace(RESIDUAL, feature_weight=1.0), FoldIn.CLOSE),
    "residual-mse": ("rating", ResidualConfig.list_configs("rating")[0], FoldIn.NONE),
    "mean": ("rating", MeanConfig(), FoldIn.EXACT),
    "biases": ("rating", BiasesConfig(), FoldIn.NONE),
    "variational": ("rating", VariationalConfig(epochs=100), FoldIn.NONE),
    "gibbs": ("rating", GibbsConfig(factors=4, epochs=40), FoldIn.NONE),
    "gibbs-ordinal": ("rating", ORDINAL, FoldIn.NONE),
    "gnn-mse": ("rating", RATING_MLP, FoldIn.NONE),
    "blend-rating": (
        "rating",
        BlendConfig(members=RATING_MEMBERS, weights=(0.5,) * 2),
        FoldIn.NONE,
    ),
}


def test_every_family_has_a_case():
    built_in = {name for name, cls in FAMILIES.items() if "integrations" not in cls.__module__}
    assert {config.family for _, config, _ in CASES.values()} == built_in


@pytest.fixture(scope="module", params=CASES.values(), ids=list(CASES))
def case(request):
    return request.param


@pytest.fixture(scope="module")
def job(case, splits):
    split_name, model_config, _ = case
    return create_job(splits[split_name], model_config)


@pytest.fixture(scope="module")
def trial(job):
    result = run_trial(job)
    assert result.is_complete, result.status
    return result


@pytest.fixture
def query(job):
    return create_full_query(job.split.train)


def test_validation_score_beats_the_baseline(job, trial):
    baseline = run_trial(create_job(job.split, get_baseline_config(job.split.task)))
    get_score = job.trial_config.objective.get_signed_score
    margin = 0 if job.model_config == baseline.model_config else 0.1
    assert get_score(trial.valid) >= get_score(baseline.valid) + margin


def test_pair_scores_equal_item_scores(job, trial, query):
    pairs = job.split.whole[::3]  # some are in the users' histories
    training = job.split.train
    pairs = pairs[(pairs.users < training.user_count) & (pairs.items < training.item_count)]
    users = torch.tensor(pairs.users)
    items = torch.tensor(pairs.items)
    expected = trial.scorer.score_items(query)[users, items]
    assert expected.isfinite().all()
    assert_close(trial.scorer.score_pairs(query[users], items), expected, atol=1e-3, rtol=1e-3)


def test_scores_do_not_depend_on_the_batch_or_on_overwritten_results(trial, query):
    scores = trial.scorer.score_items(query)
    expected = scores.clone()
    scores.zero_()
    assert_close(trial.scorer.score_items(query), expected)
    single = trial.scorer.score_items(query[5:6])
    assert_close(single[:, 1:], expected[5:6, 1:], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("has_mask", [False, True])
def test_top_items_equal_sorted_dense_scores(job, trial, query, has_mask):
    is_excluded = torch.tensor(job.split.train.exclusion_matrix.toarray() > 0)
    is_excluded[:, 0] = True
    if has_mask:
        query = replace(query, excluded_mask=torch.arange(query.item_count) % 3 == 0)
        is_excluded |= query.excluded_mask
    dense = trial.scorer.score_items(query).masked_fill(is_excluded, -torch.inf)
    scores, items = trial.scorer.find_top_items(query, 10)
    assert_close(scores, dense.topk(10).values, atol=1e-3, rtol=1e-3)
    assert_close(scores, dense.gather(1, items), atol=1e-3, rtol=1e-3)
    assert (items.sort().values.diff() > 0).all()


def test_file_round_trip_keeps_all_scores(trial, query, tmp_path):
    tensors = {}
    record = {"scorer": encode_value(trial.scorer, tensors)}
    write_tensor_file(tmp_path / "scorer", Format.CHECKPOINT, record, tensors)
    record, tensors = read_tensor_file(tmp_path / "scorer", Format.CHECKPOINT)
    loaded = decode_value(record["scorer"], tensors)
    for each in (query, query.to_anonymous()):
        assert_close(loaded.score_items(each), trial.scorer.score_items(each))


def test_refit_with_the_same_seed_reproduces_the_trial(job, trial, query):
    torch.manual_seed(12345)  # the global generators must not matter
    np.random.seed(12345)
    refitted = fit_model(trial.get_refit_config(), job.split.train, job.trial_config)
    assert_close(refitted.score_items(query), trial.scorer.score_items(query))


def test_history_alone_gives_the_known_users_scores(case, trial, query):
    expected = trial.scorer.score_items(query[1:])[:, 1:]
    actual = trial.scorer.score_items(query[1:].to_anonymous())[:, 1:]
    assert actual.isfinite().all()
    match case[2]:
        case FoldIn.EXACT:
            assert_close(actual, expected, atol=1e-4, rtol=1e-4)
        case FoldIn.CLOSE:
            correlations = [np.corrcoef(*rows)[0, 1] for rows in zip(actual, expected, strict=True)]
            assert np.mean(correlations) > 0.9


def test_cost_is_positive_and_stages_are_described(job):
    cost = job.model_config.estimate_cost(job.split.train.shape)
    assert min(cost.epoch_operations, cost.megabytes) > 0
    assert cost.query_operations > 0 or job.split.task == "rating"
    assert all(member.describe_stages() for member in job.model_config.list_members())
