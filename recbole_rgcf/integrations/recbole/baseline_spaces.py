"""The hyperparameters that `tune_baselines` searches for each baseline."""

from collections.abc import Collection, Mapping

from recbole.utils import ModelType

from recbole_rgcf.experiments.baseline_tuning import BaselineSpace
from recbole_rgcf.integrations.recbole.baseline_models import (
    IsolatedConfig,
    RecBoleModelConfig,
    RecBoleRatingModelConfig,
)
from recbole_rgcf.integrations.recbole.property_files import read_model_defaults
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.gnn.network_config import NetworkConfig

_SIZES = (32, 64, 128, 256)
_DROPOUT_RATES = (0.1, 0.3, 0.5)
_PENALTY_FACTORS = (0.03, 0.1, 0.3, 1, 3, 10, 30)
_PENALTY_KEYS = ("reg_weight", "lambda1", "lambda2", "l1_ratio")
# The search varies earlier keys first.
_OPTIONS: Mapping[str, tuple[float, ...]] = {
    "learning_rate": (0.0003, 0.001, 0.003, 0.01, 0.03),
    "k": (10, 20, 50, 100, 200, 500),
    "shrink": (0.0, 10.0, 100.0),
    "embedding_size": _SIZES,
    "mf_embedding_size": _SIZES,
    "hidden_size": _SIZES,
    "latent_dimension": _SIZES,
    "n_layers": (1, 2, 3, 4),
    "dropout_prob": _DROPOUT_RATES,
    "hidden_dropout_prob": _DROPOUT_RATES,
    "message_dropout": _DROPOUT_RATES,
    "mask_ratio": (0.2, 0.4, 0.6),
    "weight_decay": (0.0, 1e-6, 1e-5, 1e-4, 5e-4, 2e-3),
}
_OPTIMIZER_KEYS = ("learning_rate", "weight_decay")


def _get_default_values(config: ModelConfig) -> Mapping[str, object]:
    """Return the settings that affect `config`, with their untuned values."""
    if isinstance(config, NetworkConfig):  # matrix factorization, which has no layers
        return {key: getattr(config, key) for key in (*_OPTIMIZER_KEYS, "embedding_size")}
    if not isinstance(config, RecBoleModelConfig):
        return {}
    values = read_model_defaults(config.model)
    if isinstance(config, RecBoleRatingModelConfig):  # its loss replaces the model's penalty
        values = {key: value for key, value in values.items() if key not in _PENALTY_KEYS}
        return values | {key: config.recipe[key] for key in _OPTIMIZER_KEYS}
    recbole_config = IsolatedConfig(config.model, config.config)
    if recbole_config["MODEL_TYPE"] == ModelType.TRADITIONAL:
        return values
    keys = _OPTIMIZER_KEYS[:1] if "reg_weight" in values else _OPTIMIZER_KEYS
    return values | {key: recbole_config[key] for key in keys}


def create_baseline_space(config: ModelConfig, fixed_keys: Collection[str]) -> BaselineSpace:
    """Return the options around the baseline `config`, without the user's `fixed_keys`."""
    values = _get_default_values(config)
    defaults = {
        key: value
        for key in (*_OPTIONS, *_PENALTY_KEYS)
        if key not in fixed_keys and isinstance(value := values.get(key), int | float)
    }
    options = {}
    for key, default in defaults.items():
        scaled = [float(f"{default * factor:.3g}") for factor in _PENALTY_FACTORS]
        options[key] = sorted({default, *_OPTIONS.get(key, scaled)})
    return BaselineSpace(options, defaults)
