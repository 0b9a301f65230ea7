"""The current version of each saved format, and the steps that upgrade older ones.

A step maps the record of version n to that of n + 1, using wire names only. It may add tensors.
"""

from collections.abc import Callable, Iterator
from enum import StrEnum

import torch

from recbole_rgcf.config import Record
from recbole_rgcf.errors import StorageError
from recbole_rgcf.storage.wire import Tensors


class Format(StrEnum):
    """The values are the `kind` that a tensor file states."""

    MODEL = "saved model"
    CHECKPOINT = "checkpoint"
    META_RANKER = "ranker"
    JOURNAL = "journal"
    DATABASE = "database"
    RUN = "run"
    RESULT = "result"


def _find_nodes(description: object, wire_name: str) -> Iterator[dict[str, dict[str, object]]]:
    """Yield the fields of every object of one wire type, outermost first."""
    if isinstance(description, dict) and description.get("type") == wire_name:
        yield description["parts"]
    if isinstance(description, dict | list):
        for child in list(description.values() if isinstance(description, dict) else description):
            yield from _find_nodes(child, wire_name)


def _upgrade_scorer_1(record: Record, tensors: Tensors) -> Record:
    """Scorers held their users' histories, which a query now carries."""
    histories: list[object] = []
    for parts in _find_nodes(record["scorer"], "Stack"):
        histories.append(parts.pop("seen"))
        # The table held log(degree) - mean, and the padding user's degree counted as 1.
        mean = -float(tensors[str(parts.pop("activity")["tensor"])][0])
        parts["mean_log_degree"] = mean  # type: ignore[assignment]
    histories += [parts.pop("history") for parts in _find_nodes(record["scorer"], "ItemWeights")]
    for parts in _find_nodes(record["scorer"], "Walk"):
        matrix = next(_find_nodes(parts["history"], "Sparse"))
        name = f"ones{len(tensors)}"
        tensors[name] = torch.ones_like(tensors[str(matrix["values"]["tensor"])])
        histories.append({"type": "Sparse", "parts": matrix | {"values": {"tensor": name}}})
    return record | {"history": histories[0] if histories else record.get("seen")}


def _upgrade_model_1(record: Record, tensors: Tensors) -> Record:
    """Version 1 scorers cannot score a new history, so their files keep the two-hop walk."""
    record = _upgrade_scorer_1(record, tensors)
    history = {"type": "History", "parts": {"matrix": record["history"]}}
    return record | {"history": history, "folds_in": False}


def _upgrade_journal_1(record: Record, tensors: Tensors) -> Record:
    return record | {"model_version": 1}


def _upgrade_meta_ranker_1(record: Record, tensors: Tensors) -> Record:
    """Version 1 did not name its meta-features, and listed the empty slot among its options."""
    names = "space_log shape_log density_log user_degree item_degree gini_user gini_item"
    scaler = {
        "names": [*names.split(), "components", "assortativity"],
        "logarithmic": ["user_degree", "item_degree", "components"],
        "defaults": record["mean"],
        "mean": record.pop("mean"),
        "scale": record.pop("scale"),
    }
    return record | {"meta_features": scaler, "options": record["options"][1:]}  # type: ignore[index]


def _upgrade_database_1(record: Record, tensors: Tensors) -> Record:
    """Version 1 rows did not name their split, which is assumed to be the task's default."""
    blank_columns = (
        *("target_event", "repeat_share", "popularity_drift", "young_item_share"),
        *("basket_share", "sequence_strength", "has_clock"),
    )
    split = "global" if record["task"] == "rating" else "user"
    return record | {"split": split, "repeatable": "false"} | dict.fromkeys(blank_columns, "")


_STEPS: dict[Format, tuple[Callable[[Record, Tensors], Record], ...]] = {
    Format.MODEL: (_upgrade_model_1,),
    Format.CHECKPOINT: (_upgrade_scorer_1,),
    Format.META_RANKER: (_upgrade_meta_ranker_1,),
    Format.JOURNAL: (_upgrade_journal_1,),
    Format.DATABASE: (_upgrade_database_1,),
    Format.RUN: (),
    Format.RESULT: (),
}


def get_format_version(file_format: Format) -> int:
    """Return the version that is written."""
    return len(_STEPS[file_format]) + 1


def migrate_record(
    file_format: Format,
    version: object,
    record: Record,
    source_name: str,
    tensors: Tensors | None = None,
) -> Record:
    """Upgrade `record` from `version` to the current one.

    Raises:
        StorageError: `version` is unknown; the message names `source_name`.
    """
    if not isinstance(version, int) or not 1 <= version <= get_format_version(file_format):
        raise StorageError(f"{source_name} has format {version}, which needs a newer recbole-rgcf.")
    for upgrade in _STEPS[file_format][version - 1 :]:
        record = upgrade(record, {} if tensors is None else tensors)
    return record
