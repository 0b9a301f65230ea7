"""Leave out one family of datasets at a time, and measure how each selector ranks its trials."""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd
lazy from joblib import Parallel, delayed
lazy from scipy.special import comb
lazy from sklearn.ensemble import GradientBoostingRegressor

from recbole_rgcf.errors import StorageError
from recbole_rgcf.metalearning.correlation import compute_rank_correlation
from recbole_rgcf.metalearning.database import (
    get_group_meta_features,
    get_signed_scores,
    list_groups,
)
from recbole_rgcf.metalearning.meta_ranker import MetaRanker
from recbole_rgcf.metalearning.meta_training import MetaTrainingConfig, train_meta_ranker
from recbole_rgcf.metalearning.pool import ConfigPool
from recbole_rgcf.metalearning.retrieval import Retrieval, interleave_iterables
from recbole_rgcf.metalearning.scaler import MetaFeatureScaler
from recbole_rgcf.metalearning.vocabulary import Vocabulary

log = logging.getLogger(__name__)

MEASURE_NAMES = ("spearman", "regret@1", "regret@5", "valid regret@5")

_MIN_TEST_GROUP_SIZE = 8
_MISSING_REGRET = 2.0  # regrets are at most 1, so a config without a trial comes last
_BOOTSTRAP_SAMPLE_COUNT = 2000


def get_dataset_family(dataset_name: str) -> str:
    """Return the part of the name before the first hyphen, which related datasets share."""
    return dataset_name.partition("-")[0]


def _compute_regrets(signed_scores: np.ndarray) -> np.ndarray:
    """Return 0 for the best score and 1 for the worst."""
    return np.asarray((signed_scores.max() - signed_scores) / (np.ptp(signed_scores) or 1))


