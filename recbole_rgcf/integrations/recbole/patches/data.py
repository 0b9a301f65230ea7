"""Patches to RecBole's dataset and sampler."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

lazy import numpy as np
lazy import pandas as pd
lazy import scipy.sparse as sp
lazy from pandas._libs.parsers import STR_NA_VALUES

from recbole_rgcf.integrations.recbole.import_hooks import add_import_callback
from recbole_rgcf.integrations.recbole.patches.tools import ModuleOverlay, wrap_function

_id_fields: ContextVar[frozenset[str]] = ContextVar("id_fields", default=frozenset())


def _get_id_fields(config: Any) -> frozenset[str]:
    roles = ("USER", "ITEM", "ENTITY", "HEAD_ENTITY", "TAIL_ENTITY", "RELATION")
    fields = {config[f"{role}_ID_FIELD"] for role in roles}
    for role in ("user", "item", "entity", "relation"):
        fields.update(config[f"alias_of_{role}_id"] or ())
    return frozenset(fields - {None})


def _read_atomic_file(path: str, *, dtype: dict[str, Any], **options: Any) -> Any:
    """`pd.read_csv` for columns named `field:type`, in which ids such as NA are not missing."""
    id_fields = _id_fields.get()
    frame = pd.read_csv(
        path,
        dtype={column: object if value is str else value for column, value in dtype.items()},
        keep_default_na=False,
        na_values={
            column: {""} if column.partition(":")[0] in id_fields else STR_NA_VALUES
            for column in dtype
        },
        **options,
    )
    # RecBole's own chained `fillna` has no effect under copy-on-write.
    return frame.fillna({column: "" for column in dtype if column.endswith("_seq")})


def _load_feat(original: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    with _id_fields.set(_get_id_fields(dataset.config)):
        return original(dataset, *args, **kwargs)


def _fill_missing_values(dataset: Any) -> None:
    """Replaces a method whose chained `fillna` has no effect under copy-on-write."""
    for frame in (getattr(dataset, name) for name in dataset.feat_name_list):
        for field in frame:
            field_type, column = dataset.field2type[field].value, frame[field]
            if field_type.endswith("_seq"):
                empty = np.array([], dtype=np.int64 if field_type == "token_seq" else float)
                frame[field] = [empty if isinstance(row, float) else row for row in column]
            else:
                frame[field] = column.fillna(0 if field_type == "token" else column.mean())


def _drop_rows_without_ids(dataset: Any) -> None:
    """Replaces a method that uses index labels as positions, and so drops valid rows."""
    for field, side_name in ((dataset.uid_field, "user_feat"), (dataset.iid_field, "item_feat")):
        for name in (side_name, "inter_feat"):
            frame = getattr(dataset, name)
            if frame is None or field is None:
                continue
            if missing_count := frame[field].isna().sum():
                dataset.logger.warning(f"Dropped {missing_count} rows of {name} without {field}.")
                setattr(dataset, name, frame.dropna(subset=[field]))


@contextmanager
def _use_elementwise_aggregation() -> Iterator[None]:
    """RecBole expects `Series.agg(len)` to return each element's length, as in pandas 2."""
    original = pd.Series.agg

    def aggregate_series(series: Any, func: Any = None, *args: Any, **kwargs: Any) -> Any:
        if sys._getframe(1).f_globals.get("__name__", "").startswith("recbole."):
            if func is len:
                return series.map(len)
            if func is np.concatenate:
                return np.concatenate(series.to_list())
        return original(series, func, *args, **kwargs)

    pd.Series.agg = aggregate_series
    try:
        yield
    finally:
        pd.Series.agg = original


def _load_from_scratch(original: Any, dataset: Any) -> None:
    with _use_elementwise_aggregation(), warnings.catch_warnings():
        for category in (pd.errors.ChainedAssignmentError, pd.errors.PandasChangeWarning):
            warnings.filterwarnings("ignore", category=category, module=r"recbole\.")
        original(dataset)


def _patch_dataset(module: Any) -> None:
    module.pd = ModuleOverlay(pd, read_csv=_read_atomic_file)
    module.Dataset._fill_nan = _fill_missing_values
    module.Dataset._filter_nan_user_or_item = _drop_rows_without_ids
    wrap_function(module.Dataset._load_feat, _load_feat)
    wrap_function(module.Dataset._from_scratch, _load_from_scratch)


def _get_used_ids(sampler: Any) -> dict[str, Any]:
    """Return each user's set of items up to each phase.

    RecBole's method raises for a user with all items, even if no negative is ever sampled. Its sets
    also hold NumPy integers, which the evaluation loaders convert to tensors several times slower.
    """
    shape = sampler.user_num, sampler.item_num
    matrix = sp.csr_matrix(shape, dtype=bool)
    used_ids = {}
    for phase, dataset in zip(sampler.phases, sampler.datasets, strict=True):
        pairs = [
            dataset.inter_feat[field].numpy() for field in (sampler.uid_field, sampler.iid_field)
        ]
        matrix += sp.csr_matrix((np.ones(len(pairs[0]), bool), pairs), shape)
        used_ids[phase] = np.array(list(map(set, matrix.tolil().rows)))
    sampler.has_user_with_all_items = bool((matrix.getnnz(1) + 1 == sampler.item_num).any())
    return used_ids


def _sample_by_user_ids(
    original: Any, sampler: Any, user_ids: Any, *args: Any, **kwargs: Any
) -> Any:
    # Rejection sampling would not terminate for such a user.
    if getattr(sampler, "has_user_with_all_items", False):
        for user in user_ids:
            if len(sampler.used_ids[user]) + 1 == sampler.item_num:
                raise ValueError(
                    f"Cannot sample a negative item: user index {int(user)} has every item. "
                    "Set user_inter_num_interval to remove such users."
                )
    return original(sampler, user_ids, *args, **kwargs)


def _patch_sampler(module: Any) -> None:
    module.Sampler.get_used_ids = _get_used_ids
    wrap_function(module.Sampler.sample_by_user_ids, _sample_by_user_ids)


def install_data_patches() -> None:
    """Add this module's patches to the import hooks."""
    add_import_callback("recbole.data.dataset.dataset", _patch_dataset)
    add_import_callback("recbole.sampler.sampler", _patch_sampler)
