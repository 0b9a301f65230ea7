"""Read settings from yaml."""

import re
from pathlib import Path

import yaml

from recbole_rgcf.config import Record
from recbole_rgcf.errors import SettingsError


class _YamlLoader(yaml.SafeLoader):
    """Reads 1e-5 as a number, as RecBole does and YAML 1.1 does not."""


_YamlLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]+[eE][-+]?\d+$"), list("-+.0123456789")
)


def parse_yaml(text: str | bytes, source_name: str) -> object:
    """Parse `text`, which is never evaluated; an error names `source_name`."""
    try:
        return yaml.load(text, _YamlLoader)
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise SettingsError(f"{source_name} is not valid yaml: {cause}") from error


def read_settings_file(path: Path) -> Record:
    """Return the flat keys of a yaml file."""
    if not path.is_file():
        raise SettingsError(f"The settings file {path} does not exist.")
    values = parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(values, dict):
        raise SettingsError(f"{path} must hold 'key: value' lines.")
    # RecBole evaluates the text None.
    return {str(key): None if value == "None" else value for key, value in values.items()}
