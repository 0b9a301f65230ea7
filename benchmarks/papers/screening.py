"""Each screening method for the top 2, compared with training more of the retrieved configs."""

import time
from itertools import islice

import pandas as pd

from benchmarks.papers.searches import SMALL_DATASETS, get_paper_settings
from benchmarks.papers.workspace import SEED
from recbole_rgcf.regnas.screening import screen_configs

SEED_COUNT = 3
VARIANTS = (("regnas", 2), ("early", 2), ("none", 2), ("none", 4))
"""The values of `--screen` and `--top`."""


def compare_screening_methods(task, workspace):
    """Return each variant's mean scores, and its CPU seconds in screening and in trials."""
    dataset_name = SMALL_DATASETS[task]
    values = get_paper_settings(task)
    values["ranker"] = workspace.train_holdout_meta_ranker([dataset_name], task)
    rows = []
    for seed in range(SEED, SEED + SEED_COUNT):
        name = f"screens-{task}-{seed}"
        with workspace.open_experiment(name, dataset_name, **values, seed=seed) as experiment:
            retrieval = experiment.create_retrieval()
            budget = experiment.create_budget()
            for method, top in VARIANTS:
                start_time = time.process_time()
                configs = retrieval.iterate_shortlist()
                if method != "none":
                    configs = screen_configs(
                        configs, top, method, experiment.split, experiment.trial_config, budget
                    )
                row = {"screen": method, "top": top, "screening": time.process_time() - start_time}
                rows.append(row | experiment.evaluate_configs(islice(configs, top), seed))
    groups = pd.DataFrame(rows).groupby(["screen", "top"], sort=False)
    return groups[["valid", "test", "screening", "seconds"]].mean().reset_index()
