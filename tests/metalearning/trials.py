"""Tables of trials with a known structure, and families that no stored meta-ranker knows."""

from dataclasses import dataclass

import pandas as pd

from recbole_rgcf.metalearning.meta_features import META_FEATURE_NAMES
from recbole_rgcf.metalearning.meta_training import MetaTrainingConfig
from recbole_rgcf.models.base import define_hyperparameter
from recbole_rgcf.models.gnn.paper_space import sample_paper_configs
from recbole_rgcf.models.two_hop import TwoHopConfig

QUICK_CONFIG = MetaTrainingConfig(episodes=100, ensemble=1, meta_learning_rate=0.01)


@dataclass(frozen=True, kw_only=True)
class TemporalFamilyConfig(TwoHopConfig):
    family = "temporal_walk"
    needs_time = True


@dataclass(frozen=True, kw_only=True)
class DecayedTwoHopConfig(TwoHopConfig):
    """`two_hop` with one more hyperparameter, which is listed at its default only."""

    test_decay: float = define_hyperparameter(1.0, 0.5, 0.8, 1.0, omits_default=True)

    @classmethod
    def list_configs(cls, task):
        return cls().expand_grid({"source_damping": (0.25, 0.5), "user_damping": (0.5, 0.75)})


def create_meta_features(density=-2.0, **values):
    return dict.fromkeys(META_FEATURE_NAMES, 1.0) | {"density_log": density} | values


def create_depth_trials(cases):
    """One group for each (cells, sign); its scores are `sign` times the number of layers."""
    rows = []
    for index, (cells, sign) in enumerate(cases):
        labels = {"dataset": f"set{index % 2}-{index}", "cut": "whole", "fidelity": "full"}
        labels |= {"split": "user", "repeatable": "false", "target_event": "", "rows": 100}
        labels |= {"task": "ranking", "space": "paper"}
        for config in sample_paper_configs("ranking", 40, index):
            score = sign * config.n_layers
            rows.append(labels | cells | {"config": config, "valid": score, "test": score})
    return pd.DataFrame(rows)


def create_density_trials():
    """Deep networks are best on sparse datasets, and shallow ones on dense datasets."""
    densities = [-4, -3.5, -3, -2, -1.5, -1]
    return create_depth_trials(
        [(create_meta_features(d), 1 if d < -2.5 else -1) for d in densities]
    )
