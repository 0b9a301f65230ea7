"""Validate and test what features add for items and users without events.

Under a time split, the new items are those that first occur in the validation window. Otherwise,
and where those are too few, folds of the training items stand in for them.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from recbole_rgcf.data.interactions import Interactions, Split
from recbole_rgcf.data.new_items import (
    draw_item_folds,
    list_new_items,
    select_new_item_pairs,
    select_target_pairs,
)
from recbole_rgcf.ensemble.new_item_fit import (
    DEFAULT_WEIGHTS,
    NewItemWindow,
    create_catalog_evaluator,
    create_unranked_model,
    fit_rank_map,
    fit_signal_weights,
)
from recbole_rgcf.ensemble.new_item_scorer import (
    NewItemModel,
    NewItemOnlyScorer,
    NewItemScorer,
    SignalWeights,
)
from recbole_rgcf.ensemble.new_item_signals import NewItemSignals
from recbole_rgcf.ensemble.new_users import NewUserModel, fit_new_user_model
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.intervals import compute_group_metrics, compute_interval
from recbole_rgcf.evaluation.objective import Metrics
from recbole_rgcf.evaluation.sampled import SampledEvaluator
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.scorers import ConstantScorer, Scorer
from recbole_rgcf.ops.devices import move_to_device
from recbole_rgcf.runtime import use_deadline
from recbole_rgcf.tuning.final_test import FinalTest
from recbole_rgcf.tuning.result import ModelScores
from recbole_rgcf.tuning.search import Search
from recbole_rgcf.tuning.selection import Selection
from recbole_rgcf.tuning.trial import TrialConfig

log = logging.getLogger(__name__)

_USED_FOLD_COUNT = 3
_FIT_USER_COUNT = 2000
_TEST_USER_COUNT = 4000
_MIN_WINDOW_USER_COUNT = 200
_MIN_WINDOW_ITEM_COUNT = 50
_RANKED_KNOWN_ITEM_COUNT = 50
_MAX_WINDOW_ITEM_COUNT = 10_000
_VALIDATION_SHARE = 0.2  # of the budget, after which the signals' fit is aborted
_MIN_TIMEOUT_SECONDS = 5.0


@dataclass(frozen=True, eq=False)
class NewItemValidation:
    """The part of the fit that needs no model of the known items.

    Attributes:
        weights: Of the signals.
        window: Its items count as new when ranks are fitted; None if no item can be held out.
    """

    weights: SignalWeights
    window: NewItemWindow | None


@dataclass(frozen=True, eq=False)
class NewItemTest:
    """
    Attributes:
        scores: The winner's figures that count new items.
        sample_note: Says how many users were tested, if not all.
        groups: Test metrics on the "warm" items, and on the "cold" ones ranked among themselves.
    """

    scores: ModelScores
    sample_note: str
    groups: dict[str, Metrics]


@dataclass(frozen=True, eq=False)
class ColdStart:
    """The models of items and users without events, and the test; None where they do not apply."""

    item_model: NewItemModel | None
    user_model: NewUserModel | None
    test: NewItemTest | None


def _create_window(
    pairs: Interactions, training: Interactions, items: np.ndarray, config: TrialConfig
) -> NewItemWindow:
    targets = select_target_pairs(pairs, items, training)
    evaluator = create_catalog_evaluator(targets, training, config.objective, _FIT_USER_COUNT)
    return NewItemWindow(NewItemSignals.from_interactions(training, items), evaluator)


def _sample_new_items(split: Split, seed: int) -> np.ndarray:
    """Return the items that validation launches, and other new ones up to a limit."""
    items = np.random.default_rng(seed).permutation(list_new_items(split.train))
    is_launched = np.isin(items, split.known.items)
    other_count = max(0, _MAX_WINDOW_ITEM_COUNT - np.count_nonzero(is_launched))
    return np.union1d(items[is_launched], items[~is_launched][:other_count])


def validate_new_items(
    split: Split, config: TrialConfig, budget_seconds: float | None = None
) -> NewItemValidation | None:
    """Fit the signals' weights, within a share of the run's `budget_seconds`.

    Returns:
        None unless the task is ranking, with an item table.
    """
    if split.task != "ranking" or not split.train.item_features:
        return None
    try:
        with use_deadline(
            max(_VALIDATION_SHARE * (budget_seconds or math.inf), _MIN_TIMEOUT_SECONDS)
        ):
            return _fit_signals(split, config)
    except TimeoutError:
        log.warning("The budget ran out while validating new items, so they follow the known ones.")
        return NewItemValidation(DEFAULT_WEIGHTS, None)


@torch.no_grad()
def _fit_signals(split: Split, config: TrialConfig) -> NewItemValidation:
    train = split.train
    launch = None
    if split.name == "time" and len(items := _sample_new_items(split, config.seed)):
        launch = _create_window(split.known, train, items, config)
        targets = launch.evaluator.targets
        if (
            np.count_nonzero(targets.user_degrees) >= _MIN_WINDOW_USER_COUNT
            and np.count_nonzero(targets.item_degrees) >= _MIN_WINDOW_ITEM_COUNT
        ):
            return NewItemValidation(fit_signal_weights([launch], config.seed), launch)
    folds = draw_item_folds(train, config.seed)
    windows = [
        _create_window(train, train[folds[train.items] != n], np.flatnonzero(folds == n), config)
        for n in range(_USED_FOLD_COUNT)
        if folds.max() >= _USED_FOLD_COUNT
    ]
    windows = [window for window in windows if len(window.evaluator.users)]
    weights = fit_signal_weights(windows, config.seed)
    return NewItemValidation(weights, launch or next(iter(windows), None))


def _join_targets(
    targets: Interactions, later: Interactions, history: Interactions
) -> Interactions:
    """Return `targets` on the items of `history`, and the pairs of `later` on new items."""
    known_targets = select_target_pairs(targets, np.unique(history.items), history)
    return known_targets + select_new_item_pairs(later, history)


@torch.no_grad()
def fit_new_item_model(
    validation: NewItemValidation, split: Split, scorer: Scorer, config: TrialConfig
) -> NewItemModel:
    """Fit the new items' ranks in the lists of `scorer`, which was fitted to `split.train`."""
    window = validation.window
    if not window:
        return create_unranked_model(validation.weights)
    train = split.train
    targets = _join_targets(split.valid, split.known, train)
    history = window.evaluator.training  # without the items that count as new
    evaluator = create_catalog_evaluator(targets, history, config.objective, _FIT_USER_COUNT, train)
    if not len(evaluator.users):
        return create_unranked_model(validation.weights)
    items = window.signals.items
    is_new = torch.zeros(train.item_count, dtype=torch.bool)
    is_new[items[items < train.item_count]] = True
    profiles = config.create_valid_evaluator(split).profiles
    query = profiles.create_query(evaluator.users.to(config.device), is_new.to(config.device))
    top = scorer.find_top_items(query, min(_RANKED_KNOWN_ITEM_COUNT, train.item_count))
    top = top._replace(scores=top.scores.cpu(), items=top.items.cpu())
    return fit_rank_map(validation.weights, window.signals, evaluator, top, split.name == "time")


