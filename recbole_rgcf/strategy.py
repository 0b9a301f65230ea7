"""Connect retrieval and screening to the tuner: the sampler that a run's settings call for."""

import logging
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, filterfalse, islice, tee

from recbole_rgcf.config import Settings
from recbole_rgcf.data.feature_screening import has_informative_features
from recbole_rgcf.data.interactions import Interactions, Split
from recbole_rgcf.metalearning.database_file import TEMPORAL_NAME
from recbole_rgcf.metalearning.meta_features import compute_all_meta_features
from recbole_rgcf.metalearning.meta_ranker import SHIPPED_DIRECTORY, MetaRanker
from recbole_rgcf.metalearning.pool import ConfigPool
from recbole_rgcf.metalearning.recorded_costs import load_cost_corrections
from recbole_rgcf.metalearning.retrieval import NETWORK_GROUP, Retrieval
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.gnn.network_config import PAPER_SEARCH_SPACE
from recbole_rgcf.models.registry import get_explicit_config, get_overrides
from recbole_rgcf.tuning.budget import Budget
from recbole_rgcf.tuning.cost_model import CostModel
from recbole_rgcf.tuning.dispatch import Dispatcher
from recbole_rgcf.tuning.executors import Executor
from recbole_rgcf.tuning.feature_search import FeatureWeightSampler
from recbole_rgcf.tuning.resources import subtract_data_megabytes
from recbole_rgcf.tuning.samplers import (
    MAX_SKIPPED_COUNT,
    LocalSearchSampler,
    Sampler,
    SequentialSampler,
)
from recbole_rgcf.tuning.search import Search
from recbole_rgcf.tuning.trial import TrialConfig
lazy from recbole_rgcf.regnas.screening import screen_configs

log = logging.getLogger(__name__)

PAPER_TOP_COUNT = 5
_MAX_NETWORK_ROW_COUNT = 300_000  # up to this size, the default budget always goes to one network
_ITEM_TABLE_KEYS = {"feature_weight", "token_damping", "popularity_exponent"}

type SamplerFactory = Callable[[Settings, Search], Sampler]


def load_meta_ranker(settings: Settings, is_temporal: bool) -> MetaRanker:
    """Return the user's meta-ranker, or the shipped one for the task and the kind of split."""
    path = settings.search.meta_ranker_path
    # The trials on event logs include too few networks to choose among them.
    sets_dimension = bool(settings.extra.keys() & PAPER_SEARCH_SPACE.keys())
    needs_networks = settings.search.space != "extended" or sets_dimension
    if not path and is_temporal and settings.task == "ranking" and not needs_networks:
        path = str(SHIPPED_DIRECTORY / f"{TEMPORAL_NAME}.safetensors")
    return MetaRanker.load(settings.task, path)


def _should_search_item_table(training: Interactions, overrides: Mapping[str, object]) -> bool:
    """Trials on a useless table would take time from the others, and win by noise."""
    if training.task != "ranking" or not training.item_features:
        return False
    is_requested = overrides.get("family") == "content" or overrides.keys() & _ITEM_TABLE_KEYS
    if is_requested or has_informative_features(training):
        return True
    log.warning(
        "item_features are not searched: a user's items are no more alike in them than random "
        "items are. They still rank new items."
    )
    return False


def create_retrieval(
    settings: Settings, interactions: Interactions, is_strict: bool = False
) -> Retrieval:
    """Rank the configs that agree with `settings` for `interactions`.

    With `is_strict`, a family that would ignore one of the user's settings is left out.
    """
    is_temporal = interactions.events is not None
    overrides = get_overrides(settings)
    pool = ConfigPool.from_overrides(
        settings.task,
        settings.search.space,
        overrides,
        is_strict,
        is_temporal,
        _should_search_item_table(interactions, overrides),
    )
    meta_ranker = load_meta_ranker(settings, is_temporal)
    return Retrieval(pool, meta_ranker, compute_all_meta_features(interactions), interactions.shape)


def validate_overrides(settings: Settings) -> None:
    """Raise SettingsError, before any data is read, if no model takes the user's settings."""
    overrides = get_overrides(settings)
    if config := get_explicit_config(overrides):
        config.validate_task(settings.task)
    elif overrides:
        ConfigPool.from_overrides(
            settings.task, settings.search.space, overrides, False, True, True
        )


