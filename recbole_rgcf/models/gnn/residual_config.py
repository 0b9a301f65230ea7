"""The `residual` family: the paper's nine dimensions, with a recipe that is searched too.

`residual_layers` defines its layers, and `residual_trainer` its losses.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from recbole_rgcf.config import Task
from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.base import (
    CostEstimate,
    Option,
    Schedule,
    SearchSpace,
    count_operations,
    define_hyperparameter,
)
from recbole_rgcf.models.gnn.network_config import PAPER_SEARCH_SPACE, NetworkConfig
from recbole_rgcf.models.spectral import SpectralConfig
lazy from recbole_rgcf.models.gnn.residual_trainer import ResidualTrainer

_RANKING_SPACE: SearchSpace = {
    **PAPER_SEARCH_SPACE,
    "learning_rate": (0.005, 0.01, 0.02, 0.04),
    "batches": (1, 2, 4),
    "epochs": (6, 12, 24, 48),
    "early_stopping_rounds": (1, 2),
}
SEARCH_SPACES: Mapping[str, SearchSpace] = {
    "softmax": {
        **_RANKING_SPACE,
        "interaction": ("dot",),
        "temperature": (0.1, 0.125, 0.15, 0.2, 0.25),
        "negatives": (256, 512, 1024, 2048),
    },
    "squared": {
        **_RANKING_SPACE,
        "interaction": ("dot",),
        "penalty": (5.0, 15.0, 30.0, 60.0),
        "confidence": (2.0, 5.0, 15.0, 40.0),
    },
    "bpr": {**_RANKING_SPACE, "penalty": (0.0, 0.01, 0.1)},
    "mse": {
        **PAPER_SEARCH_SPACE,
        "embedding_size": (8, 16, 32, 64),
        "learning_rate": (0.02, 0.04, 0.08),
        "epochs": (100, 200, 400),
        "early_stopping_rounds": (1, 2),
        "penalty": (0.7, 0.85, 1.0),
    },
}
"""The options that are searched under each loss."""

_DEFAULT_RECIPES: Mapping[str, Mapping[str, Option]] = {
    "softmax": {"temperature": 0.2, "negatives": 512},
    "squared": {"n_layers": 1, "batches": 1, "epochs": 24, "penalty": 15.0},
    "bpr": {"batches": 4, "epochs": 24, "penalty": 0.01},
    "mse": {
        "embedding_size": 16,
        "aggregation": "gin",
        "n_layers": 1,
        "layer_combination": "sum",
        "learning_rate": 0.04,
        "batches": 1,
        "epochs": 200,
        "penalty": 0.85,
    },
}
_LOCALLY_SEARCHED_NAMES = ("temperature", "penalty", "confidence", "n_layers", "embedding_size")
_LOSS_PARAMETER_NAMES = {"temperature", "negatives", "confidence"}
_VALIDATION_COUNT = 3


def _define_searched_hyperparameter[T: Option](name: str, default: T, minimum: float = 0) -> T:
    options = {option for space in SEARCH_SPACES.values() for option in space.get(name, ())}
    return define_hyperparameter(default, *sorted(options), minimum=minimum)


@dataclass(frozen=True, kw_only=True)
class ResidualConfig(NetworkConfig):
    """A graph network whose layers start as weight-free propagation.

    See `NetworkConfig` for the other fields.

    Attributes:
        embedding_size: The width of the tables and of the layers.
        aggregation: The message-passing layer.
        hidden_size: The width inside each layer's weighted branch.
        loss: "softmax", "squared" or "bpr" for ranking, and "mse" for rating.
        penalty: The coefficient of the tables' squared norm; for rating, of the KL divergence.
        confidence: The squared loss's additional weight on observed pairs.
        negatives: The expected number of items in the softmax loss's normalizer, at most.
        early_stopping_rounds: The validations without improvement that end a trial.
    """

    family = "residual"

    embedding_size: int = _define_searched_hyperparameter("embedding_size", 128, minimum=1)
    aggregation: str = define_hyperparameter("gcn", *PAPER_SEARCH_SPACE["aggregation"])
    activation: str = define_hyperparameter("tanh", *PAPER_SEARCH_SPACE["activation"])
    n_layers: int = _define_searched_hyperparameter("n_layers", 2)
    hidden_size: int = define_hyperparameter(16, minimum=1)
    bias: bool = define_hyperparameter(False, False, True)
    loss: str = define_hyperparameter("softmax", *SEARCH_SPACES)
    temperature: float = _define_searched_hyperparameter("temperature", 0.15, minimum=1e-3)
    learning_rate: float = _define_searched_hyperparameter("learning_rate", 0.02, minimum=1e-12)
    weight_decay: float = define_hyperparameter(0.0)
    batches: int = _define_searched_hyperparameter("batches", 2, minimum=1)
    epochs: int = _define_searched_hyperparameter("epochs", 12, minimum=1)
    penalty: float = _define_searched_hyperparameter("penalty", 0.0)
    confidence: float = _define_searched_hyperparameter("confidence", 5.0)
    negatives: int = _define_searched_hyperparameter("negatives", 1024, minimum=32)
    early_stopping_rounds: int = _define_searched_hyperparameter("early_stopping_rounds", 1, 1)

    @property
    def has_spectral_tables(self) -> bool:
        return self.task == "ranking"

    @property
    def graph_normalization(self) -> str:
        return {"sage": "sage", "gin": "scaled_sum"}.get(self.aggregation, "light")

    @property
    def layer_width(self) -> int:
        return self.embedding_size

    @classmethod
    def list_configs(cls, task: Task) -> Sequence[ResidualConfig]:
        """Return the default config of each loss; retrieval searches the space from these."""
        configs = (
            cls().apply_overrides({"loss": loss, **recipe})
            for loss, recipe in _DEFAULT_RECIPES.items()
        )
        return [config for config in configs if config.task == task]

    def sample_variant(self, rng: random.Random, probability: float) -> Self:
        """Draw each searched hyperparameter but the loss anew, uniformly, with `probability`."""
        space = self.get_variant_space()
        names = [name for name in space if rng.random() < probability]
        return self.apply_overrides({name: rng.choice(space[name]) for name in names})

    def get_variant_space(self) -> SearchSpace:
        return SEARCH_SPACES[self.loss]

    def accepts_overrides(self, overrides: Mapping[str, object]) -> bool:
        """Whether `overrides` are valid under this config's loss, and take effect under it."""
        space = self.get_variant_space()
        return (
            overrides.get("loss", self.loss) == self.loss
            and overrides.get("aggregation") != "light"
            and (overrides.get("interaction", "dot") == "dot" or len(space["interaction"]) > 1)
            and all(name in space for name in overrides.keys() & _LOSS_PARAMETER_NAMES)
        )

    def iterate_neighbors(self, is_temporal: bool = False) -> Iterator[Self]:
        space = SEARCH_SPACES[self.loss]
        for neighbor in super().iterate_neighbors(is_temporal):
            values = ((name, getattr(neighbor, name)) for name in self.get_tunable_parameters())
            if all(value == getattr(self, name) or value in space[name] for name, value in values):
                yield neighbor

    def create_trainer(self, interactions: Interactions, device: str) -> ResidualTrainer:
        return ResidualTrainer(self, interactions, device)

    def shorten_training(self, epoch_count: int) -> Self:
        """The learning rate decays within the shorter schedule."""
        return replace(self, epochs=epoch_count, stop_after=epoch_count)

    def get_schedule(self) -> Schedule:
        interval = -(-self.epochs // _VALIDATION_COUNT)
        return Schedule(self.epochs, interval, self.early_stopping_rounds)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        """The tables' initialization is divided among the epochs."""
        cost = super().estimate_cost(shape)
        if not self.has_spectral_tables:
            return cost
        initialization = SpectralConfig(factors=self.embedding_size).estimate_cost(shape)
        operations = cost.epoch_operations + initialization.epoch_operations / self.epochs
        return replace(cost, epoch_operations=operations)

    def _count_component_operations(self, shape: DataShape) -> float:
        element_count = shape.node_count * self.embedding_size
        is_attention = self.aggregation == "gat"
        is_sage = self.aggregation == "sage"
        edge_pass_count = (self.aggregation != "none") * (4 + 2 * is_attention)
        node_pass_count = 3 + 2 * (self.message == "hadamard") + 2 * is_sage + is_attention
        layer_operations = count_operations(
            dense=3 * (2 + is_sage) * element_count * self.hidden_size,
            sparse=edge_pass_count * shape.row_count * self.embedding_size,
            elementwise=node_pass_count * element_count + 50 * is_attention * shape.row_count,
            calls=30,
        )
        return self.n_layers * layer_operations + count_operations(
            sparse=self.uses_features * 2 * shape.feature_entry_count * self.embedding_size,
            elementwise=(16 if self.task == "rating" else 3) * element_count,
            calls=30,
        )

    def _count_loss_operations(self, shape: DataShape) -> float:
        if self.loss == "bpr":
            return super()._count_loss_operations(shape)
        width = self.output_width
        vector_count = shape.user_count + self.count_batches(shape.row_count) * shape.item_count
        has_mixer = self.component_combination != "mean"
        product_count = 3 * has_mixer * self.n_components + 2 * (self.loss == "squared")
        negative_count = (self.loss == "softmax") * min(self.negatives, shape.item_count)
        logit_count = shape.user_count * negative_count
        return count_operations(
            dense=product_count * vector_count * width**2 + 3 * logit_count * width,
            sparse=3 * shape.row_count * width,
            elementwise=(5 + self.n_components) * vector_count * width + logit_count,
        )

    def to_canonical(self) -> Self:
        """Reset the hyperparameters that have no effect.

        Raises:
            SettingsError: `loss` needs `interaction` to be "dot".
        """
        if self.interaction not in SEARCH_SPACES[self.loss]["interaction"]:
            raise SettingsError(
                f"loss={self.loss} needs interaction=dot, not interaction={self.interaction}."
            )
        is_softmax = self.loss == "softmax"
        return replace(
            super().to_canonical(),
            temperature=self.temperature if is_softmax else ResidualConfig.temperature,
            negatives=self.negatives if is_softmax else ResidualConfig.negatives,
            confidence=self.confidence if self.loss == "squared" else ResidualConfig.confidence,
        )

    def get_tunable_parameters(self) -> tuple[str, ...]:
        return tuple(name for name in _LOCALLY_SEARCHED_NAMES if name in SEARCH_SPACES[self.loss])

    def get_display_parameters(self) -> tuple[str, ...]:
        """Those that differ from the loss's default config, after three that are always shown."""
        defaults = _DEFAULT_RECIPES[self.loss]
        changed_names = (
            name
            for name in SEARCH_SPACES[self.loss]
            if getattr(self, name) != defaults.get(name, getattr(ResidualConfig, name))
        )
        return tuple(dict.fromkeys(("aggregation", "loss", "embedding_size", *changed_names)))
