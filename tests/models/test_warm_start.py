from dataclasses import replace

import numpy as np
import torch

from recbole_rgcf.ensemble.blend import BlendConfig
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.training import train_without_validation
from recbole_rgcf.runtime import use_seed
from tests.models.scoring import create_full_query

ALS = AlsConfig(factors=8, penalty=5.0)


def compute_als_objective(scorer, pairs):
    factors = scorer.scorer
    matrix = pairs.matrix.toarray()
    errors = (matrix > 0) - (factors.user_vectors @ factors.item_vectors.T).numpy()
    norms = factors.user_vectors.square().sum() + factors.item_vectors.square().sum()
    return np.sum((1 + ALS.confidence * matrix) * errors**2) + ALS.penalty * float(norms)


def test_warm_start_reaches_the_als_objective_in_fewer_epochs(splits):
    split = splits["ranking"]
    earlier = split.train[split.train.items < split.train.item_count - 5]
    initial = train_without_validation(ALS, replace(earlier, item_count=earlier.item_count - 5))
    warm, cold, short = (
        compute_als_objective(scorer, split.whole)
        for scorer in (
            train_without_validation(ALS, split.whole, initial_scorer=initial),
            train_without_validation(ALS, split.whole),
            train_without_validation(replace(ALS, stop_after=3), split.whole),
        )
    )
    assert warm < 1.01 * cold < short


def test_blend_continues_each_member(splits):
    split = splits["ranking"]
    config = BlendConfig(members=(ALS,), weights=(0, 0, 1, 0, 0, 0))
    initial = train_without_validation(config, split.train)
    blend = train_without_validation(config, split.whole, initial_scorer=initial)
    with use_seed(0):
        expected = train_without_validation(ALS, split.whole, initial_scorer=initial.members[0])
    query = create_full_query(split.whole)
    torch.testing.assert_close(blend.members[0].score_items(query), expected.score_items(query))
