"""Jobs and trials with default settings."""

from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.tuning.trial import Job, Trial, TrialConfig

RANKING = TrialConfig(Objective.create_default("ranking"))


def create_job(split, model_config, **limits):
    return Job(model_config, split, TrialConfig(Objective.create_default(split.task)), **limits)


def create_trial(model_config, recall, key="key", **fields):
    """A complete ranking trial that was never run."""
    return Trial(key, model_config, valid={"recall@20": recall}, best_epoch=1, **fields)
