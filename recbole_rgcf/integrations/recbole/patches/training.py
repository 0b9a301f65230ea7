"""Patches to RecBole's models, checkpoints, evaluation and hyperparameter tuning."""

import builtins
from contextvars import ContextVar
from functools import partial
from types import FunctionType
from typing import Any

lazy import numpy as np
lazy import torch
lazy from scipy.sparse import dok_matrix

from recbole_rgcf.integrations.recbole.import_hooks import add_import_callback
from recbole_rgcf.integrations.recbole.patches.tools import ModuleOverlay, wrap_function

_CHECKPOINT_LOADING_MODULES = (
    "recbole.model.context_aware_recommender.kd_dagfm",
    "recbole.model.general_recommender.convncf",
    "recbole.model.general_recommender.nais",
    "recbole.model.general_recommender.neumf",
    "recbole.model.general_recommender.ract",
    "recbole.model.sequential_recommender.s3rec",
    "recbole.trainer.trainer",
)
_INLINE_DROPOUT_MODELS = {
    "recbole.model.general_recommender.ngcf": "NGCF",
    "recbole.model.sequential_recommender.gru4reckg": "GRU4RecKG",
}
_is_training: ContextVar[bool] = ContextVar("is_training", default=True)


def _create_unrestricted_torch() -> ModuleOverlay:
    """RecBole's checkpoints hold a pickled Config, which `torch.load` rejects by default."""

    def load(*args: Any, **kwargs: Any) -> Any:
        kwargs.setdefault("weights_only", False)
        return torch.load(*args, **kwargs)

    return ModuleOverlay(torch, load=load)


def _patch_checkpoint_loading(module: Any) -> None:
    module.torch = _create_unrestricted_torch()


def _load_data_and_model(original: Any, *args: Any, **kwargs: Any) -> Any:
    """The function imports torch in its own body, so it runs with another `__import__`."""

    def import_module(name: str, *import_args: Any) -> Any:
        return _create_unrestricted_torch() if name == "torch" else __import__(name, *import_args)

    namespace = original.__globals__ | {
        "__builtins__": vars(builtins) | {"__import__": import_module}
    }
    return FunctionType(original.__code__, namespace)(*args, **kwargs)


def _patch_quick_start(module: Any) -> None:
    wrap_function(module.load_data_and_model, _load_data_and_model)


def _restore_dok_update(_: Any) -> None:
    """LightGCN, NGCF, GCMC, SpectralCF and NCL call `dok_matrix._update`, which SciPy removed."""
    dok_matrix._update = lambda matrix, entries: matrix._dict.update(entries)


def _patch_inline_dropout(class_name: str, module: Any) -> None:
    """An `nn.Dropout` that is constructed inside `forward` is always in training mode."""

    def create_dropout(*args: Any, **kwargs: Any) -> Any:
        return torch.nn.Dropout(*args, **kwargs).train(_is_training.get())

    def forward(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        with _is_training.set(model.training):
            return original(model, *args, **kwargs)

    module.nn = ModuleOverlay(torch.nn, Dropout=create_dropout)
    wrap_function(getattr(module, class_name).forward, forward)


def _patch_edge_dropout(module: Any) -> None:
    """KGIN and MCCLK drop random edges of the knowledge graph in evaluation too."""

    def sample_edges(original: Any, layer: Any, edges: Any, types: Any, rate: float = 0.5) -> Any:
        return original(layer, edges, types, rate) if layer.training else (edges, types)

    wrap_function(module.GraphConv.edge_sampling, sample_edges)


def _patch_collector(module: Any) -> None:
    """RecBole 1.2.1 calls `.cpu()` on the plain counts that coverage and popularity need."""

    def get_data_struct(collector: Any) -> Any:
        values, result = collector.data_struct._data_dict, module.DataStruct()
        for key, value in list(values.items()):
            result.set(key, value.cpu() if hasattr(value, "cpu") else value)
            if key.startswith("rec.") or key == "data.label":
                del values[key]
        return result

    module.Collector.get_data_struct = get_data_struct


def _patch_exhaustive_search(module: Any) -> None:
    """RecBole passes a `RandomState` to hyperopt, which needs a `Generator`."""
    random = ModuleOverlay(np.random, RandomState=np.random.default_rng)
    module.np = ModuleOverlay(np, random=random)


def install_training_patches() -> None:
    """Add this module's patches to the import hooks."""
    for module_name in _CHECKPOINT_LOADING_MODULES:
        add_import_callback(module_name, _patch_checkpoint_loading)
    for module_name, class_name in _INLINE_DROPOUT_MODELS.items():
        add_import_callback(module_name, partial(_patch_inline_dropout, class_name))
    for name in ("kgin", "mcclk"):
        add_import_callback(
            f"recbole.model.knowledge_aware_recommender.{name}", _patch_edge_dropout
        )
    add_import_callback("recbole.quick_start.quick_start", _patch_quick_start)
    add_import_callback("recbole.model.abstract_recommender", _restore_dok_update)
    add_import_callback("recbole.evaluator.collector", _patch_collector)
    add_import_callback("recbole.trainer.hyper_tuning", _patch_exhaustive_search)
