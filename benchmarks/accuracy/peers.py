"""Measure a protocol's peer on one interaction file, and print the result as a line of JSON.

Arguments: PROTOCOL FILE. irspack and myfm are imported by the functions that use them, so that
the cold protocol runs in the project's own environment.
"""

import json
import logging
import sys
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from benchmarks.accuracy.protocols import (
    ID_COLUMNS,
    LIST_LENGTH,
    PROTOCOLS,
    VALIDATION_SEED,
    get_feature_path,
    read_table,
)

SEED = 0
TRIAL_COUNT = 40
TUNING_SECONDS, LARGE_TUNING_SECONDS = 20, 120  # for each tuned family
LARGE_ROW_COUNT = 200_000
EASE_REGULARIZATIONS = (10, 30, 100, 300, 1000, 3000)
MAX_EASE_ITEM_COUNT = 10_000  # its fit is cubic in the item count
HALF_LIFE_SHARES = (0.001, 0.01, 0.03, 0.1, 0.3, 1.0)  # of the events, within one half-life
MYFM_RANK, MYFM_ITERATION_COUNT, MYFM_SAMPLE_COUNT = 32, 200, 180

_MAX_HALF_LIFE_COUNT = 500  # an older event's weight would underflow to 0
_BATCH_SIZE = 1024


class IdSpace:
    """Numbers the users and items of `tables` in the order of their first rows."""

    def __init__(self, *tables):
        rows = pd.concat(tables)
        self.user_ids, self.item_ids = (pd.Index(rows[column]).unique() for column in ID_COLUMNS)
        self.shape = len(self.user_ids), len(self.item_ids)

    def encode_rows(self, rows):
        """Return the user indices and the item indices of `rows`."""
        users = self.user_ids.get_indexer(rows["user_id"])
        return users, self.item_ids.get_indexer(rows["item_id"])

    def sum_weights(self, rows, weights):
        """Return the (users, items) matrix of each pair's total weight."""
        return sparse.csr_matrix((weights, self.encode_rows(rows)), self.shape)

    def build_binary_matrix(self, rows):
        """Return the (users, items) matrix that is 1 for each pair of `rows`."""
        return self.sum_weights(rows, np.ones(len(rows))).sign()

    def build_excluded_matrix(self, rows, protocol):
        """Return the binary matrix of the pairs that a model of `rows` must not recommend."""
        return self.build_binary_matrix(rows[:0] if protocol.counts_repeats else rows)

    def recommend(self, score_users, excluded, targets):
        """Return the lists of the users of `targets`, as `Protocol.compute_metric` takes them.

        Args:
            score_users: Maps user indices to (batch, items) scores.
            excluded: Nonzero for the (user, item) pairs to rank last.
            targets: Rows.
        """
        users = pd.unique(self.encode_rows(targets)[0])
        lists = np.empty((len(users), LIST_LENGTH), int)
        for start in range(0, len(users), _BATCH_SIZE):
            batch = users[start : start + _BATCH_SIZE]
            sort_keys = -np.asarray(score_users(batch), float)
            sort_keys[excluded[batch].nonzero()] = np.inf
            items = sort_keys.argpartition(LIST_LENGTH)[:, :LIST_LENGTH]
            row_indices = np.arange(len(batch))[:, None]
            order = sort_keys[row_indices, items].argsort()
            lists[start : start + _BATCH_SIZE] = items[row_indices, order]
        columns = self.user_ids[users.repeat(LIST_LENGTH)], self.item_ids[lists.ravel()]
        return pd.DataFrame(dict(zip(ID_COLUMNS, columns, strict=True)))


def _fit_irspack(model_class, parameters, ids, rows):
    return model_class(ids.build_binary_matrix(rows), **parameters).learn().get_score


def _sum_decayed_events(share, ids, rows):
    """Return the decayed (users, items) counts, and each item's share of their total."""
    times = rows["timestamp"].to_numpy()
    ages = times.max() - times
    half_life_counts = ages / max(1, np.quantile(ages, share))
    counts = ids.sum_weights(rows, np.exp2(-half_life_counts.clip(max=_MAX_HALF_LIFE_COUNT)))
    item_totals = counts.sum(0).A1
    return counts, item_totals / item_totals.sum()


def _fit_popularity(share, ids, rows):
    _, popularity = _sum_decayed_events(share, ids, rows)
    return lambda users: np.tile(popularity, (len(users), 1))


def _fit_own_frequency(share, ids, rows):
    """A user's own items rank by their decayed counts; the others follow, by popularity."""
    counts, popularity = _sum_decayed_events(share, ids, rows)
    counts.data += 1
    return lambda users: counts[users].toarray() + 1e-6 * popularity