def iterate_single_configs(settings: Settings, interactions: Interactions) -> Iterator[ModelConfig]:
    """Yield, best first, the configs that have every hyperparameter that the user set."""
    if config := get_explicit_config(get_overrides(settings)):
        return iter([config])
    return create_retrieval(settings, interactions, is_strict=True).iterate_shortlist()


def create_single_sampler(settings: Settings, search: Search) -> Sampler:
    """Return the sampler of one trial."""
    return SequentialSampler(iterate_single_configs(settings, search.split.train), 1, search.budget)


def _log_estimated_time(configs: Iterator[ModelConfig], count: int, budget: Budget) -> None:
    """Log the seconds for the first `count` of `configs` that fit in memory."""
    examined = islice(configs, count + MAX_SKIPPED_COUNT)
    feasible = islice(filterfalse(budget.get_memory_skip_reason, examined), count)
    if seconds := {config: budget.estimate_trial_seconds(config) for config in feasible}:
        longest = max(seconds, key=seconds.__getitem__)
        log.info(
            "Estimated time for %d trials: %.0f s. The longest (%s) takes %.0f s.",
            len(seconds),
            sum(seconds.values()),
            longest.model_group,
            seconds[longest],
        )


def _create_shortlist_sampler(
    shortlist: Iterator[ModelConfig], count: int | None, search: Search
) -> Sampler:
    """The journal's configs come first, since another meta-ranker may have retrieved them."""
    stored = search.list_stored_configs()
    new_configs, preview = tee(config for config in shortlist if config not in stored)
    if count and count > len(stored):
        _log_estimated_time(preview, count - len(stored), search.budget)
    return SequentialSampler(chain(stored, new_configs), count, search.budget)


def create_default_sampler(settings: Settings, search: Search) -> Sampler:
    """Return the retrieved shortlist, screened or not; without `top`, a local search from it."""
    overrides = get_overrides(settings)
    if get_explicit_config(overrides):
        return create_single_sampler(settings, search)
    options = settings.search
    budget = search.budget
    retrieval = create_retrieval(settings, search.split.train)
    shortlist = retrieval.iterate_shortlist()
    if options.screen != "none":
        top = options.top or PAPER_TOP_COUNT
        configs = screen_configs(
            shortlist, top, options.screen, search.split, search.trial_config, budget
        )
        return SequentialSampler(configs, top, budget)
    searches_features = retrieval.pool.has_item_features and "feature_weight" not in overrides
    if options.top or options.space == "paper":
        count = options.top or (None if options.time_budget else PAPER_TOP_COUNT)
        sampler = _create_shortlist_sampler(shortlist, count, search)
        if searches_features and options.space != "paper":
            return FeatureWeightSampler(sampler, search.leaderboard, budget)
        return sampler
    requires_network = not options.time_budget and len(search.split.whole) <= _MAX_NETWORK_ROW_COUNT
    return LocalSearchSampler(
        retrieval.starts_by_group,
        retrieval.score_configs,
        overrides,
        budget,
        search.leaderboard,
        searches_features,
        NETWORK_GROUP if requires_network else None,
    )


def create_cost_model(interactions: Interactions, device: str, executor: Executor) -> CostModel:
    """Return the cost model of trials on `interactions` that `executor` runs on `device`."""
    return CostModel(
        interactions.shape,
        device,
        executor.thread_count,
        subtract_data_megabytes(executor.get_usable_megabytes(device), interactions),
        load_cost_corrections(interactions.task),
    )


def run_search(
    settings: Settings,
    split: Split,
    trial_config: TrialConfig,
    dispatcher: Dispatcher,
    budget_seconds: float | None,
    refit_count: int = 0,
    create_sampler: SamplerFactory = create_default_sampler,
) -> Search:
    """Run the baselines and the trials of `create_sampler`; see `Search` for the arguments."""
    cost_model = create_cost_model(split.train, trial_config.device, dispatcher.executor)
    space = settings.search.space
    search = Search(split, trial_config, dispatcher, cost_model, space, budget_seconds, refit_count)
    search.run_sampler(create_sampler(settings, search))
    return search
