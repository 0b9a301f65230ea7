"""The rows of a comparison that come from our searches: the winner, and the best network."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from recbole_rgcf.config import Settings
from recbole_rgcf.data.interactions import Split
from recbole_rgcf.experiments.comparison import Comparison
from recbole_rgcf.experiments.comparison_journal import ComparisonJournal
from recbole_rgcf.metalearning.retrieval import NETWORK_GROUP, PAPER_GROUP
from recbole_rgcf.models.base import RECIPE_KEYS, ModelConfig
from recbole_rgcf.models.gnn.network_config import NetworkConfig
from recbole_rgcf.strategy import create_cost_model, create_retrieval, run_search
from recbole_rgcf.tuning.dispatch import Dispatcher
from recbole_rgcf.tuning.final_test import FinalTest, refit_for_test
from recbole_rgcf.tuning.leaderboard import get_trial_sort_key
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.result import NETWORK_NAME, REFERENCE_NAME, Result
from recbole_rgcf.tuning.samplers import MAX_SKIPPED_COUNT, Sampler
from recbole_rgcf.tuning.search import Search
from recbole_rgcf.tuning.selection import select_model
from recbole_rgcf.tuning.trial import StopReason, Trial, TrialConfig

log = logging.getLogger(__name__)


class _ReplaySampler(Sampler):
    replays_journal = True

    def ask(self) -> None:
        return None


def create_replay_sampler(settings: Settings, search: Search) -> Sampler:
    """Return a sampler of the journal's trials alone, so that resuming gives us no more budget."""
    return _ReplaySampler()


def start_comparison(
    settings: Settings,
    split: Split,
    dispatcher: Dispatcher,
    journal: ComparisonJournal,
    seed_count: int,
    result: Result,
    test: FinalTest,
) -> Comparison:
    """Return a comparison that holds our first seed, from the pipeline's `result` and `test`.

    It covers every test user, even if the budget allowed `test` only some. See `Comparison` for the
    other arguments.
    """
    trial_config = TrialConfig.from_settings(settings, test.evaluator.device)
    evaluator = trial_config.create_test_evaluator(split, test.training is split.known)
    is_complete = len(evaluator.users) == len(test.evaluator.users)
    outcomes = test.outcomes if is_complete else evaluator.collect_outcomes(test.scorer)
    comparison = Comparison(split, trial_config, seed_count, evaluator, dispatcher, journal)
    stored = comparison.find_search_result(settings.seed)
    seconds = stored.seconds if stored else result.seconds
    comparison.add_search(settings.seed, result.winner.candidate, outcomes, seconds)
    return comparison


def repeat_searches(
    comparison: Comparison, settings: Settings, budget_seconds: float | None
) -> Iterator[list[Trial]]:
    """Add our model for each seed after the first, and yield that search's trials.

    Each search has its own clock, its own journal, and `budget_seconds`.
    """
    split = comparison.split
    for trial_config in comparison.trial_configs[1:]:
        seed = trial_config.seed
        store = comparison.journal.open_trials(f"seed-{seed}")
        if comparison.resume_search(seed):
            yield store.list_trials()
            continue
        progress = ProgressReporter(settings.execution.show_progress)
        dispatcher = replace(comparison.dispatcher, store=store, progress=progress)
        with progress.track_run(budget_seconds, settings.search.top):
            search = run_search(
                settings,
                split,
                trial_config,
                dispatcher,
                budget_seconds,
                int(split.refits_before_test),
            )
            selection = select_model(search)
        if search.is_interrupted:
            raise KeyboardInterrupt
        winner = selection.winner
        scorer = winner.scorer
        try:
            if comparison.is_refitted:
                scorer = refit_for_test(search, selection, is_final=True)[winner]
        except TimeoutError:
            note = f"seed {seed} is left out, since its refit timed out"
            comparison.get_row(REFERENCE_NAME).notes.append(note)
        else:
            outcomes = comparison.evaluator.collect_outcomes(scorer)
            seconds = progress.get_elapsed_seconds()
            comparison.add_search(seed, winner.model_config, outcomes, seconds)
        yield search.trials


def _is_graph_network(config: ModelConfig) -> bool:
    """Return whether `config` passes messages through layers that have weights."""
    if not isinstance(config, NetworkConfig):
        return False
    return not config.is_light and config.aggregation != "none" and config.n_layers > 0


def _retrieve_network(comparison: Comparison, settings: Settings) -> ModelConfig:
    """Return the first retrieved network that fits in memory, or else the first."""
    training = comparison.split.train
    # The user's other hyperparameters may be those of another family.
    recipe = {key: value for key, value in settings.extra.items() if key in RECIPE_KEYS}
    retrieval = create_retrieval(settings.model_copy(update={"extra": recipe}), training)
    groups = retrieval.configs_by_group
    networks = filter(_is_graph_network, groups.get(NETWORK_GROUP) or groups[PAPER_GROUP])
    first = next(networks)
    configs = chain([first], islice(networks, MAX_SKIPPED_COUNT))  # each may cost a local search
    device = comparison.evaluator.device
    cost_model = create_cost_model(training, device, comparison.dispatcher.executor)
    return next((c for c in configs if not cost_model.get_memory_skip_reason(c)), first)


def run_best_network(
    comparison: Comparison,
    settings: Settings,
    trials_by_seed: Sequence[Sequence[Trial]],
    timeout_seconds: float,
) -> None:
    """Add the row of each search's best network on validation, or of the first retrieved one.

    Args:
        comparison: Holds our searches' results.
        settings: The run's settings.
        trials_by_seed: The trials of each search.
        timeout_seconds: For a network that its search did not train to the end, and for a refit.
    """
    row = comparison.get_row(NETWORK_NAME)
    retrieved = None
    jobs = []
    for trial_config, trials in zip(comparison.trial_configs, trials_by_seed, strict=True):
        networks = [t for t in trials if t.is_complete and _is_graph_network(t.model_config)]
        if not networks:
            retrieved = retrieved or _retrieve_network(comparison, settings)
            row.notes.append("retrieved, not searched")
            jobs.append(comparison.create_job(retrieved, trial_config, timeout_seconds))
            continue
        best = min(networks, key=lambda trial: get_trial_sort_key(trial, trial_config.objective))
        job = comparison.create_job(best.model_config, trial_config, timeout_seconds)
        winner = comparison.find_search_result(trial_config.seed)
        if best.stop_reason in (StopReason.PRUNED, StopReason.TIMEOUT):
            jobs.append(job)
        elif winner and winner.parameters == str(best.model_config):
            row.results[trial_config.seed] = winner
        else:
            comparison.test_trial(NETWORK_NAME, job, best)
    comparison.run_jobs(NETWORK_NAME, jobs)
