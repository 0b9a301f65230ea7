"""Turn ranked lists into the tables of `Recommender`, in parts, here or on workers."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd
import torch
from torch import Tensor

from recbole_rgcf.config import ExecutionSettings
from recbole_rgcf.models.query import Query
from recbole_rgcf.runtime import limit_threads
from recbole_rgcf.serving.lists import RankedLists, TextArray, create_text_array
from recbole_rgcf.serving.queries import NewHistory
from recbole_rgcf.serving.ranking import ItemRanker
lazy from recbole_rgcf.workers import DaskPool, ProcessPool, WorkerPool

_ROWS_PER_PART = 1 << 18
_PARTS_PER_WORKER = 4
_LIST_COLUMNS = ("user_id", "item_id", "rank", "score", "source")
_SIMILAR_COLUMNS = ("item_id", "similar_item_id", "rank", "score")


@dataclass(frozen=True, eq=False, repr=False)
class TableBuilder:
    """The methods take the arguments of `ranker`'s, and `explain` as in `Recommender.recommend`."""

    ranker: ItemRanker

    def build_user_table(
        self, ids: list[str], count: int, excluded_mask: Tensor | None, explain: bool
    ) -> pd.DataFrame:
        """Return the table of `Recommender.recommend`."""
        lists = self.ranker.rank_for_users(ids, count, excluded_mask)
        table = lists.to_frame(self._item_id_array, ids, _LIST_COLUMNS)
        if explain:
            query = self.ranker.queries.create_user_query(ids, excluded_mask)
            table["because"] = self._format_reasons(query, lists)
        return table

    def build_history_table(
        self, history: NewHistory, count: int, excluded_mask: Tensor | None, explain: bool
    ) -> pd.DataFrame:
        """Return the table of `Recommender.recommend_for_items`."""
        lists = self.ranker.rank_for_histories([history], count, excluded_mask)
        table = lists.to_frame(self._item_id_array, None, _LIST_COLUMNS[1:])
        if explain:
            query = self.ranker.queries.create_history_query([history], excluded_mask)
            table["because"] = self._format_reasons(query, lists)
        return table

    def build_similar_table(
        self, ids: list[str], count: int, excluded_mask: Tensor | None
    ) -> pd.DataFrame:
        """Return the table of `Recommender.similar_items`."""
        lists = self.ranker.rank_similar_items(ids, count, excluded_mask)
        return lists.to_frame(self._item_id_array, ids, _SIMILAR_COLUMNS)

    def split_ids(self, ids: list[str], count: int, min_part_count: int = 1) -> Iterator[list[str]]:
        """Yield parts of bounded size; at least one, so that an empty table has its columns."""
        max_size = _ROWS_PER_PART // self.ranker.validate_count(count)
        part_size = max(1, min(max_size, math.ceil(len(ids) / min_part_count)))
        return (ids[start : start + part_size] for start in range(0, len(ids) or 1, part_size))

    def map_parts(
        self,
        build_table: Callable[[TableBuilder, list[str]], pd.DataFrame],
        ids: list[str],
        count: int,
        settings: ExecutionSettings,
    ) -> Iterator[pd.DataFrame]:
        """Yield `build_table` of each part of `ids` in order, from the workers of `settings`."""
        pool: WorkerPool
        if settings.scheduler:
            pool = DaskPool(settings.scheduler, settings.threads)
        elif settings.workers > 1:
            thread_count = settings.threads or max(1, torch.get_num_threads() // settings.workers)
            pool = ProcessPool(settings.workers, thread_count)
        else:
            for part in self.split_ids(ids, count):
                with limit_threads(settings.threads) if settings.threads else nullcontext():
                    table = build_table(self, part)
                yield table
            return
        # A copy has no cached indices, which need not be sent.
        queries = replace(self.ranker.queries, log_times=None)
        builder = TableBuilder(replace(self.ranker, queries=queries))
        with closing(pool):
            parts = self.split_ids(ids, count, _PARTS_PER_WORKER * pool.worker_count)
            yield from pool.map_in_order(build_table, builder, parts)

    @cached_property
    def _item_id_array(self) -> TextArray:
        return create_text_array(self.ranker.queries.item_ids)

    def _format_reasons(self, query: Query, lists: RankedLists) -> TextArray:
        """Return the `because` column of the `lists` that answer `query`."""
        texts = []
        for row in range(len(query)):
            items = lists.get_list(row)[0]
            texts += self.ranker.explain_items(query[row : row + 1], items).format_reasons()
        return create_text_array(texts)
