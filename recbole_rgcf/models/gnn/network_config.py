"""What both families of graph networks share: the RGCF paper's nine dimensions, and a recipe.

The paper is "Retrieving GNN Architecture for Collaborative Filtering" (Liang et al., CIKM 2023).
An architecture is a choice in each of its nine dimensions; a recipe is the loss and the optimizer's
settings. docs/method.md lists where the families depart from the paper.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

from recbole_rgcf.config import TASKS, Task
from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.base import (
    CostEstimate,
    SearchSpace,
    count_operations,
    define_hyperparameter,
)
from recbole_rgcf.models.feature_config import FeatureModelConfig
lazy from recbole_rgcf.models.gnn.trainer import GnnTrainer

SHARED_NEGATIVE_COUNT = 512
"""The number of sampled items in the softmax loss's normalizer, which a batch's users share."""

PAPER_SEARCH_SPACE: SearchSpace = {
    "embedding_size": (64, 128, 256),
    "message": ("identity", "hadamard"),
    "aggregation": ("none", "gcn", "gat", "gin", "sage"),
    "activation": ("identity", "sigmoid", "tanh", "relu", "prelu", "leaky_relu"),
    "n_layers": (1, 2, 3, 4),
    "layer_combination": ("stack", "concat", "sum", "mean"),
    "n_components": (1, 2, 3, 4),
    "component_combination": ("concat", "mean", "att"),
    "interaction": ("dot", "concat_mlp", "sum_mlp"),
}
_INTERACTION_LABELS = {
    "dot": "dot product",
    "concat_mlp": "MLP on both vectors",
    "sum_mlp": "MLP on their sum",
}


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(FeatureModelConfig):
    """A graph network: embedding tables, message-passing layers and a head.

    Attributes:
        embedding_size: The width of each embedding table.
        message: Whether a message is the sender's vector, or its product with the receiver's.
        aggregation: The message-passing layer; "light" is normalized propagation without weights.
        activation: The function after each layer, and inside an MLP head.
        n_layers: The number of message-passing layers.
        layer_combination: How the layers' outputs are combined; "stack" keeps only the last.
        n_components: The number of independent tables, each with its own layers.
        component_combination: How the components' outputs are combined.
        interaction: The head, which maps a user's and an item's vectors to a score.
        hidden_size: The width of the layers; "light" layers keep `embedding_size`.
        bias: Whether each user and item has a learned bias.
        loss: "bpr" or "softmax" for ranking, and "mse" for rating.
        temperature: The divisor of the softmax loss's cosines.
        learning_rate: Adam's step size.
        weight_decay: Adam's L2 coefficient, for all parameters.
        batches: The number of optimizer steps in an epoch.
        train_batch_size: The number of pairs in a step; unless 0, it overrides `batches`.
        reg_weight: The coefficient of the norm of the table rows that a batch reads.
        epochs: The maximum number of epochs.
    """

    tasks = TASKS

    embedding_size: int = define_hyperparameter(
        64, *PAPER_SEARCH_SPACE["embedding_size"], minimum=1
    )
    message: str = define_hyperparameter("identity", *PAPER_SEARCH_SPACE["message"])
    aggregation: str = define_hyperparameter("light", *PAPER_SEARCH_SPACE["aggregation"], "light")
    activation: str = define_hyperparameter("identity", *PAPER_SEARCH_SPACE["activation"])
    n_layers: int = define_hyperparameter(2, 0, *PAPER_SEARCH_SPACE["n_layers"])
    layer_combination: str = define_hyperparameter("mean", *PAPER_SEARCH_SPACE["layer_combination"])
    n_components: int = define_hyperparameter(1, *PAPER_SEARCH_SPACE["n_components"], minimum=1)
    component_combination: str = define_hyperparameter(
        "mean", *PAPER_SEARCH_SPACE["component_combination"]
    )
    interaction: str = define_hyperparameter("dot", *PAPER_SEARCH_SPACE["interaction"])
    hidden_size: int = define_hyperparameter(64, 32, 64, 128, minimum=1)
    bias: bool = define_hyperparameter(False, False, True)
    loss: str = define_hyperparameter("softmax", "bpr", "softmax", "mse")
    temperature: float = define_hyperparameter(0.2, 0.07, 0.1, 0.15, 0.2, 0.3, minimum=1e-3)
    learning_rate: float = define_hyperparameter(0.03, 0.001, 0.01, 0.03, 0.1, minimum=1e-12)
    weight_decay: float = define_hyperparameter(0.0, 0.0, 1e-7, 1e-6, 1e-5, 5e-4)
    batches: int = define_hyperparameter(1, 1, 4, 16, minimum=1)
    train_batch_size: int = define_hyperparameter(0, omits_default=True)
    reg_weight: float = define_hyperparameter(0.0)
    epochs: int = define_hyperparameter(60, minimum=1)

    @property
    def task(self) -> Task:
        """The task that `loss` trains for."""
        return "rating" if self.loss == "mse" else "ranking"

    @property
    def is_light(self) -> bool:
        """Whether the layers have no parameters, as in LightGCN."""
        return self.aggregation == "light"

    @property
    def follows_paper(self) -> bool:
        """Whether this is a paper architecture under the paper's loss for its task."""
        return False

    @property
    def has_spectral_tables(self) -> bool:
        """Whether the tables start from the graph's singular vectors, and not from noise."""
        return False

    @property
    @abstractmethod
    def graph_normalization(self) -> str:
        """The argument of `layers.build_adjacency`."""

    @property
    @abstractmethod
    def layer_width(self) -> int:
        """The width of each layer's input and output."""

    @property
    def output_width(self) -> int:
        """The width of the node vectors that the head receives."""
        return self.layer_width * (self.n_layers + 1 if self.layer_combination == "concat" else 1)

    @abstractmethod
    def create_trainer(self, interactions: Interactions, device: str) -> GnnTrainer:
        """Return a trainer that has not trained yet."""

    @abstractmethod
    def get_variant_space(self) -> SearchSpace:
        """Return the options among which retrieval varies this network."""

    def shorten_training(self, epoch_count: int) -> Self:
        """Return the config that trains for exactly `epoch_count` epochs, as a cheap estimate."""
        return replace(self, stop_after=epoch_count)

    def count_batches(self, row_count: int) -> int:
        """Return the number of optimizer steps in an epoch over `row_count` pairs."""
        if self.train_batch_size:
            return math.ceil(row_count / self.train_batch_size)
        return min(self.batches, row_count)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        batch_count = self.count_batches(shape.row_count)
        step_operations = self.n_components * self._count_component_operations(shape)
        product_count = shape.item_count * self.output_width
        if self._has_mlp_head:
            query_operations = count_operations(elementwise=product_count + shape.item_count)
        else:
            query_operations = count_operations(dense=product_count, elementwise=shape.item_count)
        return CostEstimate(
            batch_count * step_operations + self._count_loss_operations(shape),
            query_operations,
            self._estimate_bytes(shape, batch_count) / 1e6,
        )

    @property
    def _has_mlp_head(self) -> bool:
        return self.interaction != "dot" and self.task == "ranking"

    @abstractmethod
    def _count_component_operations(self, shape: DataShape) -> float:
        """Count one step of one component: its forward pass, backward pass and Adam's update."""

    def _count_loss_operations(self, shape: DataShape) -> float:
        """Count the mixer, the head and the loss over one epoch."""
        width = self.output_width
        has_mixer = self.component_combination != "mean"
        mixer_products = has_mixer * 4 * self.n_components * width**2
        if self.loss == "bpr":  # a triple has 3 nodes, and its sampling is a fixed cost
            head_products = self._has_mlp_head * 24 * width**2
            return shape.row_count * count_operations(
                dense=3 * mixer_products + head_products, elementwise=12 * width + 200
            )
        logit_count = (self.loss == "softmax") * shape.user_count * SHARED_NEGATIVE_COUNT
        return count_operations(
            dense=shape.node_count * mixer_products,
            sparse=3 * shape.row_count * width,
            elementwise=6 * shape.node_count * width + 8 * logit_count,
        )

    def _estimate_bytes(self, shape: DataShape, batch_count: int) -> float:
        layer_floats = (2 if self.is_light else 5) * self.layer_width * (self.n_layers + 1)
        node_floats = 6 * self.embedding_size + layer_floats + 2 * self.output_width
        triple_count = (self.loss == "bpr") * shape.row_count / batch_count
        component_bytes = 4 * shape.node_count * node_floats + 60 * triple_count * self.output_width
        return self.n_components * component_bytes + 150 * shape.row_count

    def describe_stages(self) -> list[tuple[str, str]]:
        layers = f"{self.n_layers} {self.aggregation} layers"
        stages = [
            ("Embeddings", f"{self.embedding_size} wide" + ", with biases" * self.bias),
            (layers, f"{self.message} message, {self.activation}"),
            ("Combine the layers", self.layer_combination),
        ]
        if self.n_components > 1:
            stages.append((f"{self.n_components} components", self.component_combination))
        head = "cosine" if self.loss == "softmax" else _INTERACTION_LABELS[self.interaction]
        return [*stages, (head, f"{self.loss} loss")]

    def validate_task(self, task: Task) -> None:
        if task != self.task:
            raise SettingsError(f"loss={self.loss} does not support task={task}.")

    def to_canonical(self) -> Self:
        """Reset the hyperparameters that have no effect.

        Raises:
            SettingsError: `loss` is "softmax" and `interaction` is not "dot".
        """
        if self.loss == "softmax" and self.interaction != "dot":
            raise SettingsError(
                "loss=softmax compares cosines, so it needs interaction=dot, "
                f"not interaction={self.interaction}."
            )
        has_messages = self.aggregation != "none" and self.n_layers > 0
        has_no_attention = self.n_components == 1 and self.component_combination == "att"
        return replace(
            self,
            message=self.message if has_messages else "identity",
            layer_combination=self.layer_combination if self.n_layers else "mean",
            component_combination="mean" if has_no_attention else self.component_combination,
            hidden_size=NetworkConfig.hidden_size if self.is_light else self.hidden_size,
            temperature=self.temperature if self.loss == "softmax" else NetworkConfig.temperature,
            batches=1 if self.train_batch_size else self.batches,
        )
