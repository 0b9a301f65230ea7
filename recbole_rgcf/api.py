"""The Python interface. No call reads `sys.argv`, or changes the environment or logging set-up.

In each function, `data` is a dataset's name, a path, or a pandas or Polars frame. Further keywords
are RecBole's settings or ours, as on the command line. Anything that the caller can correct raises
`RGCFError`, or a subclass of it from `recbole_rgcf.errors`.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from os import PathLike

from recbole_rgcf import modes
from recbole_rgcf.config import Record, Settings, parse_settings
from recbole_rgcf.data.readers.reading import Source
from recbole_rgcf.errors import validate_choice, validate_number
from recbole_rgcf.integrations.recbole.baselines import list_baseline_names
from recbole_rgcf.integrations.recbole.setting_keys import validate_keys
from recbole_rgcf.reporting.console import enable_console_logging
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.result import Result


def _parse_keywords(values: Record, model_names: Sequence[str] = ()) -> Settings:
    return parse_settings(validate_keys(values, model_names))


def retrieve(
    data: Source = "ml-100k",
    task: str = "ranking",
    time_budget: float | None = None,
    *,
    top: int | None = None,
    space: str = "extended",
    output: str | PathLike[str] | None = None,
    progress: bool = False,
    verbose: bool = False,
    **settings: object,
) -> Result:
    """Find, train and test a model.

    Args:
        data: The interactions.
        task: "ranking" or "rating".
        time_budget: Wall seconds for the call. Without it and `top`, the data's size decides.
        top: Train exactly this many configurations; without `time_budget`, the result repeats.
        space: "extended", "gnn" or "paper".
        output: A directory for the run's files, from which the same call resumes.
        progress: Whether to print progress to standard error.
        verbose: Whether to print a line for each trial.
        settings: Any other setting.

    Returns:
        The result, whose `model` is refitted on all rows.
    """
    reporter = ProgressReporter(progress)
    named = {"task": task, "time_budget": time_budget, "top": top, "space": space, "output": output}
    with enable_console_logging(verbose) if progress or verbose else nullcontext():
        return modes.retrieve_model(data, _parse_keywords(settings | named), reporter)


def compare(
    data: Source = "ml-100k",
    task: str = "ranking",
    time_budget: float | None = None,
    *,
    baselines: Sequence[str] | None = None,
    seeds: int = 1,
    tune_baselines: bool = False,
    output: str | PathLike[str] | None = None,
    progress: bool = False,
    verbose: bool = False,
    **settings: object,
) -> Result:
    """As `retrieve`, and then test baselines on the same split.

    Args:
        baselines: Model names such as "BPR"; by default, the task's usual ones.
        seeds: The number of seeds with which each model runs.
        tune_baselines: Whether each baseline gets a search with our budget.

    Returns:
        The result, whose `comparison` has a row for each model.
    """
    reporter = ProgressReporter(progress)
    values = settings | {"task": task, "time_budget": time_budget, "output": output}
    names = list_baseline_names(baselines, values)
    seed_count = validate_number("seeds", seeds, int, 1)
    tunes_baselines = validate_choice("tune_baselines", tune_baselines, (False, True))
    with enable_console_logging(verbose) if progress or verbose else nullcontext():
        return modes.compare_models(
            data, _parse_keywords(values, names), reporter, names, seed_count, tunes_baselines
        )


def suggest(
    data: Source = "ml-100k", task: str = "ranking", top: int = 5, **settings: object
) -> list[Record]:
    """Return the settings of the `top` configurations that `retrieve` would train first."""
    configs = modes.suggest_configs(data, _parse_keywords(settings | {"task": task, "top": top}))
    return [config.to_settings() for config in configs]


def features(data: Source = "ml-100k", **settings: object) -> dict[str, float]:
    """Return the RGCF paper's nine meta-features: statistics of the whole dataset's graph."""
    return modes.compute_dataset_features(data, _parse_keywords(settings))
