"""Retrieval: the configs of a pool, in a meta-ranker's order for one dataset."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest

import numpy as np

from recbole_rgcf.data.interactions import DataShape
from recbole_rgcf.metalearning.meta_ranker import MetaRanker
from recbole_rgcf.metalearning.network_search import NetworkSearch
from recbole_rgcf.metalearning.pool import ConfigPool
from recbole_rgcf.metalearning.scaler import MetaFeatures
from recbole_rgcf.models.base import RECIPE_KEYS, ModelConfig
from recbole_rgcf.models.gnn.config import GnnConfig, create_paper_config
from recbole_rgcf.models.gnn.network_config import NetworkConfig
from recbole_rgcf.models.gnn.residual_config import ResidualConfig

PAPER_GROUP = "gnn"
"""The model group of the paper's architectures."""
NETWORK_GROUP = ResidualConfig.family

_START_COUNT = 50
_COST_WEIGHTS = {
    PAPER_GROUP: 0.4,
    NETWORK_GROUP: 1.0,
}  # the paper's reference is among its cheapest
_START_COST_WEIGHTS = (1, 3, 10, 40)


def interleave_iterables[T](iterables: Iterable[Iterable[T]]) -> Iterator[T]:
    """Yield the first element of each iterable, then the second of each, until all end."""
    return (each for each in chain.from_iterable(zip_longest(*iterables)) if each is not None)


class Retrieval:
    """Scores a pool once, and lists it by model group.

    Among configs with equal scores, those with fewer values that are unknown to the meta-ranker
    and not the default come first. So an unknown family starts from its default config. Its groups
    directly follow the best known group.

    Attributes:
        pool: The configs.
        scores: One for each index of `pool`.
        indices_by_group: The indices of `pool`, best first; the groups are best first too.
    """

    def __init__(
        self,
        pool: ConfigPool,
        meta_ranker: MetaRanker,
        meta_features: MetaFeatures,
        shape: DataShape | None = None,
    ) -> None:
        """With the training rows' `shape`, networks come from a `NetworkSearch` from the pool's."""
        self.pool = pool
        self._meta_ranker = meta_ranker
        self._meta_features = meta_features
        paper_codes = meta_ranker.vocabulary.encode_architectures(pool.architectures, pool.task)
        paper_scores = meta_ranker.score_codes(paper_codes, meta_features)
        self.scores = np.concatenate([self.score_configs(pool.listed_configs), paper_scores])
        self.indices_by_group = self._sort_groups()
        self._network_searches = self._create_network_searches(shape) if shape else {}

    def _create_network_searches(self, shape: DataShape) -> dict[str, NetworkSearch]:
        vocabulary = self._meta_ranker.vocabulary
        overrides = self.pool.overrides
        references = {
            PAPER_GROUP: create_paper_config(self.pool.task, aggregation="gcn"),
            NETWORK_GROUP: ResidualConfig.list_configs(self.pool.task)[0],
        }
        recipe = {key: value for key, value in overrides.items() if key in RECIPE_KEYS}
        searches = {}
        for group, reference in references.items():
            if group in self.indices_by_group and vocabulary.has_family(reference.family):
                configs = islice(self._iterate_distinct_configs(group), _START_COUNT)
                searches[group] = NetworkSearch(
                    [config for config in configs if isinstance(config, NetworkConfig)],
                    reference.apply_overrides(recipe),
                    self.score_configs,
                    vocabulary.has_value,
                    shape,
                    overrides,
                )
        return searches

    def _sort_groups(self) -> dict[str, np.ndarray]:
        vocabulary = self._meta_ranker.vocabulary
        listed = self.pool.listed_configs
        unknown_counts = np.zeros(len(self.pool))
        unknown_counts[: len(listed)] = [vocabulary.count_unknown_values(each) for each in listed]
        paper_config = create_paper_config(self.pool.task)
        unknown_counts[len(listed) :] = vocabulary.count_unknown_values(paper_config)
        order = np.lexsort((unknown_counts, -self.scores))
        # The last element of these two lists stands for all of the paper's architectures.
        groups = [config.model_group for config in listed] + [PAPER_GROUP]
        families = [config.family for config in listed] + [GnnConfig.family]
        group_names, group_indices = np.unique(groups, return_inverse=True)
        ordered_groups = group_indices[order.clip(max=len(listed))]
        known: list[tuple[str, np.ndarray]] = []
        unknown: list[tuple[str, np.ndarray]] = []
        for group_index in dict.fromkeys(ordered_groups.tolist()):
            indices = order[ordered_groups == group_index]
            is_known = vocabulary.has_family(families[min(indices[0], len(listed))])
            (known if is_known else unknown).append((str(group_names[group_index]), indices))
        # The scores of networks mean little if the meta-ranker has not seen their options.
        known.sort(key=lambda each: each[0] == PAPER_GROUP and bool(unknown_counts[each[1][0]]))
        return dict(known[:1] + unknown + known[1:])

    def list_remarks(self) -> list[str]:
        """Return how the meta-ranker's training data relates to this dataset."""
        return self._meta_ranker.list_remarks(self._meta_features)

    def score_configs(self, configs: Sequence[ModelConfig]) -> np.ndarray:
        """Return the meta-ranker's scores of any `configs` for this dataset; higher is better."""
        return self._meta_ranker.score_configs(configs, self._meta_features)

    @property
    def configs_by_group(self) -> dict[str, Iterator[ModelConfig]]:
        """A new iterator over each group's distinct configs, in the order of `indices_by_group`."""
        return {group: self._iterate_distinct_configs(group) for group in self.indices_by_group} | {
            group: search.iterate_configs(_COST_WEIGHTS[group])
            for group, search in self._network_searches.items()
        }

    @property
    def starts_by_group(self) -> dict[str, Iterator[ModelConfig]]:
        """As `configs_by_group`, but the residual networks get cheaper, for a short budget."""
        configs_by_group = self.configs_by_group
        if search := self._network_searches.get(NETWORK_GROUP):
            configs = (next(search.iterate_configs(weight)) for weight in _START_COST_WEIGHTS)
            configs_by_group[NETWORK_GROUP] = iter(dict.fromkeys(configs))
        return configs_by_group

    def _iterate_distinct_configs(self, group: str) -> Iterator[ModelConfig]:
        """Overrides can make configs equal. Unknown networks are followed by their neighbors."""
        seen: set[ModelConfig] = set()
        configs: Iterable[ModelConfig] = (self.pool[n] for n in self.indices_by_group[group])
        if group == NETWORK_GROUP and not self._meta_ranker.vocabulary.has_family(group):
            starts = list(configs)
            neighbors = (each for start in starts for each in start.iterate_neighbors())
            configs = chain(
                starts, (each.apply_overrides(self.pool.overrides) for each in neighbors)
            )
        for config in configs:
            if config not in seen:
                seen.add(config)
                yield config

    def iterate_shortlist(self) -> Iterator[ModelConfig]:
        """Yield the best config of each group, then the second best of each, and so on."""
        return interleave_iterables(self.configs_by_group.values())