class BaselineSelectors:
    """Simple alternatives to a meta-ranker, fitted to the validation scores of `trials`."""

    def __init__(self, trials: pd.DataFrame) -> None:
        groups = list_groups(trials)
        meta_features = [get_group_meta_features(group) for group in groups]
        self._vocabulary = Vocabulary.from_configs(trials["config"])
        self._scaler = MetaFeatureScaler.from_datasets(meta_features)
        self._z_scores = np.array([self._scaler.standardize_values(each) for each in meta_features])
        scores = [pd.Series(get_signed_scores(g, "valid"), g["config"].map(repr)) for g in groups]
        regrets = [pd.Series(_compute_regrets(each.to_numpy()), each.index) for each in scores]
        self._regrets = pd.DataFrame([each.groupby(level=0).mean() for each in regrets])
        self._trees = GradientBoostingRegressor(
            n_estimators=300, max_depth=4, subsample=0.7, random_state=0
        ).fit(
            np.concatenate([self._encode_group(group) for group in groups]),
            np.concatenate([each.rank(pct=True) for each in scores]),
        )

    def score_group(self, group: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return each selector's scores of a held-out group's configs; its results are not read."""
        regrets = self._regrets.reindex(columns=group["config"].map(repr))
        z_scores = self._scaler.standardize_values(get_group_meta_features(group))
        distances = np.square(self._z_scores - z_scores).sum(1)
        shares_configs = regrets.notna().sum(axis=1).to_numpy() >= 2
        nearest_index = np.argmin(np.where(shares_configs, distances, np.inf))
        return {
            "global best": -regrets.mean().fillna(_MISSING_REGRET).to_numpy(),
            "nearest dataset": -regrets.iloc[nearest_index].fillna(_MISSING_REGRET).to_numpy(),
            "greedy portfolio": _score_portfolio(regrets.dropna(how="all").fillna(1).to_numpy()),
            "boosted trees": self._trees.predict(self._encode_group(group)),
        }

    def _encode_group(self, group: pd.DataFrame) -> np.ndarray:
        codes = self._vocabulary.encode_configs(list(group["config"]))
        one_hot = np.zeros((len(group), len(self._vocabulary)))
        np.put_along_axis(one_hot, codes.astype(int), 1, axis=1)
        z_scores = self._scaler.standardize_values(get_group_meta_features(group))
        return np.hstack([one_hot, np.tile(z_scores, (len(group), 1))])


def _score_portfolio(regrets: np.ndarray) -> np.ndarray:
    """Order the columns of (groups, configs) `regrets` greedily, by the sum of the rows' minima."""
    group_count, config_count = regrets.shape
    scores = np.zeros(config_count)
    best_regrets = np.ones((group_count, 1))
    for score in range(config_count, 0, -1):
        costs = np.minimum(regrets, best_regrets).sum(0) + 1e-3 * regrets.sum(0)
        index = np.argmin(np.where(scores > 0, np.inf, costs))
        scores[index] = score
        best_regrets = np.minimum(best_regrets, regrets[:, [index]])
    return scores


def compute_measures(
    scores: np.ndarray | None, group: pd.DataFrame, order: np.ndarray | None = None
) -> list[float]:
    """Return a selector's `MEASURE_NAMES` on one group.

    The regret at k is that of the trial with the best validation score among the first k.

    Args:
        scores: One for each trial; higher is better. None gives a random order's expectation.
        group: The trials.
        order: The indices of the trials, first to last; by default, by descending `scores`.
    """
    valid_scores = get_signed_scores(group, "valid")
    test_scores = get_signed_scores(group, "test")
    if scores is not None and order is None:
        order = np.argsort(-scores, kind="stable")

    def compute_regret(signed_scores: np.ndarray, k: int) -> float:
        regrets = _compute_regrets(signed_scores)
        if order is None:
            probabilities = comb(np.arange(len(group))[::-1], k - 1) / comb(len(group), k)
            return float(probabilities @ regrets[np.argsort(-valid_scores, kind="stable")])
        return float(regrets[order[valid_scores[order[:k]].argmax()]])

    return [
        0.0 if scores is None else compute_rank_correlation(scores, test_scores),
        compute_regret(test_scores, 1),
        compute_regret(test_scores, 5),
        compute_regret(valid_scores, 5),
    ]


def evaluate_meta_ranker(meta_ranker: MetaRanker, group: pd.DataFrame) -> list[float]:
    """Return `compute_measures` for the order in which a run would train the group's configs."""
    pool = ConfigPool(meta_ranker.task, list(group["config"]))
    retrieval = Retrieval(pool, meta_ranker, get_group_meta_features(group))
    order = np.fromiter(interleave_iterables(retrieval.indices_by_group.values()), int)
    return compute_measures(retrieval.scores, group, order)


def iterate_test_groups(trials: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield (space, trials) for each group's trials in each space, if there are at least 8."""
    for group in list_groups(trials):
        parts = {space: group[group["space"] == space] for space in ("paper", "gnn")}
        if (group["space"] == "extended").sum() >= _MIN_TEST_GROUP_SIZE:
            parts["extended"] = group[group["space"] != "paper"]
        yield from (each for each in parts.items() if len(each[1]) >= _MIN_TEST_GROUP_SIZE)


def _evaluate_fold(
    training_trials: pd.DataFrame, test_trials: pd.DataFrame, config: MetaTrainingConfig, seed: int
) -> list[list[object]]:
    test_groups = list(iterate_test_groups(test_trials))
    if not test_groups:
        return []
    meta_ranker = train_meta_ranker(training_trials, config, seed)
    baselines = BaselineSelectors(training_trials)
    results: list[list[object]] = []
    for space, group in test_groups:
        # "train all" reads the validation scores, so its regret is their noise.
        scores = baselines.score_group(group) | {
            "random": None,
            "train all": get_signed_scores(group, "valid"),
        }
        measures = {"ranker": evaluate_meta_ranker(meta_ranker, group)}
        measures |= {name: compute_measures(each, group) for name, each in scores.items()}
        dataset_name = group["dataset"].iloc[0]
        results += [[space, name, dataset_name, *values] for name, values in measures.items()]
    return results


def run_meta_evaluation(
    trials: pd.DataFrame, config: MetaTrainingConfig, seed: int, worker_count: int = 1
) -> pd.DataFrame:
    """Cross-validate the meta-ranker and the baseline selectors over families of datasets.

    Args:
        trials: From `read_databases`.
        config: Of each fold's meta-ranker.
        seed: Likewise.
        worker_count: The number of processes.

    Returns:
        The table of `summarize_results`.

    Raises:
        StorageError: There are fewer than two families, or no group of 8 trials.
    """
    families = trials["dataset"].map(get_dataset_family)
    if families.nunique() < 2:
        raise StorageError("meta-eval needs trials on at least two families of datasets.")
    folds = Parallel(worker_count, return_as="generator")(
        delayed(_evaluate_fold)(trials[families != name], trials[families == name], config, seed)
        for name in families.unique()
    )
    results = []
    for name, fold_results in zip(families.unique(), folds, strict=True):
        log.info("Measured with %s left out", name)
        results += fold_results
    if not results:
        raise StorageError(f"meta-eval needs a dataset with {_MIN_TEST_GROUP_SIZE} trials.")
    columns = ["space", "selector", "dataset", *MEASURE_NAMES]
    return summarize_results(pd.DataFrame(results, columns=columns))


def summarize_results(results: pd.DataFrame) -> pd.DataFrame:
    """Return each measure's mean over datasets and its 95% bootstrap interval.

    Args:
        results: The columns `space`, `selector` and `dataset`, and one for each measure.

    Returns:
        One row for each space and selector. A dataset counts once, however many groups it has.
    """
    summaries = []
    for (space, selector), group in results.groupby(["space", "selector"], sort=False):
        dataset_means = group.drop(columns=["space", "selector"]).groupby("dataset").mean()
        summary = {"space": space, "selector": selector, "datasets": len(dataset_means)}
        for name, column in dataset_means.items():
            values = column.dropna().to_numpy()
            rng = np.random.default_rng(0)
            samples = rng.choice(values, (_BOOTSTRAP_SAMPLE_COUNT, len(values)))
            low, high = np.percentile(samples.mean(1), [2.5, 97.5])
            summary |= {name: values.mean(), f"{name} low": low, f"{name} high": high}
        summaries.append(summary)
    return pd.DataFrame(summaries).sort_values("space", kind="stable").round(3)
