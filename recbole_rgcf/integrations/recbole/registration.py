"""Make `model: RGCF` known to RecBole, which has no registry but looks classes up by name."""

import sys
import threading
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any
lazy from importlib.metadata import files as list_distribution_files

from recbole_rgcf.errors import SettingsError
from recbole_rgcf.integrations.recbole.import_hooks import add_import_callback
from recbole_rgcf.integrations.recbole.patches.cache import FINGERPRINT_KEY, set_data_fingerprint
from recbole_rgcf.integrations.recbole.patches.data import install_data_patches
from recbole_rgcf.integrations.recbole.patches.imports import install_import_patches
from recbole_rgcf.integrations.recbole.patches.tools import wrap_function
from recbole_rgcf.integrations.recbole.patches.training import install_training_patches
lazy from recbole_rgcf.integrations.recbole.config_adapter import apply_defaults

_MODEL_NAME = "RGCF"
_MODEL_MODULE_NAME = "recbole.model.general_recommender.rgcf"
# The pickled Config in a version 1 checkpoint refers to the model class through this module.
_VERSION_1_MODULE_NAME = "recbole_rgcf.search.plugin"

_registration_lock = threading.Lock()
_is_registered = False
# Whether this process has configured a class that is named RGCF and is not ours.
_has_name_conflict = False
# The Config for which RecBole is looking up a class, since the look-up passes only a name.
_current_config: ContextVar[Any] = ContextVar("current_config", default=None)


def _is_plugin_model(model_class: type) -> bool:
    return any(base.__module__.startswith("recbole_rgcf.") for base in model_class.__mro__)


def _is_builtin_model(model_class: type) -> bool:
    """Whether RecBole ships the class. Users also copy their own models into its package."""
    if not model_class.__module__.startswith("recbole.model."):
        return False
    paths = {path.as_posix() for path in list_distribution_files("recbole") or ()}
    is_editable_install = "recbole/__init__.py" not in paths
    return is_editable_install or f"{model_class.__module__.replace('.', '/')}.py" in paths


def _export_class(suffix: str, module: Any) -> None:
    """Give `module` the lazy attribute "RGCF" + `suffix`, where `suffix` may be empty."""
    class_name = _MODEL_NAME + suffix

    def get_attribute(name: str) -> Any:
        config = _current_config.get()
        if config is None or not suffix:
            is_exported = name == class_name
        else:
            is_exported = name == config["model"] + suffix and _is_plugin_model(config.model_class)
        if not is_exported:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        try:
            return getattr(import_module(f"..{suffix.lower() or 'model'}", __name__), class_name)
        except AttributeError as error:  # RecBole would silently use its default class
            raise ImportError(f"Cannot import {class_name}: {error}") from error

    module.__getattr__ = get_attribute


def _load_internal_config(
    original: Any, config: Any, model: str, model_class: type, dataset: str
) -> None:
    global _has_name_conflict
    original(config, model, model_class, dataset)
    if _is_plugin_model(model_class):
        apply_defaults(config)
    elif model == _MODEL_NAME:
        _has_name_conflict = True
    elif config.external_config_dict.get("task") == "rating" and _is_builtin_model(model_class):
        raise SettingsError(
            f"RecBole's {model} does not predict ratings, so its RMSE would mean nothing. "
            "--mode=compare --task=rating has valid baselines."
        )


def _create_dataset(original: Any, config: Any) -> Any:
    if _is_plugin_model(config.model_class):
        set_data_fingerprint(config)
    with _current_config.set(config):
        return original(config)


def _get_trainer(original: Any, model_type: Any, model_name: str) -> Any:
    """Return the trainer class, or a factory that selects it once the Config is known."""

    def create_trainer(config: Any, model: Any) -> Any:
        with _current_config.set(config):
            trainer_class = original(model_type, model_name)
        return trainer_class(config, model)

    if model_name == _MODEL_NAME and _has_name_conflict:
        return create_trainer
    return original(model_type, model_name)


def _patch_configurator(module: Any) -> None:
    wrap_function(module.Config._load_internal_config_dict, _load_internal_config)


def _patch_dataset_lookup(module: Any) -> None:
    wrap_function(module.create_dataset, _create_dataset)
    module.dataset_arguments.append(FINGERPRINT_KEY)


def _patch_dataset_constructor(module: Any) -> None:
    """A dataset that is constructed directly may also be cached, with its data loaders."""
    initialize = module.Dataset.__init__

    def initialize_dataset(dataset: Any, config: Any) -> None:
        if _is_plugin_model(getattr(config, "model_class", object)):
            set_data_fingerprint(config)
        initialize(dataset, config)

    module.Dataset.__init__ = initialize_dataset


def _patch_trainer_lookup(module: Any) -> None:
    wrap_function(module.get_trainer, _get_trainer)


def _patch_model_lookup(quick_start: Any) -> None:
    """`run_recbole` looks the model up by name even if it received a class."""
    get_model = quick_start.get_model

    def create_model(config: Any, dataset: Any) -> Any:
        return config.model_class(config, dataset)

    quick_start.get_model = lambda name: create_model if name == _MODEL_NAME else get_model(name)


def _add_model_module(module_name: str) -> None:
    module = module_from_spec(ModuleSpec(module_name, None))
    _export_class("", module)
    sys.modules.setdefault(module_name, module)


def _has_user_model_file() -> bool:
    """Whether the user has copied their own rgcf.py to where `get_model` searches."""
    spec = find_spec("recbole")
    directories = (spec.submodule_search_locations if spec else None) or ()
    return any(any(Path(directory).glob("model/*/rgcf.py")) for directory in directories)


def register() -> None:
    """Add `model: RGCF` to RecBole, and patch RecBole and PyG for current libraries.

    `import recbole_rgcf` calls this. Call it explicitly after `lazy import recbole_rgcf`, which
    runs no code until the first use. It must run before `recbole.quick_start` or
    `torch_geometric` is imported, because those imports fail without the patches; other RecBole
    modules may be imported in any order. It imports neither RecBole nor torch, and further calls
    do nothing.
    """
    global _is_registered
    with _registration_lock:
        if _is_registered:
            return
        install_import_patches()
        install_data_patches()
        install_training_patches()
        _add_model_module(_VERSION_1_MODULE_NAME)
        if not _has_user_model_file():
            _add_model_module(_MODEL_MODULE_NAME)
        add_import_callback("recbole.config.configurator", _patch_configurator)
        add_import_callback("recbole.data.dataset", partial(_export_class, "Dataset"))
        add_import_callback("recbole.data.dataset.dataset", _patch_dataset_constructor)
        add_import_callback("recbole.data.utils", _patch_dataset_lookup)
        add_import_callback("recbole.quick_start.quick_start", _patch_model_lookup)
        add_import_callback("recbole.trainer", partial(_export_class, "Trainer"))
        add_import_callback("recbole.utils.utils", _patch_trainer_lookup)
        _is_registered = True
