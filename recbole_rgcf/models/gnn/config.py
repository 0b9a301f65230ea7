"""The `gnn` family: the RGCF paper's layers, and weight-free propagation."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recbole_rgcf.config import Space, Task
from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.models.base import (
    ModelConfig,
    Option,
    Schedule,
    SearchSpace,
    count_operations,
)
from recbole_rgcf.models.gnn.network_config import PAPER_SEARCH_SPACE, NetworkConfig
lazy from recbole_rgcf.models.gnn.paper_space import sample_paper_configs
lazy from recbole_rgcf.models.gnn.trainer import GnnTrainer

PAPER_RECIPES: Mapping[Task, Mapping[str, Option]] = {
    "ranking": {
        "loss": "bpr",
        "learning_rate": 0.001,
        "weight_decay": 1e-5,
        "epochs": 50,
        "train_batch_size": 4096,
    },
    "rating": {"loss": "mse", "learning_rate": 0.01, "weight_decay": 5e-4, "epochs": 200},
}

_RESIZED_ARCHITECTURE_COUNT = 200  # paper architectures listed with another hidden_size


@dataclass(frozen=True, kw_only=True)
class GnnConfig(NetworkConfig):
    """A graph network with the RGCF paper's layers. The defaults are LightGCN under softmax."""

    family = "gnn"

    @property
    def follows_paper(self) -> bool:
        return not self.is_light and self.loss != "softmax"

    @property
    def graph_normalization(self) -> str:
        return self.aggregation

    @property
    def layer_width(self) -> int:
        return self.embedding_size if self.is_light else self.hidden_size

    @property
    def model_group(self) -> str:
        return "light" if self.is_light else "gnn"

    @property
    def is_expensive(self) -> bool:
        return not self.is_light

    @property
    def uses_popularity_fallback(self) -> bool:
        return self.loss != "bpr"

    @classmethod
    def list_configs(cls, task: Task) -> Sequence[GnnConfig]:
        """Return grids of light networks, then a fixed sample of resized paper architectures."""
        if task == "ranking":
            softmax_grid: SearchSpace = {
                "embedding_size": (64, 128, 256),
                "n_layers": (0, 1, 2, 3, 4),
                "temperature": cls.get_search_space()["temperature"],
                "learning_rate": (0.01, 0.03, 0.1),
            }
            lightgcn_grid: SearchSpace = {
                "n_layers": (1, 2, 3),
                "weight_decay": (1e-7, 1e-6),
                "batches": (4, 16),
                "embedding_size": (64, 128),
            }
            configs = GnnConfig(loss="softmax", batches=4).expand_grid(softmax_grid)
            configs += GnnConfig(loss="bpr").expand_grid(lightgcn_grid)
        else:
            rating_grid: SearchSpace = {"n_layers": (0, 1, 2), "weight_decay": (1e-5, 5e-4)}
            configs = GnnConfig(loss="mse", bias=True, epochs=200).expand_grid(rating_grid)
        rng = random.Random(0)
        for config in sample_paper_configs(task, _RESIZED_ARCHITECTURE_COUNT, seed=1):
            overrides = {"hidden_size": rng.choice((32, 128)), "bias": rng.random() < 0.5}
            configs.append(config.apply_overrides(overrides))
        return list(dict.fromkeys(configs))

    def create_trainer(self, interactions: Interactions, device: str) -> GnnTrainer:
        return GnnTrainer(self, interactions, device)

    def get_schedule(self) -> Schedule:
        if self.follows_paper:
            interval = 20 if self.task == "rating" else 1
            return Schedule(self.epochs, interval, validates_first_epoch=True)
        interval = max(1, min(16 // self.batches, 4))
        return Schedule(self.epochs, interval, early_stopping_rounds=2)

    def _count_component_operations(self, shape: DataShape) -> float:
        # Each pair is two directed edges, which both passes traverse; attention does so 4 times.
        edge_count = 4 * shape.row_count * {"none": 0, "gat": 4}.get(self.aggregation, 1)
        layer_pass_count, table_pass_count = (2, 4) if self.is_light else (8, 10)
        total_width = self.n_layers * self.layer_width
        node_elements = layer_pass_count * total_width + table_pass_count * self.embedding_size
        feature_products = self.uses_features * 2 * shape.feature_entry_count * self.embedding_size
        return count_operations(
            sparse=edge_count * total_width + feature_products,
            elementwise=shape.node_count * node_elements,
            calls=100,
        )

    def get_tunable_parameters(self) -> tuple[str, ...]:
        if self.follows_paper:
            return tuple(PAPER_SEARCH_SPACE)
        regularizer = "temperature" if self.loss == "softmax" else "weight_decay"
        return "embedding_size", "n_layers", regularizer, "learning_rate"

    def get_variant_space(self) -> SearchSpace:
        return PAPER_SEARCH_SPACE

    def get_display_parameters(self) -> tuple[str, ...]:
        tunable = self.get_tunable_parameters()
        return tunable if self.follows_paper else ("loss", "bias", *tunable)


def create_paper_config(task: Task, **architecture: object) -> GnnConfig:
    """Return the canonical config of `architecture` under the paper's recipe for `task`.

    Args:
        task: Selects one of `PAPER_RECIPES`.
        architecture: Values of any of `GnnConfig`'s fields; they override the recipe.
    """
    return GnnConfig().apply_overrides({**PAPER_RECIPES[task], **architecture})


def get_space_name(config: ModelConfig) -> Space:
    """Return the smallest space that holds `config`."""
    if isinstance(config, GnnConfig):
        architecture = {name: getattr(config, name) for name in PAPER_SEARCH_SPACE}
        is_listed = all(value in PAPER_SEARCH_SPACE[name] for name, value in architecture.items())
        if is_listed and config == create_paper_config(config.task, **architecture):
            return "paper"
    elif isinstance(config, NetworkConfig):
        return "gnn"
    return "extended"
