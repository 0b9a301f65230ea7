"""A trained model with its ids. It needs neither the data file nor RecBole."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property, partial
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import recbole_rgcf.ensemble.blend  # noqa: F401 - registers every scorer's wire name
from recbole_rgcf.config import ExecutionSettings, InputSettings, Record, Task, parse_section
from recbole_rgcf.errors import DataError, SettingsError, StorageError
from recbole_rgcf.models.query import History
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.serving.features import ModelFeatures, merge_feature_tables
from recbole_rgcf.serving.ids import Ids, convert_ids_to_text
from recbole_rgcf.serving.lists import create_text_array
from recbole_rgcf.serving.queries import NewHistory, QueryBuilder
from recbole_rgcf.serving.ranking import ItemRanker
from recbole_rgcf.serving.tables import TableBuilder
from recbole_rgcf.serving.training_data import TrainingData
from recbole_rgcf.storage.migrations import Format
from recbole_rgcf.storage.run_directory import MODEL_FILE
from recbole_rgcf.storage.tensor_file import read_tensor_file, write_tensor_file
from recbole_rgcf.storage.wire import Tensors, decode_value, encode_value
lazy from recbole_rgcf.data.readers.reading import Source
lazy from recbole_rgcf.serving.cold_start import add_features
lazy from recbole_rgcf.serving.times import parse_history_times
lazy from recbole_rgcf.serving.updates import ModelRows, compute_updated_fields

log = logging.getLogger(__name__)

_TENSOR_FIELDS = ("scorer", "history", "seen", "popularity", "training_data", "features")


@cache
def _enable_fork_safety() -> None:
    """OpenMP's threads do not survive a fork, and a child that waited for them would hang."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


