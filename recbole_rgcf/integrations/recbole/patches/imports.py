"""Patches that make imports succeed, run fast and leave the environment unchanged."""

import os
import sys
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any

lazy import numpy as np
lazy import torch
lazy from sklearn.metrics import auc

from recbole_rgcf.integrations.recbole.import_hooks import add_import_callback, add_import_context
from recbole_rgcf.integrations.recbole.patches.tools import ModuleOverlay

# The imports that each module defers. scikit-learn alone is a third of a small run.
_LAZY_IMPORTS = {
    "recbole.evaluator.metrics": {"sklearn.metrics"},
    "recbole.model.general_recommender.ldiffrec": {"kmeans_pytorch"},
    "recbole.model.general_recommender.nceplrec": {"sklearn.utils.extmath"},
    "recbole.model.general_recommender.slimelastic": {"sklearn.exceptions", "sklearn.linear_model"},
    "recbole.quick_start.quick_start": {"ray"},
    "recbole.utils.utils": {"torch.utils.tensorboard"},
}
# Importing these sets variables such as KMP_DUPLICATE_LIB_OK, which child processes inherit.
_ENVIRONMENT_MODIFYING_MODULES = ("joblib", "sklearn", "threadpoolctl", "torch._dynamo")


@contextmanager
def _defer_imports(module_names: set[str], module: Any) -> Iterator[None]:
    module.__lazy_modules__ = module_names
    yield


def _has_plugin_or_recbole_caller(frame: FrameType | None) -> bool:
    while frame is not None:
        name = frame.f_globals.get("__name__", "")
        is_hook = name == add_import_context.__module__
        if name.partition(".")[0] in ("recbole", "recbole_rgcf") and not is_hook:
            return True
        frame = frame.f_back
    return False


@contextmanager
def _remove_new_environment_variables(_: Any) -> Iterator[None]:
    """Remove the variables that an import sets, unless it is the host program's own import."""
    if not _has_plugin_or_recbole_caller(sys._getframe(1)):
        yield
        return
    previous_names = set(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - previous_names:
            del os.environ[name]


@contextmanager
def _provide_jit_script(_: Any) -> Iterator[None]:
    """PyG passes two dataclasses to `torch.jit.script`, which torch has removed."""
    if hasattr(torch.jit, "script"):
        yield
        return
    vars(torch.jit)["script"] = lambda definition: definition
    try:
        yield
    finally:
        del vars(torch.jit)["script"]


def _patch_type_evaluation(inspector: Any) -> None:
    """Every PyG layer calls `typing._eval_type` without `type_params`, which is now required."""

    def evaluate_type(
        value: Any, global_names: Any, local_names: Any, type_params: Any = (), **options: Any
    ) -> Any:
        return vars(typing)["_eval_type"](value, global_names, local_names, type_params, **options)

    inspector.typing = ModuleOverlay(typing, _eval_type=evaluate_type)


def _patch_ray_reporting(quick_start: Any) -> None:
    """RecBole requires Ray for one `tune.report(**metrics)` call, and Ray now takes a dict."""

    def report_metrics(**metrics: float) -> None:
        # A process that runs a Tune trial has already imported this module.
        if (tune := sys.modules.get("ray.tune")) is not None:
            tune.report(metrics)

    quick_start.tune = SimpleNamespace(report=report_metrics)


def _replace_sklearn_metrics(metrics: Any) -> None:
    """RecBole inspects every attribute of this module, which would resolve its lazy imports."""

    def compute_errors(targets: Any, predictions: Any) -> Any:
        return np.abs(np.asarray_chkfinite(targets - predictions))

    metrics.sk_auc = lambda *curve: auc(*curve)
    metrics.mean_absolute_error = lambda *values: float(compute_errors(*values).mean())
    metrics.mean_squared_error = lambda *values: float(np.square(compute_errors(*values)).mean())


def _restore_numpy_aliases(module: Any) -> None:
    """RecBole's metrics and models use these, also in a process that never builds a Config."""
    aliases = {
        "complex": np.complex128,
        "float": np.float64,
        "int": np.int_,
        "object": np.object_,
        "str": np.str_,
        "unicode": np.str_,
    }
    for alias, scalar_type in aliases.items():
        vars(np).setdefault(alias, scalar_type)


def _disable_compatibility_settings(configurator: Any) -> None:
    """That method defines the same aliases from the removed `np.float_`."""
    configurator.Config.compatibility_settings = lambda self: None


def install_import_patches() -> None:
    """Add this module's patches to the import hooks."""
    for module_name, imported_names in _LAZY_IMPORTS.items():
        add_import_context(module_name, partial(_defer_imports, imported_names))
    for module_name in _ENVIRONMENT_MODIFYING_MODULES:
        add_import_context(module_name, _remove_new_environment_variables)
    add_import_context("torch_geometric", _provide_jit_script)
    add_import_callback("torch_geometric.inspector", _patch_type_evaluation)
    add_import_callback("recbole.quick_start.quick_start", _patch_ray_reporting)
    add_import_callback("recbole.evaluator.metrics", _replace_sklearn_metrics)
    add_import_callback("recbole", _restore_numpy_aliases)
    add_import_callback("recbole.config.configurator", _disable_compatibility_settings)
