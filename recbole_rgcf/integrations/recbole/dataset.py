"""The dataset that RecBole finds for `model: RGCF`, and graph views of any RecBole dataset."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType
lazy from torch_geometric.data import Data
lazy from torch_geometric.nn.conv.gcn_conv import gcn_norm
lazy from torch_geometric.utils import add_self_loops, to_undirected

from recbole_rgcf.config import DataSettings, Settings
from recbole_rgcf.data.aggregation import aggregate_events
from recbole_rgcf.data.dataset import compute_id_digest, load_planned_events, split_loaded_events
from recbole_rgcf.data.events import AggregationRules, EventLog
from recbole_rgcf.data.feature_loading import attach_features, load_feature_tables
from recbole_rgcf.data.feature_table import FeatureTable
from recbole_rgcf.data.filters import COUNT_FILTER_KEYS
from recbole_rgcf.data.interactions import Interactions, Split
from recbole_rgcf.data.readers.reading import Source
from recbole_rgcf.data.sources import locate_sources
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.integrations.recbole.config_adapter import create_split_plan, parse_config
from recbole_rgcf.integrations.recbole.reindexing import (
    find_id_indices,
    list_ids_in_row_order,
    reindex_split,
)
from recbole_rgcf.integrations.recbole.setting_checks import list_side_tables
lazy from recbole_rgcf.metalearning.meta_features import compute_meta_features


def get_interactions(dataset: Any) -> Interactions:
    """Return the distinct pairs of a RecBole dataset, or of one of its parts.

    Those of an `RGCFDataset` have their weights, and their events under a temporal split.
    """
    if isinstance(dataset, RGCFDataset) and dataset.interactions is not None:
        return dataset.interactions
    rows = dataset.inter_feat
    is_rating = dataset.config["task"] == "rating"
    events = EventLog(
        np.asarray(rows[dataset.uid_field], np.int64),
        np.asarray(rows[dataset.iid_field], np.int64),
        dataset.user_num,
        dataset.item_num,
        np.asarray(rows[dataset.config["RATING_FIELD"]], np.float32) if is_rating else None,
        rules=AggregationRules("rating" if is_rating else "ranking"),
    )
    return aggregate_events(events, is_temporal=False)


def get_id_digest(dataset: Any) -> str:
    """Return a digest that changes if any id of a RecBole dataset gets another index."""
    ids = dataset.field2id_token
    return compute_id_digest(ids[dataset.uid_field].tolist(), ids[dataset.iid_field].tolist())


def _truncate_table(table: FeatureTable, id_count: int) -> FeatureTable:
    """Remove the ids for which RecBole has no index, such as those that its filters removed."""
    rows = slice(id_count)
    return replace(table, ids=table.ids[rows], matrix=table.matrix[rows], titles=table.titles[rows])


class MetaFeatureMixin:
    """Adds graph views to any RecBole Dataset: `class Mine(MetaFeatureMixin, Dataset)`.

    Nothing is cached, because a split's parts are shallow copies and would inherit the test rows.
    """

    def meta_features(self) -> dict[str, float]:
        """Return the paper's nine meta-features, by name."""
        return compute_meta_features(get_interactions(self))

    def to_pyg(self, self_loops: bool = False, normalize: bool = False) -> Any:
        """Return the undirected graph as PyG's `Data`, in which item i is node `n_users + i`.

        Args:
            self_loops: Whether each node gets an edge to itself.
            normalize: Whether `edge_weight` holds GCN's symmetric normalization.
        """
        pairs = get_interactions(self)
        node_count = pairs.shape.node_count
        edges = torch.from_numpy(np.stack([pairs.users, pairs.items + pairs.user_count]))
        edges = to_undirected(edges, num_nodes=node_count)
        weights = None
        if self_loops:
            edges, _ = add_self_loops(edges, num_nodes=node_count)
        if normalize:
            edges, weights = gcn_norm(edges, num_nodes=node_count, add_self_loops=False)
        return Data(
            edge_index=edges, edge_weight=weights, num_nodes=node_count, n_users=pairs.user_count
        )