def _generate_ranking_models(protocol, ids, train, valid, tuning_seconds):
    """Yield (name, function that maps `ids` and rows to a fitted `score_users`)."""
    import irspack

    evaluator = irspack.Evaluator(
        ids.build_binary_matrix(valid),
        target_metric="recall",
        cutoff=LIST_LENGTH,
        masked_interactions=ids.build_excluded_matrix(train, protocol),
    )
    tuned_classes = {"iALS": irspack.IALSRecommender, "RP3beta": irspack.RP3betaRecommender}
    for name, model_class in tuned_classes.items():
        parameters, _ = model_class.tune(
            ids.build_binary_matrix(train),
            evaluator,
            n_trials=TRIAL_COUNT,
            timeout=tuning_seconds,
            tuning_random_seed=SEED,
        )
        yield f"irspack {name}", partial(_fit_irspack, model_class, parameters)
    if len(ids.item_ids) <= MAX_EASE_ITEM_COUNT:
        for regularization in EASE_REGULARIZATIONS:
            parameters = {"reg": regularization}
            yield "irspack EASE", partial(_fit_irspack, irspack.DenseSLIMRecommender, parameters)
    if protocol.is_temporal:
        for share in HALF_LIFE_SHARES:
            yield "decayed popularity", partial(_fit_popularity, share)
            if protocol.counts_repeats:
                yield "own frequency", partial(_fit_own_frequency, share)


def recommend_with_best_model(protocol, visible, hidden):
    """Choose a model on a split of `visible`, and refit it. Return its name and its lists."""
    ids = IdSpace(visible)
    train, valid = protocol.split_rows(visible, VALIDATION_SEED)

    def fit_and_recommend(fit, rows, targets):
        return ids.recommend(fit(ids, rows), ids.build_excluded_matrix(rows, protocol), targets)

    def validate_model(model):
        return protocol.compute_metric(fit_and_recommend(model[1], train, valid), valid)

    tuning_seconds = LARGE_TUNING_SECONDS if len(visible) > LARGE_ROW_COUNT else TUNING_SECONDS
    models = _generate_ranking_models(protocol, ids, train, valid, tuning_seconds)
    name, fit = max(models, key=validate_model)
    return name, fit_and_recommend(fit, visible, hidden)


def recommend_by_tfidf(item_path, visible, hidden):
    """Rank the items of `hidden` by their summed cosines to a history. Return a name and lists."""
    ids = IdSpace(visible, hidden)
    table = read_table(item_path, dtype=str).set_index("item_id")
    cells = table.reindex(ids.item_ids.astype(str)).fillna("").to_numpy()

    def list_terms(row):
        return [(index, word) for index, cell in enumerate(row) for word in cell.lower().split()]

    vectors = TfidfVectorizer(analyzer=list_terms, min_df=2).fit_transform(cells)
    histories = ids.build_binary_matrix(visible)
    user_vectors = histories @ vectors
    offsets = np.where(ids.item_ids.isin(visible["item_id"]), -np.inf, 0)

    def score_users(users):
        return (user_vectors[users] @ vectors.T).toarray() + offsets

    return "TF-IDF cosine", ids.recommend(score_users, histories, hidden)


def _build_svdpp_features(matrix):
    """Return each row's one-hot index, followed by its entries scaled to unit norm."""
    return sparse.hstack([sparse.identity(matrix.shape[0]), normalize(matrix)]).tocsr()


def predict_with_myfm(visible, hidden):
    """Fit SVD++ with both sides' implicit terms by Gibbs sampling. Return a name and ratings."""
    import myfm

    ids = IdSpace(visible, hidden)
    matrix = ids.build_binary_matrix(visible)
    features = _build_svdpp_features(matrix), _build_svdpp_features(matrix.T)
    train_blocks, test_blocks = (
        list(map(myfm.RelationBlock, ids.encode_rows(rows), features, strict=True))
        for rows in (visible, hidden)
    )
    ratings = visible["rating"].to_numpy()
    offset, scale = ratings.mean(), ratings.std(ddof=1)
    model = myfm.MyFMRegressor(MYFM_RANK, random_seed=SEED)
    model.fit(
        None,
        (ratings - offset) / scale,
        train_blocks,
        n_iter=MYFM_ITERATION_COUNT,
        n_kept_samples=MYFM_SAMPLE_COUNT,
        group_shapes=[*ids.shape, *reversed(ids.shape)],
    )
    predictions = model.predict(None, test_blocks) * scale + offset
    answers = pd.DataFrame({"prediction": predictions.clip(ratings.min(), ratings.max())})
    return "myfm SVD++", answers


def measure_peer(protocol_name, path):
    """Return the peer's `name`, its `score` on the hidden rows, and its wall `seconds`."""
    protocol = PROTOCOLS[protocol_name]
    visible, hidden = protocol.split_rows(read_table(path))
    start_time = time.perf_counter()
    if protocol_name == "cold":
        name, answers = recommend_by_tfidf(get_feature_path(path, "item"), visible, hidden)
    elif protocol.is_rating:
        name, answers = predict_with_myfm(visible, hidden)
    else:
        name, answers = recommend_with_best_model(protocol, visible, hidden)
    seconds = time.perf_counter() - start_time
    return {"name": name, "score": protocol.compute_metric(answers, hidden), "seconds": seconds}


if __name__ == "__main__":
    logging.disable(logging.INFO)  # irspack and Optuna log every trial
    with redirect_stdout(sys.stderr):  # the libraries print progress bars
        result = measure_peer(sys.argv[1], Path(sys.argv[2]))
    print(json.dumps(result))
