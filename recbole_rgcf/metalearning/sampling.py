"""What a study measures on a dataset: how many rows, at which fidelity, and which configs."""

import random
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from recbole_rgcf.config import Task
from recbole_rgcf.errors import validate_choice
from recbole_rgcf.metalearning.pool import ConfigPool, list_extended_configs
from recbole_rgcf.metalearning.retrieval import NETWORK_GROUP, Retrieval, interleave_iterables
from recbole_rgcf.models.base import ModelConfig, SearchSpace
from recbole_rgcf.models.gnn.config import GnnConfig, create_paper_config
from recbole_rgcf.models.gnn.network_config import PAPER_SEARCH_SPACE
from recbole_rgcf.models.gnn.paper_space import sample_paper_configs
from recbole_rgcf.models.gnn.residual_config import ResidualConfig

FIDELITIES = ("short", "full")
SHORT_FIDELITY_ROW_COUNT = 20_000
RS10_SEARCH_SPACE: SearchSpace = {
    **PAPER_SEARCH_SPACE,
    "embedding_size": (64,),
    "aggregation": ("none", "sage"),
    "activation": ("identity", "relu", "sigmoid"),
    "n_layers": (1, 2),
    "layer_combination": ("mean",),
    "n_components": (1, 4),
    "component_combination": ("att",),
    "interaction": ("concat_mlp", "sum_mlp"),
}
"""The reduced space of the paper's RS-10 baseline."""

_SHARED_SEED = 0
# Uniformly drawn residual networks are mostly slow and poor, so samples stay near the defaults.
_VARIATION_PROBABILITY = 0.45
_LOSS_WEIGHTS = {"softmax": 7, "squared": 4}


@dataclass(frozen=True)
class SamplingPlan:
    """What to measure on each dataset.

    Attributes:
        trial_count: The number of configs.
        fidelity: One of `FIDELITIES`; see `TrialConfig.apply_fidelity`.
        max_row_count: The subsample's size. None becomes 20,000 at short fidelity, and means all
            rows at full fidelity.
        strategy: "random", or "rs10" for the architectures of `RS10_SEARCH_SPACE`.
    """

    trial_count: int
    fidelity: str
    max_row_count: int | None = None
    strategy: str = "random"

    def __post_init__(self) -> None:
        validate_choice("fidelity", self.fidelity, FIDELITIES)
        validate_choice("strategy", self.strategy, ("random", "rs10"))
        if self.max_row_count is None and self.fidelity == "short":
            object.__setattr__(self, "max_row_count", SHORT_FIDELITY_ROW_COUNT)


def list_rs10_configs(task: Task) -> list[GnnConfig]:
    """Return the 72 distinct configs among the 96 points of `RS10_SEARCH_SPACE`."""
    return list(dict.fromkeys(create_paper_config(task).expand_grid(RS10_SEARCH_SPACE)))


def sample_configs(
    plan: SamplingPlan,
    pool: ConfigPool,
    dataset_name: str,
    is_temporal: bool = False,
    retrieval: Retrieval | None = None,
) -> list[ModelConfig]:
    """Return at most `plan.trial_count` distinct configs; a smaller count gives a prefix.

    Configs that all datasets share alternate with this dataset's own.

    Args:
        plan: Gives the count, the strategy and the fidelity.
        pool: What to sample from; its overrides apply to every config.
        dataset_name: Seeds the dataset's own configs.
        is_temporal: Whether the split provides events.
        retrieval: If given, the dataset's own configs are its best ones, and not random.
    """
    configs: Iterable[ModelConfig]
    if plan.strategy == "rs10":
        configs = list_rs10_configs(pool.task)
    else:
        seed = zlib.crc32(dataset_name.encode())
        shared = _iterate_random_configs(plan, pool, _SHARED_SEED)
        own = _iterate_random_configs(plan, pool, seed)
        if retrieval:
            own = retrieval.iterate_shortlist()
        if is_temporal and pool.listed_configs:
            shared = _randomize_unlisted_parameters(shared, pool.task, _SHARED_SEED)
            own = _randomize_unlisted_parameters(own, pool.task, seed)
        configs = chain.from_iterable(zip(shared, own, strict=False))
    selected: dict[ModelConfig, None] = {}
    for config in configs:
        selected[config.apply_overrides(pool.overrides)] = None
        if len(selected) == plan.trial_count:
            break
    return list(selected)


def _iterate_random_configs(
    plan: SamplingPlan, pool: ConfigPool, seed: int
) -> Iterator[ModelConfig]:
    """The model groups take turns."""
    if not pool.listed_configs:
        return iter(sample_paper_configs(pool.task, plan.trial_count, seed))
    configs_by_group: dict[str, list[ModelConfig]] = defaultdict(list)
    for config in pool.listed_configs:
        configs_by_group[config.model_group].append(config)
    rng = random.Random(seed)
    for configs in configs_by_group.values():
        rng.shuffle(configs)
    if starts := [each for each in pool.listed_configs if isinstance(each, ResidualConfig)]:
        weights = [_LOSS_WEIGHTS.get(start.loss, 1) for start in starts]
        variants = [
            rng.choices(starts, weights)[0].sample_variant(rng, _VARIATION_PROBABILITY)
            for _ in range(plan.trial_count)
        ]
        configs_by_group[NETWORK_GROUP] = [*reversed(variants)]
    return interleave_iterables(map(reversed, configs_by_group.values()))


def _randomize_unlisted_parameters(
    configs: Iterable[ModelConfig], task: Task, seed: int
) -> Iterator[ModelConfig]:
    """Draw the tunable hyperparameters that have one value in all of a family's listed configs.

    A family may list only the default of a hyperparameter that has no effect without time.
    """
    listed_values: dict[tuple[str, str], set[object]] = defaultdict(set)
    for config in list_extended_configs(task, is_temporal=True):
        for name in config.get_search_space(task == "ranking"):
            listed_values[config.family, name].add(getattr(config, name))
    rng = random.Random(seed)
    for config in configs:
        names = [*config.get_tunable_parameters(), *config.list_temporal_parameters()]
        unlisted_names = [name for name in names if len(listed_values[config.family, name]) == 1]
        search_space = config.get_search_space(is_temporal=True)
        yield config.apply_overrides({n: rng.choice(search_space[n]) for n in unlisted_names})
