import numpy as np

from recbole_rgcf.models.gnn.config import get_space_name
from recbole_rgcf.models.gnn.network_config import PAPER_SEARCH_SPACE
from recbole_rgcf.models.gnn.paper_space import (
    decode_architecture,
    list_paper_architectures,
    sample_paper_configs,
)


def test_architectures_are_distinct_and_canonical():
    architectures = list_paper_architectures()
    assert architectures.shape == np.unique(architectures, axis=0).shape == (85536, 9)
    for indices in architectures[::101]:
        config = decode_architecture(indices, "ranking")
        assert get_space_name(config) == "paper"
        assert indices.tolist() == [
            options.index(getattr(config, name)) for name, options in PAPER_SEARCH_SPACE.items()
        ]


def test_smaller_sample_is_a_prefix_of_a_larger_one():
    configs = sample_paper_configs("rating", 30, seed=2)
    assert len(set(configs)) == 30
    assert sample_paper_configs("rating", 10, seed=2) == configs[:10]
