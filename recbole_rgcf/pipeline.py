"""What a run does. `open_run` has read, filtered, split and aggregated the data.

meta-features -> retrieve -> tune -> ensemble -> test once -> refit -> save
"""

from dataclasses import replace

from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.outputs import (
    add_cold_start,
    build_evidence,
    build_recommender,
    build_result,
    save_result,
)
from recbole_rgcf.run import Run
from recbole_rgcf.runtime import clear_cached_properties
from recbole_rgcf.strategy import SamplerFactory, create_default_sampler, run_search
from recbole_rgcf.tuning.cold_start import ColdStart, run_cold_start, validate_new_items
from recbole_rgcf.tuning.final_test import FinalTest, run_final_test
from recbole_rgcf.tuning.refit import refit_model
from recbole_rgcf.tuning.result import Result
from recbole_rgcf.tuning.search import Search
from recbole_rgcf.tuning.selection import FittedModel, Selection, select_model
from recbole_rgcf.tuning.trial import TrialConfig


def run_pipeline(
    run: Run,
    budget_seconds: float | None,
    create_sampler: SamplerFactory = create_default_sampler,
    saves: bool = True,
) -> tuple[Result, FinalTest]:
    """Find, test, refit and save a model.

    Args:
        run: The data and settings.
        budget_seconds: Wall time for the whole command; None for no limit.
        create_sampler: Chooses the trials; by default, from the meta-ranker's shortlist.
        saves: Whether to write the run's files; if not, the caller does.

    Returns:
        The result, and the test behind its figures.
    """
    with run.dispatcher.progress.track_run(budget_seconds, run.settings.search.top):
        result, test = _run_stages(run, budget_seconds, create_sampler)
    if saves:
        save_result(run, result)
    return result, test


def _run_stages(
    run: Run, budget_seconds: float | None, create_sampler: SamplerFactory
) -> tuple[Result, FinalTest]:
    settings = run.settings
    split = run.dataset.split
    refits = settings.search.refit
    refit_count = refits + split.refits_before_test

    new_items = validate_new_items(
        split, TrialConfig.from_settings(settings, "cpu"), budget_seconds
    )

    # Retrieve configs by the meta-features of the training rows, and tune them on validation.
    search = run.execute_on_device(
        lambda trial_config: run_search(
            settings,
            split,
            trial_config,
            run.dispatcher,
            budget_seconds,
            refit_count,
            create_sampler,
        )
    )
    selection = select_model(search)  # the best trial, an ensemble, or a baseline
    if split.is_temporal:  # each part's timeline and histories take four times its pairs' memory
        clear_cached_properties(split.train)
    test = _run_test(search, selection, refits)
    evidence = build_evidence(run, search, selection, test)
    tested_winner = replace(selection.winner, scorer=test.scorer)
    if not split.train.item_features:  # only the model of new items is fitted beside them
        selection.release_scorers()
    if split.is_temporal and refits:
        clear_cached_properties(split.known, test.evaluator)

    refitted = _refit_on_all_rows(search, tested_winner) if refits else None
    training = split.whole if refitted else test.training
    seen = split.whole if refits else split.known
    model = build_recommender(
        run.dataset,
        selection.winner.model_config,
        scorer=refitted or test.scorer,
        training=training,
        seen=seen,
        fallback_config=selection.fallback_config,
        settings=settings,
    )
    result = build_result(run, search, selection, test, evidence, model, is_refitted=bool(refitted))
    if training.item_features or training.user_features:
        cold_start = ColdStart(None, None, None)
        with search.catch_interrupt():
            cold_start = run_cold_start(search, selection, test, new_items)
        add_cold_start(result, training, seen, cold_start)
    result.interrupted = search.is_interrupted
    result.seconds = run.get_elapsed_seconds()
    return result, test


def _run_test(search: Search, selection: Selection, refits: bool) -> FinalTest:
    """After a first interrupt the test starts again, because no model is saved without one."""
    if not search.is_interrupted:
        with search.catch_interrupt():
            return run_final_test(search, selection, refits)
    return run_final_test(search, selection, refits_afterwards=False)


def _refit_on_all_rows(search: Search, winner: FittedModel) -> Scorer | None:
    """Return None after an interrupt or a timeout, so that the tested model is saved."""
    if not search.is_interrupted:
        search.report_stage("refitting on all rows")
        with search.catch_interrupt(), search.catch_timeout("refitting; the tested model is saved"):
            return refit_model(winner, search.split.whole, search.trial_config, search.budget)
    return None
