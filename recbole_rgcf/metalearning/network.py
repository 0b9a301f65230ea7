"""The meta-ranker's network, as functions of a dictionary of weights, so that MAML can adapt them.

    config encoder (PNN): the slots' embeddings and all their pairwise dot products -> 32 -> 16
    dataset encoder:      meta-features -> 16 -> 16
    cross encoder:        both -> 32 -> 32 -> 1

Weights and inputs may have a leading dimension of tasks, so that an episode is one pass.
"""

import torch
from torch import Tensor

type Weights = dict[str, Tensor]
"""The keys are those in a meta-ranker's file."""

CROSS_LAYER_COUNT = 3
_WIDTH = 16
_EMBEDDING_DEVIATION = 0.1  # Xavier initialization would make it depend on the vocabulary size


def initialize_weights(option_count: int, slot_count: int, meta_feature_count: int) -> Weights:
    """Return random weights, from torch's global generator."""
    shapes = {
        "candidate1": (32, slot_count * _WIDTH + slot_count * (slot_count - 1) // 2),
        "candidate2": (_WIDTH, 32),
        "dataset1": (_WIDTH, meta_feature_count),
        "dataset2": (_WIDTH, _WIDTH),
        "cross0": (32, 2 * _WIDTH),
        "cross1": (32, 32),
        "cross2": (1, 32),
    }
    weights = {"options": _EMBEDDING_DEVIATION * torch.randn(option_count, _WIDTH)}
    for name, shape in shapes.items():
        weights[name] = torch.nn.init.xavier_normal_(torch.empty(shape))
        weights[f"{name}.bias"] = torch.zeros(shape[0])
    weights["options"][0] = 0  # the empty slot
    return weights


def list_adapted_names(weights: Weights) -> list[str]:
    """Return the keys that MAML's inner loop updates: all but the dataset encoder's."""
    return [name for name in weights if not name.startswith("dataset")]


def _apply_layer(weights: Weights, name: str, inputs: Tensor) -> Tensor:
    return inputs @ weights[name].mT + weights[f"{name}.bias"][..., None, :]


def _look_up_embeddings(tables: Tensor, codes: Tensor) -> Tensor:
    """Each task reads its own table, in which the empty slot stays zero."""
    option_count = tables.shape[-2]
    offsets = torch.arange(0, tables[..., 0].numel(), option_count).view(*tables.shape[:-2], 1, 1)
    table = (tables * (torch.arange(option_count) > 0)[:, None]).flatten(0, -2)
    return table.index_select(0, (codes + offsets).flatten()).view(*codes.shape, _WIDTH)


def embed_codes(weights: Weights, codes: Tensor, uses_products: bool = True) -> Tensor:
    """Apply the config encoder: from `codes` (records, slots) to (records, 16)."""
    slot_count = codes.shape[-1]
    embeddings = _look_up_embeddings(weights["options"], codes)
    linear_weight, product_weight = weights["candidate1"].tensor_split([slot_count * _WIDTH], -1)
    hidden = embeddings.flatten(-2) @ linear_weight.mT + weights["candidate1.bias"][..., None, :]
    if uses_products:
        # Scattering the weights into a square is cheaper than gathering each record's triangle.
        rows, columns = torch.triu_indices(slot_count, slot_count, 1)
        square = product_weight.new_zeros(*product_weight.shape[:-1], slot_count**2)
        square = square.index_copy(-1, rows * slot_count + columns, product_weight)
        hidden = hidden + (embeddings @ embeddings.mT).flatten(-2) @ square.mT
    return _apply_layer(weights, "candidate2", hidden.relu()).relu()


def embed_records(
    weights: Weights, codes: Tensor, meta_features: Tensor, uses_products: bool = True
) -> Tensor:
    """Return the cross encoder's input (records, 32).

    Args:
        weights: The network.
        codes: (records, slots).
        meta_features: Standardized; one dataset's vector, or one for each record.
        uses_products: Whether the config encoder reads the embeddings' dot products.
    """
    hidden = _apply_layer(weights, "dataset1", meta_features).relu()
    dataset_vectors = _apply_layer(weights, "dataset2", hidden)
    config_vectors = embed_codes(weights, codes, uses_products)
    return torch.cat(torch.broadcast_tensors(config_vectors, dataset_vectors), -1)


def apply_cross_layers(
    weights: Weights, hidden: Tensor, start: int = 0, stop: int = CROSS_LAYER_COUNT
) -> Tensor:
    """Apply the cross encoder's layers in [start, stop). The last gives one score a record."""
    for index in range(start, stop):
        hidden = _apply_layer(weights, f"cross{index}", hidden)
        hidden = hidden.relu() if index < CROSS_LAYER_COUNT - 1 else hidden[..., 0]
    return hidden
