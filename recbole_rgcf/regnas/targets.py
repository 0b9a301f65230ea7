"""The proxy task's regression targets: a trained generator's, and two negative controls."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
lazy from scipy.sparse.linalg import eigsh

from recbole_rgcf.data.interactions import Split
from recbole_rgcf.errors import SearchError
from recbole_rgcf.models.base import ModelConfig, Trainer
from recbole_rgcf.models.gnn.layers import build_adjacency
from recbole_rgcf.models.gnn.network_config import NetworkConfig
from recbole_rgcf.models.gnn.residual_config import ResidualConfig
from recbole_rgcf.models.gnn.trainer import GnnTrainer
from recbole_rgcf.ops.dense import normalize_rows
from recbole_rgcf.regnas.pairs import PairSample, compute_head_inputs
from recbole_rgcf.runtime import use_seed
from recbole_rgcf.tuning.runner import run_trial
from recbole_rgcf.tuning.trial import Job, TrialConfig, TrialState

_TARGET_WIDTH = 64


class Target(NamedTuple):
    """
    Attributes:
        pair_values: One row for each pair of a `PairSample`: up to 64 principal components for
            ranking and one for rating, with a mean square of 1.
        item_scores: (users of `PairSample.query`, items), from `standardize_rows`.
    """

    pair_values: Tensor
    item_scores: Tensor


def standardize_rows(scores: Tensor) -> Tensor:
    """Return rows of mean 0 and norm 1, whose dot products are Pearson correlations."""
    return normalize_rows(scores - scores.mean(1, keepdim=True))


def _create_target(values: Tensor, item_scores: Tensor, pairs: PairSample) -> Target:
    width = _TARGET_WIDTH if pairs.graph_rows.task == "ranking" else 1
    centered = (values - values.mean(0)).double()
    components: Tensor = centered @ torch.linalg.eigh(centered.T @ centered)[1][:, -width:]
    components /= components.square().mean().sqrt().clamp(1e-30)
    return Target(components.float(), standardize_rows(item_scores))


def compute_generator_target(
    generator: NetworkConfig,
    pairs: PairSample,
    trial_config: TrialConfig,
    abort_seconds: float = math.inf,
) -> Target:
    """Train `generator` on the real task, and return the target of its best epoch.

    A pair's value is the head's input for ranking, and the head's output for rating, where that
    ranks networks better.

    Args:
        generator: The network to train.
        pairs: It trains on `graph_rows` and validates on `holdout_rows`.
        trial_config: How it trains and validates.
        abort_seconds: Training ends after this.

    Raises:
        SearchError: The generator's trial failed.
        TimeoutError: No epoch was validated within `abort_seconds`.
    """
    best_values = torch.empty(0)

    @torch.no_grad()
    def store_values(trainer: Trainer[ModelConfig]) -> None:
        nonlocal best_values
        assert isinstance(trainer, GnnTrainer)
        if generator.task == "rating":
            best_values = pairs.predict_ratings(trainer)
        else:
            best_values = compute_head_inputs(generator, pairs.embed_nodes(trainer))

    job = Job(
        generator,
        Split.from_parts(pairs.graph_rows, pairs.holdout_rows),
        replace(trial_config, evaluates_test=False),
        abort_seconds=abort_seconds,
    )
    trial = run_trial(job, on_best=store_values)
    if trial.state is TrialState.ABORTED:
        raise TimeoutError(trial.cause)
    if not trial.scorer:
        raise SearchError(f"The proxy's generator trial failed ({generator}): {trial.cause}")
    return _create_target(best_values, trial.scorer.score_items(pairs.query), pairs)


def compute_default_target(
    pairs: PairSample, trial_config: TrialConfig, abort_seconds: float = math.inf
) -> Target:
    """Return the joint target of the first two default residual networks: strong and cheap.

    The arguments and errors are those of `compute_generator_target`.
    """
    generators = ResidualConfig.list_configs(pairs.graph_rows.task)[:2]
    targets = [
        compute_generator_target(each, pairs, trial_config, abort_seconds / len(generators))
        for each in generators
    ]
    values, scores = zip(*targets, strict=True)
    return _create_target(torch.cat(values, 1), torch.stack(scores).sum(0), pairs)


def create_random_target(pairs: PairSample, seed: int) -> Target:
    """Return a negative control: Gaussian noise."""
    with use_seed(seed):
        noise = torch.randn(len(pairs), _TARGET_WIDTH)
        scores = torch.randn(len(pairs.query), pairs.graph_rows.item_count)
    return _create_target(noise.to(pairs.device), scores.to(pairs.device), pairs)


def compute_laplacian_target(pairs: PairSample) -> Target:
    """Return a negative control: products of the normalized Laplacian's lowest eigenvectors."""
    # These are the normalized adjacency's highest ones. The last only encodes the degrees.
    adjacency = build_adjacency(pairs.graph_rows, "light").to_scipy().astype(float)
    node_count = adjacency.shape[0]
    vector_count = min(_TARGET_WIDTH + 1, node_count - 2)
    _, eigenvectors = eigsh(adjacency, vector_count, which="LA", v0=np.ones(node_count), tol=1e-3)
    all_vectors = torch.tensor(eigenvectors[:, :-1], device=pairs.device).float()
    products = torch.mul(*pairs.selector.matmul(all_vectors).chunk(2))
    scores = all_vectors[pairs.query.users] @ all_vectors[pairs.graph_rows.user_count :].T
    return _create_target(products, scores, pairs)
