"""Find a dataset's feature tables, and attach them to the parts of its split."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

lazy import pandas as pd

from recbole_rgcf.config import DataSettings
from recbole_rgcf.data.feature_table import FeatureTable, build_feature_table, read_feature_rows
from recbole_rgcf.data.feature_types import split_column_name
from recbole_rgcf.data.interactions import Interactions, Split
from recbole_rgcf.data.readers.reading import Source
from recbole_rgcf.data.readers.roles import Role
from recbole_rgcf.errors import DataError, SettingsError, validate_choice

log = logging.getLogger(__name__)

type _Rows = tuple[pd.DataFrame, dict[str, int]]

_ROLES = {"user": Role.USER, "item": Role.ITEM}


def _find_side_table(data_file: Path | None, side: str, is_benchmark: bool) -> Path:
    """RecBole keeps NAME.item beside NAME.inter, or beside NAME.PART.inter."""
    if data_file and ".inter" in data_file.suffixes:
        name, _, compression = data_file.name.rpartition(".inter")
        name = name.rpartition(".")[0] if is_benchmark else name
        for suffix in (compression, ""):
            if (path := data_file.with_name(f"{name}.{side}{suffix}")).is_file():
                return path
    raise DataError(f"There is no .{side} file beside a .inter file; see --{side}_features.")


def _read_side_table(settings: DataSettings, data_file: Path | None, side: str) -> _Rows | None:
    """Read the columns that `load_col` names, if it names any but the id."""
    role = _ROLES[side]
    columns = (settings.load_col or {}).get(side, [])
    names = set(columns) - {role.value, role.get_field(settings)}
    if not names:
        return None
    path = _find_side_table(data_file, side, bool(settings.benchmark_filename))
    rows, counts = read_feature_rows(path, role, settings)
    return rows[[h for h in rows if columns == "*" or split_column_name(h)[0] in names]], counts


def load_feature_tables(
    settings: DataSettings,
    data_file: Path | None,
    ids: Mapping[str, list[str]],
    read_ids: Mapping[str, list[str]],
) -> dict[str, FeatureTable]:
    """Return the tables that `settings` name, under the keys "user" and "item".

    Args:
        settings: A table's own setting wins over `load_col`. A table of `load_col` may be there
            for another model, so one that cannot be used is only a warning.
        data_file: The interactions, beside which `load_col` finds its files.
        ids: The ids of the events, under the same keys.
        read_ids: The same before the filters. An id that those removed does not return as new.

    Raises:
        DataError: A table cannot be read, or is of no use.
        SettingsError: `feature_types` names a column that no table has.
    """
    column_types = settings.feature_types or {}
    tables = {}
    names = []
    for side, role in _ROLES.items():
        label = f"{side}_features"
        source: Source | None = getattr(settings, label)
        try:
            if source is not None:
                rows, counts = read_feature_rows(source, role, settings)
            elif side_table := _read_side_table(settings, data_file, side):
                rows, counts = side_table
            else:
                continue
            names += [split_column_name(header)[0] for header in rows]
            removed_ids = tuple(sorted(set(read_ids[side]) - set(ids[side])))
            is_removed = rows.index.isin(removed_ids)
            counts["ids that a filter removed"] = int(is_removed.sum())
            table = build_feature_table(rows[~is_removed], counts, ids[side], column_types, label)
            tables[side] = replace(table, removed_ids=removed_ids)
        except DataError as error:
            if source is not None:
                raise
            log.warning("load_col.%s is not used. %s", side, error)
    if column_types and not names:
        raise SettingsError("feature_types needs item_features or user_features.")
    for name in column_types:
        validate_choice("A key of feature_types", name, names)
    return tables


def attach_features(split: Split, tables: Mapping[str, FeatureTable]) -> Split:
    """Return `split` with `tables`, from `load_feature_tables`, in each of its parts."""
    if not tables:
        return split
    return split.map_parts(
        lambda part: replace(
            part, user_features=tables.get("user"), item_features=tables.get("item")
        )
    )


def include_feature_ids(pairs: Interactions) -> Interactions:
    """Return `pairs` with id counts that cover the feature tables."""
    user_count = len(pairs.user_features.ids) if pairs.user_features else pairs.user_count
    item_count = len(pairs.item_features.ids) if pairs.item_features else pairs.item_count
    events = pairs.events and replace(pairs.events, user_count=user_count, item_count=item_count)
    return replace(pairs, user_count=user_count, item_count=item_count, events=events)
