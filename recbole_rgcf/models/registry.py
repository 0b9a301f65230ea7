"""The model families, by the value of the `family` setting."""

from collections.abc import Mapping
from dataclasses import fields
from pkgutil import resolve_name

from recbole_rgcf.config import Record, Settings
from recbole_rgcf.errors import validate_choice
from recbole_rgcf.models.base import ModelConfig

_CONFIG_CLASSES = (
    "gnn.config:GnnConfig",
    "gnn.residual_config:ResidualConfig",
    "ease:EaseConfig",
    "two_hop:TwoHopConfig",
    "spectral:SpectralConfig",
    "graph_filter:GraphFilterConfig",
    "als:AlsConfig",
    "transitions:TransitionsConfig",
    "content:ContentConfig",
    "variational:VariationalConfig",
    "gibbs:GibbsConfig",
    "baselines:PopularityConfig",
    "baselines:MeanConfig",
    "baselines:BiasesConfig",
    "temporal_baselines:TrendingConfig",
    "temporal_baselines:BuyAgainConfig",
)

FAMILIES: dict[str, type[ModelConfig]] = {}


def register_family[C: ModelConfig](config_class: type[C]) -> type[C]:
    """Add a family. Those outside this package, such as the blend, use it as a decorator."""
    FAMILIES[config_class.family] = config_class
    return config_class


for _name in _CONFIG_CLASSES:
    register_family(resolve_name(f"{__package__}.{_name}"))


def list_searched_families() -> list[type[ModelConfig]]:
    """Return the families that have a search space."""
    return [family for family in FAMILIES.values() if family.get_search_space()]


def get_hyperparameter_keys() -> set[str]:
    """Return `family`, and every setting that some family has as a field."""
    all_fields = (field for family in FAMILIES.values() for field in fields(family))
    return {"family", *(f.name for f in all_fields if f.metadata.get("is_setting", True))}


def get_overrides(settings: Settings) -> Record:
    """Return the hyperparameters that the user set."""
    keys = get_hyperparameter_keys()
    return {key: value for key, value in settings.extra.items() if key in keys}


def parse_model_config(values: Mapping[str, object]) -> ModelConfig:
    """The inverse of `ModelConfig.to_settings`; a missing field takes the family's default.

    Raises:
        SettingsError: The family is unknown, or a value is invalid.
    """
    family = validate_choice("family", values.get("family", "gnn"), FAMILIES)
    return FAMILIES[family]().apply_overrides(values)


def get_explicit_config(overrides: Mapping[str, object]) -> ModelConfig | None:
    """Return the user's config if `overrides` leave nothing to retrieve, else None."""
    if "family" not in overrides:
        return None
    family = FAMILIES[validate_choice("family", overrides["family"], FAMILIES)]
    is_complete = family.get_search_space().keys() <= overrides.keys()
    return parse_model_config(overrides) if is_complete else None
