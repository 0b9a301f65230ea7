from dataclasses import replace

import numpy as np

from recbole_rgcf.data.feature_screening import has_informative_features


def test_only_the_unshuffled_table_is_informative(splits):
    pairs = splits["features"].train
    assert has_informative_features(pairs)
    table = pairs.item_features
    for seed in range(5):
        rows = np.random.default_rng(seed).permutation(len(table.ids))
        shuffled = replace(table, matrix=table.matrix[rows])
        assert not has_informative_features(replace(pairs, item_features=shuffled))


def test_no_table_and_no_shared_user_are_not_informative(splits):
    pairs = splits["features"].train
    assert not has_informative_features(replace(pairs, item_features=None))
    assert not has_informative_features(pairs[np.unique(pairs.users, return_index=True)[1]])