class RGCFDataset(MetaFeatureMixin, Dataset):
    """The RecBole Dataset of `model: RGCF`. It reads, filters and splits as the command line
    does, and its `inter_feat` holds distinct pairs.

    Attributes:
        split: All parts, with this dataset's ids.
    """

    split: Split
    inter_feat: Any
    user_feat: Any
    item_feat: Any

    def _load_data(self, token: str, dataset_path: str) -> None:
        settings = parse_config(self.config)
        source: Source = settings.data.data_file or token
        if settings.split.method == "cold":
            raise SettingsError("split=cold works on the command line and in retrieve, not here.")
        path = locate_sources(source, settings.data).sources[0]
        self.user_feat = self.item_feat = None
        if self.config["load_col"] is None or list_side_tables(settings.user_values):
            source, data_settings = self._load_side_tables(source, settings.data)
            settings = settings.model_copy(update={"data": data_settings})
        self._load_split(source, settings, path if isinstance(path, Path) else None)
        self._set_interactions(self.split.whole)
        if settings.task == "rating":
            field = self.config["RATING_FIELD"]
            self.set_field_property(field, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)

    def _load_side_tables(
        self, source: Source, settings: DataSettings
    ) -> tuple[Source, DataSettings]:
        """Let RecBole read its directory and filter by it; return what remains to be split."""
        path, *held_out_paths = locate_sources(source, settings).sources
        if not isinstance(path, Path) or path.suffix != ".inter":
            if self.config["load_col"] is None:
                return source, settings
            raise SettingsError("load_col can name side tables only for RecBole's .inter files.")
        name = path.stem.rpartition(".")[0] if settings.benchmark_filename else path.stem
        super()._load_data(name, str(path.parent))
        self._filter_nan_user_or_item()
        if not held_out_paths:  # RecBole filters no data that is already split
            self._filter_by_field_value()
            self._filter_inter_by_user_or_item()
            self._filter_by_inter_num()
            source = self.inter_feat
            applied_filters = dict.fromkeys(("val_interval", *COUNT_FILTER_KEYS))
            settings = settings.model_copy(update=applied_filters)
        for field in set(self.inter_feat) - {self.uid_field, self.iid_field}:
            if self.field2source[field] == FeatureSource.INTERACTION:
                del self.field2type[field], self.field2source[field], self.field2seqlen[field]
        return source, settings

    def _load_split(self, source: Source, settings: Settings, path: Path | None) -> None:
        plan = create_split_plan(settings)
        loaded = load_planned_events(source, settings, plan)
        dataset = split_loaded_events(loaded, settings, plan)
        user_ids = dataset.user_ids
        item_ids = dataset.item_ids
        if dataset.split.is_temporal:  # its ids are numbered by part
            user_ids = list_ids_in_row_order(loaded.user_ids, loaded.events.users[loaded.is_kept])
            item_ids = list_ids_in_row_order(loaded.item_ids, loaded.events.items[loaded.is_kept])
        self._set_ids(self.uid_field, user_ids, self.user_feat)
        self._set_ids(self.iid_field, item_ids, self.item_feat)
        self.split = reindex_split(
            dataset.split,
            find_id_indices(dataset.user_ids, user_ids),
            find_id_indices(dataset.item_ids, item_ids),
            self.user_num,
            self.item_num,
        )
        ids = {
            "user": self.field2id_token[self.uid_field].tolist(),
            "item": self.field2id_token[self.iid_field].tolist(),
        }
        tables = load_feature_tables(settings.data, path, ids, ids)
        tables = {side: _truncate_table(table, len(ids[side])) for side, table in tables.items()}
        self.split = attach_features(self.split, tables)

    def _set_ids(self, field: str, ids: list[str], side_table: pd.DataFrame | None) -> None:
        """Number `ids`, then those that only `side_table` has; convert that table's id column."""
        if side_table is None:
            self.set_field_property(field, FeatureType.TOKEN, FeatureSource.INTERACTION, 1)
        else:
            ids = ids + side_table[field][~side_table[field].isin(ids)].tolist()
            side_table[field] = find_id_indices([ids[0], *side_table[field]], ids)[1:]
        self.field2id_token[field] = np.array(ids, dtype=object)
        self.field2token_id[field] = {token: index for index, token in enumerate(ids)}

    def _data_processing(self) -> None:
        """Only side tables are left to process. Models read their own encoding of them."""
        self.feat_name_list = [n for n in self._build_feat_name_list() if n != "inter_feat"]
        for field in set(self.token_like_fields) - {self.uid_field, self.iid_field}:
            self._remap(self._get_remap_list([field]))
        self._user_item_feat_preparation()
        self._fill_nan()
        self._discretization()
        self.feat_name_list.append("inter_feat")

    def _set_interactions(self, pairs: Interactions) -> None:
        columns = {self.uid_field: pairs.users, self.iid_field: pairs.items}
        if pairs.ratings is not None:
            columns[self.config["RATING_FIELD"]] = pairs.ratings
        self.inter_feat = Interaction({name: torch.tensor(columns[name]) for name in columns})
        self._pairs = pairs
        self._pair_rows = self.inter_feat

    @property
    def interactions(self) -> Interactions | None:
        """The pairs of `inter_feat`; None if the caller has replaced it with other rows."""
        return self._pairs if self.inter_feat is self._pair_rows else None

    def _dataframe_to_interaction(self, data: Any) -> Any:
        return data if isinstance(data, Interaction) else super()._dataframe_to_interaction(data)

    def build(self) -> list[Self]:
        """Return the training, validation and test parts. RecBole splits any other rows."""
        if self.interactions is not self.split.whole:
            return list(super().build())
        self._change_feat_format()
        parts = []
        for pairs in (self.split.train, self.split.valid, self.split.test):
            parts.append(self.copy(None))
            parts[-1]._set_interactions(pairs)
        return parts
