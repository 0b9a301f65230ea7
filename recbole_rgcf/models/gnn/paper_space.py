"""The paper's architectures as rows of option indices, which are far cheaper than configs."""

from functools import cache

import numpy as np

from recbole_rgcf.config import Task
from recbole_rgcf.models.base import Option
from recbole_rgcf.models.gnn.config import GnnConfig, create_paper_config
from recbole_rgcf.models.gnn.network_config import PAPER_SEARCH_SPACE


@cache
def list_paper_architectures() -> np.ndarray:
    """Return the 85,536 distinct architectures among the paper's 103,680.

    Returns:
        A read-only int16 array of shape (85536, 9), in lexicographic order. Column j holds indices
        into the options of the j-th hyperparameter of `PAPER_SEARCH_SPACE`.
    """
    option_counts = [len(options) for options in PAPER_SEARCH_SPACE.values()]
    grid = np.indices(option_counts, np.int16).reshape(len(option_counts), -1)
    columns = dict(zip(PAPER_SEARCH_SPACE, grid, strict=True))

    def match_option(name: str, option: Option) -> np.ndarray:
        return np.asarray(columns[name] == PAPER_SEARCH_SPACE[name].index(option))

    # GnnConfig.to_canonical maps these to other rows.
    is_duplicate = match_option("aggregation", "none") & match_option("message", "hadamard")
    is_duplicate |= match_option("n_components", 1) & match_option("component_combination", "att")
    architectures: np.ndarray = grid.T[~is_duplicate]
    architectures.flags.writeable = False
    return architectures


def decode_architecture(indices: np.ndarray, task: Task) -> GnnConfig:
    """Return the config of `indices`, a row of `list_paper_architectures`, for `task`."""
    dimensions = zip(PAPER_SEARCH_SPACE.items(), indices, strict=True)
    architecture = {name: options[index] for (name, options), index in dimensions}
    return create_paper_config(task, **architecture)


def sample_paper_configs(task: Task, count: int, seed: int) -> list[GnnConfig]:
    """Return `count` distinct paper configs; for one `seed`, smaller samples are prefixes."""
    architectures = list_paper_architectures()
    rows = np.random.default_rng(seed).permutation(len(architectures))[:count]
    return [decode_architecture(indices, task) for indices in architectures[rows]]
