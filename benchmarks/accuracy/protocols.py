"""Which rows each protocol hides, and the metric of a system's answers for them."""

import csv
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

ID_COLUMNS = ["user_id", "item_id"]
LIST_LENGTH = 20
TEST_SEED, VALIDATION_SEED = 0, 1

_MIN_USER_ROW_COUNT = 3  # a per-user split hides nothing of a user with fewer rows


def read_table(path, **options):
    """Return a RecBole atomic file as a frame; `options` go to `pandas.read_csv`."""
    table = pd.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE, **options)
    table.columns = [header.partition(":")[0] for header in table]
    return table


def get_feature_path(interaction_path, side):
    """Return the path of the "item" or "user" table that belongs to `interaction_path`."""
    name, _, compression_suffix = interaction_path.name.rpartition(".inter")
    return interaction_path.with_name(f"{name}.{side}{compression_suffix}")


def _index_pairs(rows):
    return pd.MultiIndex.from_frame(rows[ID_COLUMNS])


def _count_user_rows(rows):
    """Return each row's index among its user's rows, and that user's row count."""
    groups = rows.groupby("user_id")
    return groups.cumcount(), groups.transform("size")


def _select_first_tenth(rows, rng):
    return np.arange(len(rows)) < len(rows) // 10


def _select_first_tenth_per_user(rows, rng):
    indices, row_counts = _count_user_rows(rows)
    return (row_counts >= _MIN_USER_ROW_COUNT) & (indices < (row_counts // 10).clip(lower=1))


def _select_latest_tenth(rows, rng):
    times = rows["timestamp"].to_numpy()
    return times >= times[9 * len(times) // 10]


def _select_last_per_user(rows, rng):
    indices, row_counts = _count_user_rows(rows)
    return (row_counts >= _MIN_USER_ROW_COUNT) & (indices == row_counts - 1)


def _select_tenth_of_items(rows, rng):
    items = rng.permutation(np.unique(rows["item_id"]))
    return rows["item_id"].isin(items[: len(items) // 10])


@dataclass(frozen=True)
class Protocol:
    """
    Attributes:
        select_hidden: Maps the ordered rows and a random generator to the mask of hidden rows.
        flags: What our command line needs to know about the task.
        metric: "Recall", "NDCG" (of one hidden item per user) or "RMSE".
        cutoff: The list length of a ranking metric.
        is_temporal: Whether the rows are in time order. Otherwise they are shuffled, and only the
            ids and the ratings to predict are kept.
        counts_repeats: Whether a pair that is also visible is a target.
        counts_new_items: Whether an item without a visible row is a target, if `is_temporal`.
    """

    select_hidden: Callable
    flags: tuple[str, ...] = ()
    metric: str = "Recall"
    cutoff: int | None = LIST_LENGTH
    is_temporal: bool = True
    counts_repeats: bool = False
    counts_new_items: bool = False

    @property
    def is_rating(self):
        return self.metric == "RMSE"

    @property
    def metric_name(self):
        return f"{self.metric}@{self.cutoff}" if self.cutoff else self.metric

    @property
    def required_columns(self):
        return ID_COLUMNS + ["rating"] * self.is_rating + ["timestamp"] * self.is_temporal

    def split_rows(self, rows, seed=TEST_SEED):
        """Return the visible rows, and the hidden rows that are scored."""
        rng = np.random.RandomState(seed)  # its stream is the same in every NumPy release
        if self.is_temporal:
            rows = rows.sort_values("timestamp", kind="stable")
        else:
            rows = rows[self.required_columns].take(rng.permutation(len(rows)))
        is_hidden = self.select_hidden(rows, rng)
        visible, hidden = rows[~is_hidden], rows[is_hidden]
        return visible, self._select_targets(visible, hidden) if self.is_temporal else hidden

    def _select_targets(self, visible, hidden):
        is_target = ~hidden.duplicated(ID_COLUMNS) & hidden["user_id"].isin(visible["user_id"])
        if not self.counts_new_items:
            is_target &= hidden["item_id"].isin(visible["item_id"])
        if not self.counts_repeats:
            is_target &= ~_index_pairs(hidden).isin(_index_pairs(visible))
        return hidden.loc[is_target, ID_COLUMNS]

    def compute_metric(self, answers, hidden):
        """Return the RMSE, or the mean of the ranking metric over the users of `hidden`.

        Args:
            answers: A `prediction` for each row of `hidden`; or the id columns of each user's
                list, in rank order. A user without a list scores 0.
            hidden: The second result of `split_rows`.
        """
        if self.is_rating:
            errors = answers["prediction"].to_numpy() - hidden["rating"].to_numpy()
            return float(np.linalg.norm(errors) / len(errors) ** 0.5)
        ranks = answers.groupby("user_id").cumcount().to_numpy() + 1
        discounts = np.log2(ranks + 1) if self.metric == "NDCG" else 1
        gains = pd.Series((ranks <= self.cutoff) / discounts, _index_pairs(answers))
        target_gains = gains.reindex(_index_pairs(hidden), fill_value=0)
        return float(target_gains.groupby("user_id").mean().mean())


PROTOCOLS = {
    "ranking": Protocol(_select_first_tenth_per_user, is_temporal=False),
    "rating": Protocol(_select_first_tenth, ("--task=rating",), "RMSE", None, is_temporal=False),
    "future": Protocol(_select_latest_tenth),
    "repeat": Protocol(_select_latest_tenth, ("--repeatable=true",), counts_repeats=True),
    "next": Protocol(
        _select_last_per_user,
        ("--split=last", "--topk=10", "--valid_metric=NDCG@10"),
        "NDCG",
        10,
        counts_new_items=True,
    ),
    "cold": Protocol(_select_tenth_of_items, ("--split=cold",), counts_new_items=True),
}