@dataclass(frozen=True, eq=False, repr=False)
class Recommender:
    """A trained model. Ids may be text or numbers, and come back as text. Threads can share it.

    The field names are those in model files.

    Attributes:
        task: Ranking or rating.
        candidate: The model's settings.
        scorer: The model.
        history: What `scorer` was fitted to.
        seen: The items that each user may not get, with rows for `filtered_user_ids` at its end.
        user_ids: The id of each user index. Entry 0 is padding, and stands for unknown users.
        item_ids: The id of each item index.
        filtered_user_ids: The users whose rows were all removed by a filter.
        popularity: (items,), the scores for unknown users. A version 1 file has none; its
            counts and its two-hop walk come from `seen`.
        folds_in: Whether `scorer` can score a new history. If not, a two-hop walk does.
        source: The `source` column for known users.
        training_data: What `update` extends; None in a version 1 file.
        features: None if training had no feature table. With one, `filtered_user_ids` also has
            the users that are scored by their features alone.
    """

    task: Task
    candidate: Record
    scorer: Scorer
    history: History
    seen: SparseMatrix
    user_ids: list[str]
    item_ids: list[str]
    filtered_user_ids: list[str] = field(default_factory=list)
    popularity: Tensor | None = None
    folds_in: bool = True
    source: str = "model"
    training_data: TrainingData | None = None
    features: ModelFeatures | None = None

    def __post_init__(self) -> None:
        _enable_fork_safety()

    def __repr__(self) -> str:
        sizes = f"{len(self.user_ids) - 1:,} users, {len(self.item_ids) - 1:,} items"
        return f"<Recommender {self.candidate['family']} for {self.task}: {sizes}>"

    def recommend(
        self,
        users: Ids | None = None,
        count: int = 10,
        *,
        allowed: Ids | None = None,
        excluded: Ids | None = None,
        explain: bool = False,
        workers: int = 1,
        scheduler: str | None = None,
        threads: int | None = None,
    ) -> pd.DataFrame:
        """Return each user's best items.

        Args:
            users: By default, all known ones. An unknown user gets popular items.
            count: The length of each list.
            allowed: If given, only these items are offered.
            excluded: These items are never offered.
            explain: Whether to add `because`: up to three labels of `explain`, the largest first.
            workers: The number of local processes that share the users; each copies the model.
            scheduler: The address of a Dask scheduler, whose workers share the users instead.
            threads: Of each worker; by default, its share of the cores.

        Returns:
            The columns user_id, item_id, rank, score and source, best first for each user.
        """
        parts = self.stream(
            users,
            count,
            allowed=allowed,
            excluded=excluded,
            explain=explain,
            workers=workers,
            scheduler=scheduler,
            threads=threads,
        )
        return _concatenate_parts(parts)

    def stream(
        self,
        users: Ids | None = None,
        count: int = 10,
        *,
        allowed: Ids | None = None,
        excluded: Ids | None = None,
        explain: bool = False,
        workers: int = 1,
        scheduler: str | None = None,
        threads: int | None = None,
    ) -> Iterator[pd.DataFrame]:
        """As `recommend`, but yield the table in parts of bounded size."""
        excluded_mask = self.queries.build_excluded_mask(allowed, excluded)
        user_ids = self.user_ids[1:] if users is None else convert_ids_to_text(users)
        options = {"workers": workers, "scheduler": scheduler, "threads": threads}
        settings = parse_section(ExecutionSettings, options)
        build_table = partial(
            TableBuilder.build_user_table, count=count, excluded_mask=excluded_mask, explain=explain
        )
        empty_count = len(user_ids)
        for table in self._tables.map_parts(build_table, user_ids, count, settings):
            empty_count -= int((table["rank"].to_numpy() == 1).sum())
            yield table
        if empty_count:
            log.warning("%d users get no items: they have every item that is allowed.", empty_count)

    def recommend_for_items(
        self,
        items: Ids,
        count: int = 10,
        *,
        times: Iterable[object] | None = None,
        allowed: Ids | None = None,
        excluded: Ids | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Recommend to a new user who has `items`, oldest first, without retraining.

        Unknown items are ignored. The other arguments and the result are those of `recommend`,
        without user_id.

        Args:
            times: The time of each item, written as in the training data. The items may then be
                in any order. It needs a ranking model that was trained under a temporal split.
        """
        history = self.create_history(items, times)
        excluded_mask = self.queries.build_excluded_mask(allowed, excluded)
        return self._tables.build_history_table(history, count, excluded_mask, explain)

    def create_history(self, items: Ids, times: Iterable[object] | None = None) -> NewHistory:
        """Return the history of a new user, as `ranker` takes it.

        Args:
            items: Oldest first, unless there are `times`.
            times: The time of each item, in the formats of the training data's time column.

        Raises:
            DataError: A time is invalid, or their number is not that of the items.
            SettingsError: There are `times`, and the model cannot use them.
        """
        item_ids = convert_ids_to_text(items)
        if times is None:
            return NewHistory(item_ids)
        if not (self.folds_in and self.training_data and self.training_data.is_temporal):
            raise SettingsError(
                "The times of a history need a ranking model trained with split=time or split=last."
            )
        values = parse_history_times(times, self.training_data)
        if len(values) != len(item_ids):
            raise DataError(f"The history has {len(item_ids)} items and {len(values)} times.")
        return NewHistory(item_ids, values)

    def similar_items(
        self,
        items: Ids | None = None,
        count: int = 10,
        *,
        allowed: Ids | None = None,
        excluded: Ids | None = None,
    ) -> pd.DataFrame:
        """Return the items that the model ranks first for a history of one item.

        Args:
            items: By default, all. An unknown item gets no rows.
            count: The length of each list.
            allowed: If given, only these items are listed.
            excluded: These items are never listed.

        Returns:
            The columns item_id, similar_item_id, rank and score, best first for each item.
        """
        parts = self.stream_similar_items(items, count, allowed=allowed, excluded=excluded)
        return _concatenate_parts(parts)

    def stream_similar_items(
        self,
        items: Ids | None = None,
        count: int = 10,
        *,
        allowed: Ids | None = None,
        excluded: Ids | None = None,
    ) -> Iterator[pd.DataFrame]:
        """As `similar_items`, but yield the table in parts of bounded size."""
        excluded_mask = self.queries.build_excluded_mask(allowed, excluded)
        item_ids = self.item_ids[1:] if items is None else convert_ids_to_text(items)
        if unknown_count := int((self.queries.item_index.get_indices(item_ids) == 0).sum()):
            log.warning("%d items are unknown to the model, and get no rows.", unknown_count)
        for ids in self._tables.split_ids(item_ids, count):
            yield self._tables.build_similar_table(ids, count, excluded_mask)

    def explain(
        self,
        items: Ids,
        *,
        user: str | int | None = None,
        history: Ids | None = None,
        times: Iterable[object] | None = None,
    ) -> pd.DataFrame:
        """Return what contributes to the scores of `items`, for `user` or for `history`.

        `times` are those of `history`, as in `recommend_for_items`.

        Returns:
            The columns item_id, because and contribution, the largest first for each item.
            `because` is a history item, whose contribution is the score lost without it; or
            "[trend]" or "[popularity]", for the terms that depend on the item alone.

        Raises:
            SettingsError: An item is unknown, or the model has no terms for a user's history.
        """
        if (user is None) == (history is None) or (history is None and times is not None):
            raise SettingsError("explain needs either user or history; times are for a history.")
        item_ids = convert_ids_to_text(items)
        indices = self.queries.item_index.get_indices(item_ids)
        if not indices.all():
            raise SettingsError(f"The item '{item_ids[indices.argmin()]}' is unknown to the model.")
        if history is None:
            query = self.queries.create_user_query([user])
        else:
            query = self.queries.create_history_query([self.create_history(history, times)])
        explanation = self.ranker.explain_items(query, indices)
        order = np.argsort(-explanation.contributions, axis=1, kind="stable")
        columns = {
            "item_id": create_text_array(item_ids).repeat(order.shape[1]),
            "because": create_text_array(explanation.labels).take(order.ravel()),
            "contribution": np.take_along_axis(explanation.contributions, order, 1).ravel(),
        }
        return pd.DataFrame(columns)

    def predict(self, users: Ids, items: Ids) -> np.ndarray:
        """Return the rating of each (user, item) pair, or for ranking its score.

        An unknown id counts as a user or item without rows. For ranking, an unknown user gets the
        item's popularity, and an unknown item -inf.
        """
        rows = torch.from_numpy(self.queries.user_index.get_indices(users))
        columns = torch.from_numpy(self.queries.item_index.get_indices(items))
        if len(rows) != len(columns) and 1 not in (len(rows), len(columns)):
            raise SettingsError(f"There are {len(rows)} users for {len(columns)} items.")
        rows, columns = torch.broadcast_tensors(rows, columns)
        return self.ranker.score_pairs(rows, columns).numpy()

    def update(
        self,
        events: Source,
        *,
        item_features: Source | None = None,
        user_features: Source | None = None,
        **input_settings: object,
    ) -> Recommender:
        """Return this model's configuration, trained on its rows and `events`. `self` is unchanged.

        Args:
            events: A DataFrame or a file. Events that the model already has are ignored.
            item_features: New or changed rows of the item table that the model was trained with.
            user_features: The same for users.
            input_settings: Such as `USER_ID_FIELD`, where `events` differ from the original table.

        Raises:
            DataError: `events` cannot be read, or lack a column that the model needs.
            StorageError: The model is from a version 1 file.
        """
        if self.training_data is None:
            raise StorageError(
                "This model was saved by recbole-rgcf 0.1.0, without the training data that update "
                "needs. Train it once more with --mode=train --config_files=RUN/config.yaml."
            )
        features = self.features
        tables = merge_feature_tables(
            features.tables if features else {},
            {"user": user_features, "item": item_features},
            parse_section(
                InputSettings, json.loads(self.training_data.settings_json) | input_settings
            ),
        )
        item_ids = self.item_ids[: features.trained_item_count] if features else self.item_ids
        rows = ModelRows(
            self.user_ids, item_ids, self.filtered_user_ids, self.seen, self.training_data, tables
        )
        changes, pairs = compute_updated_fields(self.candidate, rows, events, input_settings)
        model = replace(self, **changes)  # type: ignore[arg-type]
        if not features:
            return model
        return add_features(model, pairs, features.new_item_model, features.new_user_model)

    def get_titles(self, items: Ids) -> list[str]:
        """Return each item's cell of the item table's title column; "" for an unknown item.

        Raises:
            SettingsError: The model was trained without such a column.
        """
        return [self._titles.get(key, "") for key in convert_ids_to_text(items)]

    def save(self, directory: str | PathLike[str]) -> None:
        """Write `model.safetensors` into `directory`, atomically."""
        tensors: Tensors = {}
        record = {each.name: getattr(self, each.name) for each in fields(self)}
        record |= {name: encode_value(record[name], tensors) for name in _TENSOR_FIELDS}
        write_tensor_file(Path(directory) / MODEL_FILE, Format.MODEL, record, tensors)

    @cached_property
    def queries(self) -> QueryBuilder:
        """Converts ids to the queries of `scorer`."""
        user_ids = self.user_ids + self.filtered_user_ids
        data = self.training_data
        log_times = data.columns["times"].numpy() if data and data.has_clock else None
        return QueryBuilder(
            user_ids, self.item_ids, self.history, self.seen, self.features, log_times
        )

    @cached_property
    def ranker(self) -> ItemRanker:
        """Answers with arrays, for callers that need no table."""
        return ItemRanker(
            self.queries,
            self.task,
            self.scorer,
            self.popularity,
            self.folds_in,
            self.source,
            self.features,
        )

    @cached_property
    def _titles(self) -> dict[str, str]:
        table = self.features.tables.get("item") if self.features else None
        if not (table and table.titles):
            raise SettingsError(
                "Titles need a model that was trained with item_features that have a column "
                "such as title or name."
            )
        return dict(zip(table.ids, table.titles, strict=True))

    @cached_property
    def _tables(self) -> TableBuilder:
        return TableBuilder(self.ranker)


def _concatenate_parts(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    first, *others = parts
    return pd.concat([first, *others], ignore_index=True) if others else first


def get_model_path(directory: str | PathLike[str]) -> Path:
    """Return the model file of a run directory, or `directory` itself if it is a file."""
    is_file = Path(directory).is_file() or Path(directory).name == MODEL_FILE
    return Path(directory) if is_file else Path(directory) / MODEL_FILE


def load(directory: str | PathLike[str]) -> Recommender:
    """Open the saved model in `directory` on the CPU, wherever it was trained.

    Raises:
        StorageError: The file is missing, damaged or from a newer release.
    """
    path = get_model_path(directory)
    record, tensors = read_tensor_file(path, Format.MODEL)
    try:
        record |= {name: decode_value(record.get(name), tensors) for name in _TENSOR_FIELDS}
        return Recommender(**record)  # type: ignore[arg-type]
    except (KeyError, TypeError, AttributeError) as error:
        raise StorageError(f"{path} is damaged: its description has a wrong {error}.") from error
