"""Choose on the validation rows between the best trial, a blend of trials and the baselines."""

from dataclasses import dataclass, replace

import torch

from recbole_rgcf.ensemble.averaging import fit_average
from recbole_rgcf.ensemble.blend import BlendConfig
from recbole_rgcf.ensemble.reranker import fit_reranker
from recbole_rgcf.errors import SearchError
from recbole_rgcf.evaluation.objective import Metrics
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.runtime import use_deadline
from recbole_rgcf.tuning.runner import fit_model
from recbole_rgcf.tuning.search import Search
from recbole_rgcf.tuning.trial import Trial
from recbole_rgcf.tuning.window_validation import validate_on_windows


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A model that was fitted to the training rows.

    Attributes:
        model_config: Trains the same model without validation.
        scorer: The model.
        valid: Its validation metrics.
        trials: The trial of each member.
    """

    model_config: ModelConfig
    scorer: Scorer
    valid: Metrics
    trials: list[Trial]


@dataclass(frozen=True, eq=False)
class Selection:
    """
    Attributes:
        single: The best trial; None if the budget allowed none.
        blend: A blend that beats `single`, if there is one.
        baselines: Simplest first.
        best_baseline: The best of them on validation.
        winner: The best of all on validation; a baseline must be strictly better to win.
    """

    single: FittedModel | None
    blend: FittedModel | None
    baselines: list[FittedModel]
    best_baseline: FittedModel
    winner: FittedModel

    @property
    def fallback_config(self) -> ModelConfig:
        """The baseline for unknown users: trending items, where the split has time."""
        configs = [model.model_config for model in self.baselines]
        return next((config for config in configs if config.needs_time), configs[0])

    def release_scorers(self) -> None:
        """Free the validated models of `single` and `blend`; their `scorer` is then undefined."""
        for model in filter(None, (self.single, self.blend)):
            del vars(model)["scorer"]


def select_model(search: Search) -> Selection:
    """Choose the model to save, and free the other trials' models.

    Raises:
        SearchError: Every trial failed, or none fits in memory.
    """
    objective = search.trial_config.objective

    def get_score(model: FittedModel) -> float:
        return objective.get_signed_score(model.valid)

    single = _select_single(search)
    baselines = [_restore_model(search, trial) for trial in search.baselines]
    blend = None
    trials = search.leaderboard.get_ensemble_trials()
    if single and len(trials) > 1 and not search.is_interrupted:
        budget = search.budget
        with (
            search.catch_interrupt(),
            search.catch_timeout("blending, so one model is chosen"),
            use_deadline(budget.compute_abort_seconds(budget.estimate_refit_seconds(trials))),
            torch.no_grad(),
        ):
            members = [_restore_model(search, trial) for trial in trials]
            if search.split.task == "rating":
                blend = _fit_rating_blend(search, members)
            elif search.split.is_temporal:
                blend, models = _fit_temporal_blend(search, members, baselines)
                single = max(models[: len(members)], key=get_score)
                baselines = models[len(members) :]
            else:
                blend = _fit_static_blend(search, members)
    for trial in search.trials:
        trial.scorer = None

    if blend and single and get_score(blend) <= get_score(single):
        blend = None
    # The biases are only reported: they would often replace the one model that a user asked for.
    best_baseline = max(baselines[: 1 if search.split.task == "rating" else None], key=get_score)
    winner = max(blend or single or best_baseline, best_baseline, key=get_score)
    return Selection(single, blend, baselines, best_baseline, winner)


def _restore_model(search: Search, trial: Trial) -> FittedModel:
    """A trial from the journal has no model; its seed trains the same one again."""
    config = trial.get_refit_config()
    trial.scorer = trial.scorer or fit_model(config, search.split.train, search.trial_config)
    return FittedModel(config, trial.scorer, trial.valid, [trial])


def _select_single(search: Search) -> FittedModel | None:
    if trials := search.leaderboard.list_trials():
        return _restore_model(search, trials[0])
    causes = [trial.status for trial in search.trials if not trial.is_aborted]
    if causes or not search.budget.is_limited:
        raise SearchError(
            f"No model could be trained. The first: {[*causes, *search.skipped.values()][0]}"
        )
    return None


def _fit_temporal_blend(
    search: Search, members: list[FittedModel], baselines: list[FittedModel]
) -> tuple[FittedModel | None, list[FittedModel]]:
    """Return the blend; and the members and the baselines, with metrics of the same windows."""
    models = [*members, *baselines]
    trials = [member.trials[0] for member in members]
    scorers = [model.scorer for model in models]
    if not (validation := validate_on_windows(search, trials, scorers)):
        return None, models
    config = BlendConfig.from_feature_weights((m.model_config for m in members), validation.weights)
    device = search.trial_config.device
    scorer = config.combine_scorers(scorers[: len(members)], search.split.train, device)
    revalidated = zip(models, validation.model_metrics, strict=True)
    return (
        FittedModel(config, scorer, validation.blend_metrics, trials),
        [replace(model, valid=metrics) for model, metrics in revalidated],
    )


def _fit_static_blend(search: Search, members: list[FittedModel]) -> FittedModel | None:
    evaluator = search.trial_config.create_valid_evaluator(search.split)
    configs = [member.model_config for member in members]
    names = [config.model_group for config in configs]
    if not (fit := fit_reranker([member.scorer for member in members], names, evaluator)):
        return None
    config = BlendConfig.from_feature_weights(configs, fit.weights)
    return FittedModel(config, fit.scorer, fit.metrics, [member.trials[0] for member in members])


def _fit_rating_blend(search: Search, models: list[FittedModel]) -> FittedModel | None:
    evaluator = search.trial_config.create_valid_evaluator(search.split)
    fit = fit_average([model.scorer for model in models], evaluator)
    if len(fit.members) < 2:
        return None
    members = [models[index] for index in fit.members]
    config = BlendConfig(
        members=tuple(member.model_config for member in members),
        weights=tuple(fit.weights.tolist()),
    )
    member_scorers = [member.scorer for member in members]
    scorer = config.combine_scorers(member_scorers, search.split.train, evaluator.device)
    trials = [member.trials[0] for member in members]
    return FittedModel(config, scorer, evaluator.evaluate(scorer), trials)
