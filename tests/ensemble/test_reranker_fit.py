from dataclasses import replace

import numpy as np
import torch
from numpy.testing import assert_allclose

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.ensemble.features import CONTEXT_NAMES
from recbole_rgcf.ensemble.reranker_fit import CandidateLists, fit_feature_weights
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.objective import Objective

LIST_LENGTH = 20
OBJECTIVE = replace(Objective.create_default("ranking"), topk=(5,))


def generate_window(weights, user_count, seed=0):
    """Each user picks one candidate by a softmax under `weights` (features, contexts)."""
    rng = np.random.default_rng(seed)
    features = 3 + 2 * rng.normal(size=(user_count, len(weights), LIST_LENGTH))
    contexts = 1 + 0.5 * rng.normal(size=(user_count, len(CONTEXT_NAMES)))
    contexts[:, 0] = 1
    scores = np.einsum("uc,fc,ufn->un", contexts, weights, features)
    chosen = (scores + rng.gumbel(size=scores.shape)).argmax(1)
    targets = Interactions(np.arange(user_count) + 1, chosen + 1, user_count + 1, LIST_LENGTH + 1)
    return CandidateLists(
        Evaluator(targets, targets, OBJECTIVE),
        torch.arange(1, LIST_LENGTH + 1).repeat(user_count, 1),
        torch.tensor(features).float(),
        torch.tensor(contexts).float(),
        torch.eye(LIST_LENGTH)[chosen],
        torch.zeros(user_count, 0, dtype=torch.long),
    )


def create_weights(feature_count):
    return np.zeros((feature_count, len(CONTEXT_NAMES)))


def test_fit_recovers_planted_weights_in_the_features_units():
    expected = create_weights(3)
    expected[:2, :2] = [[0.6, 0], [-0.7, 0.4]]
    windows = [generate_window(expected, 2500, seed) for seed in range(2)]
    weights, outcomes = fit_feature_weights("abc", windows)
    assert_allclose([weights[name] for name in "abc"], expected, atol=0.1)
    assert [len(each["rec.items"]) for each in outcomes] == [2500, 2500]


def test_noise_features_score_at_random_level_on_users_that_did_not_fit_them():
    window = generate_window(create_weights(150), 200)
    weights, [outcomes] = fit_feature_weights(list(map(str, range(150))), [window])
    scores = (window.contexts @ torch.tensor(list(weights.values())).T)[:, None] @ window.features
    in_sample = window.target_weights.gather(1, scores[:, 0].topk(5).indices).sum(1).mean()
    assert outcomes["rec.topk"][:, :5].sum(1).float().mean() < 0.35 < 0.5 < in_sample


def test_filtered_candidates_are_ranked_last():
    window = generate_window(create_weights(2) + 0.3, 100)
    window.items[:, :10] = 0
    window.target_weights[:, :10] = 0
    weights, [outcomes] = fit_feature_weights("ab", [window])
    assert np.isfinite(list(weights.values())).all() and outcomes["rec.items"].min() > 10


def test_lists_without_targets_give_no_fit():
    window = generate_window(create_weights(2), 10)
    window.target_weights.zero_()
    assert fit_feature_weights("ab", [window]) is None