def _evaluate_scorer(evaluator: Evaluator, scorer: Scorer, warm: ModelScores) -> ModelScores:
    outcomes = evaluator.collect_outcomes(scorer)
    metrics = evaluator.compute_metrics(outcomes)
    groups = compute_group_metrics(evaluator, outcomes)
    intervals = {key: compute_interval(metrics[key], values) for key, values in groups.items()}
    return replace(warm, test=metrics, intervals=intervals)


@torch.no_grad()
def run_new_item_test(
    validation: NewItemValidation,
    model: NewItemModel,
    split: Split,
    test: FinalTest,
    warm: ModelScores,
) -> NewItemTest | None:
    """Test on the new items of a time or cold split.

    Args:
        validation: From `validate_new_items`.
        model: From `fit_new_item_model`.
        split: The data.
        test: The test on known items.
        warm: The winner's figures in `test`.

    Returns:
        None for other splits, for a sampled test, and if no test pair is on a new item.
    """
    known = split.known
    if split.name != "cold" and not (split.name == "time" and test.training is known):
        return None
    targets = select_new_item_pairs(split.whole, known)
    if not len(targets) or isinstance(test.evaluator, SampledEvaluator):
        return None
    objective = test.evaluator.objective
    items = np.unique(targets.items) if split.name == "cold" else list_new_items(known)
    signals = NewItemSignals.from_interactions(known, items)
    evaluator = create_catalog_evaluator(targets, known, objective, _TEST_USER_COUNT)
    cold = _evaluate_scorer(evaluator, NewItemOnlyScorer(signals, model.weights), warm)
    groups = {"warm": warm.test, "cold": cold.test}
    if split.name == "cold":
        scores = cold
        if window := validation.window:
            valid = window.evaluator.evaluate(NewItemOnlyScorer(window.signals, model.weights))
            scores = replace(cold, valid=valid)
    else:
        targets = _join_targets(split.test, split.whole, known)
        evaluator = create_catalog_evaluator(targets, known, objective, _TEST_USER_COUNT)
        scorer = NewItemScorer(move_to_device(test.scorer, "cpu"), known.item_count, signals, model)
        scores = _evaluate_scorer(evaluator, scorer, warm)
    is_sample = len(evaluator.users) < np.count_nonzero(targets.user_degrees)
    note = f"; a random {len(evaluator.users):,} of those users" if is_sample else ""
    return NewItemTest(scores, note, groups)


