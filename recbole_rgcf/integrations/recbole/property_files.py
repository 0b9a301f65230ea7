"""Read RecBole's property files without importing RecBole, which would import torch."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from recbole_rgcf.config import Record
from recbole_rgcf.settings_file import read_settings_file

SIDE_TABLE_MODELS = ("DIEN", "DIN", "FDSA", "GRU4RecF", "GRU4RecKG", "KSR", "S3Rec", "SASRecF")
"""The sequential models that need feature tables or a knowledge graph in RecBole's encoding."""


@cache
def _get_recbole_directory() -> Path:
    spec = find_spec("recbole")
    assert spec and spec.origin, "RecBole is not installed"
    return Path(spec.origin).parent


def read_property_keys(pattern: str) -> set[str]:
    """Return the top-level keys of the property files that match a glob, such as "model/BPR"."""
    paths = (_get_recbole_directory() / "properties").glob(f"{pattern}.yaml")
    return {key for path in paths for key in re.findall(r"(?m)^(\w+):", path.read_text("utf-8"))}


def read_model_defaults(model_name: str) -> Record:
    """Return the content of a model's property file."""
    return read_settings_file(_get_recbole_directory() / f"properties/model/{model_name}.yaml")


def _list_models(package: str) -> list[str]:
    directory = _get_recbole_directory()
    modules = {path.stem for path in directory.glob(f"model/{package}/*.py")}
    names = (path.stem for path in directory.glob("properties/model/*.yaml"))
    return sorted(name for name in names if name.lower() in modules)


def list_general_models() -> list[str]:
    """Return the names of RecBole's general models, sorted."""
    return _list_models("general_recommender")


def list_sequential_models() -> list[str]:
    """Return the names of RecBole's sequential models that read only ids, sorted."""
    names = _list_models("sequential_recommender")
    return [name for name in names if name not in SIDE_TABLE_MODELS]