@torch.no_grad()
def validate_new_users(
    split: Split, fallback_config: ModelConfig, config: TrialConfig
) -> NewUserModel | None:
    """Return the model of users without events, if it beats `fallback_config` on validation."""
    if split.task != "ranking" or not split.train.user_features:
        return None
    fallback = fallback_config.create_trainer(split.train, "cpu").build_scorer()
    assert isinstance(fallback, ConstantScorer)
    evaluator = Evaluator(split.valid, split.train, config.objective, "cpu", _FIT_USER_COUNT)
    model = fit_new_user_model(evaluator, fallback.scores)
    outcome = "beat" if model else "do not beat"
    log.info("For users without events, user features %s popularity on validation.", outcome)
    return model


def run_cold_start(
    search: Search, selection: Selection, test: FinalTest, validation: NewItemValidation | None
) -> ColdStart:
    """Complete `validation` for the winner of `selection`, and add new items to its `test`.

    A step that overruns the budget is left out with a warning.
    """
    split = search.split
    config = search.trial_config
    budget = search.budget
    winner = selection.winner
    item_model = create_unranked_model(validation.weights) if validation else None
    user_model = item_test = None
    # The other half of the reserve is for the signals of the saved model, which must finish.
    timeout_seconds = budget.compute_abort_seconds() + budget.cold_start_seconds / 2
    end_seconds = budget.get_elapsed_seconds() + max(timeout_seconds, _MIN_TIMEOUT_SECONDS)

    @contextmanager
    def limit_step(consequence: str) -> Iterator[None]:
        with (
            search.catch_timeout(consequence),
            use_deadline(end_seconds - budget.get_elapsed_seconds()),
        ):
            yield

    if validation:
        search.report_stage("ranking new items")
        with limit_step("ranking new items, so they follow the known ones"):
            item_model = fit_new_item_model(validation, split, winner.scorer, config)
    with limit_step("validating user features, so new users get the global list"):
        user_model = validate_new_users(split, selection.fallback_config, config)
    if validation and item_model:
        with limit_step("testing new items, so the test figures cover known items only"):
            item_test = run_new_item_test(validation, item_model, split, test, test.scores[winner])
    return ColdStart(item_model, user_model, item_test)
