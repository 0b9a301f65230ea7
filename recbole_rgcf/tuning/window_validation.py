"""Fit the temporal reranker, and validate it and each single model, on several consecutive windows.

One window of a real log often has a few hundred users, which is too few to fit weights to.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from recbole_rgcf.data.windows import iterate_earlier_windows
from recbole_rgcf.ensemble.candidates import FeatureWeights
from recbole_rgcf.ensemble.reranker_fit import CandidateLists, fit_feature_weights
from recbole_rgcf.ensemble.temporal_reranker import TemporalRerankerScorer
from recbole_rgcf.evaluation.evaluator import Evaluator, Outcomes, concatenate_outcomes
from recbole_rgcf.evaluation.objective import Metrics
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.tuning.runner import fit_model
from recbole_rgcf.tuning.search import Search
from recbole_rgcf.tuning.trial import Trial


@dataclass(frozen=True)
class WindowValidation:
    """The metrics are over the users of all windows together.

    Attributes:
        weights: The reranker's.
        blend_metrics: The reranker's, on users that did not fit it.
        model_metrics: Those of each member, and then of each baseline.
    """

    weights: FeatureWeights
    blend_metrics: Metrics
    model_metrics: list[Metrics]


def validate_on_windows(
    search: Search, members: Sequence[Trial], scorers: Sequence[Scorer]
) -> WindowValidation | None:
    """Use the validation window, and as many earlier ones as the budget planned and allows.

    Args:
        search: Gives the split, the baselines and the budget.
        members: The trials to blend, best first.
        scorers: The models of `members` and then of the baselines, fitted to the training rows.

    Returns:
        None if the candidates hold too few targets to fit any weights.
    """
    config = search.trial_config
    budget = search.budget
    model_configs = [trial.get_refit_config() for trial in (*members, *search.baselines)]
    member_count = len(members)
    evaluator = config.create_valid_evaluator(search.split)
    earlier_windows = iterate_earlier_windows(search.split)
    weights: FeatureWeights | None = None
    windows: list[CandidateLists] = []
    model_outcomes: list[list[Outcomes]] = []
    while True:
        start_seconds = budget.get_elapsed_seconds()
        reranker = TemporalRerankerScorer.from_members(
            model_configs[:member_count],
            scorers[:member_count],
            weights,
            evaluator.training,
            config.device,
        )
        weights = dict.fromkeys(reranker.feature_names, ())  # every window needs the same features
        windows.append(CandidateLists.from_reranker(reranker, evaluator))
        model_outcomes.append([evaluator.collect_outcomes(scorer) for scorer in scorers])
        seconds = budget.get_elapsed_seconds() - start_seconds
        seconds += sum(trial.training_seconds for trial in members)
        if len(windows) == budget.window_count or seconds > budget.compute_window_seconds(members):
            break
        if not (window := next(earlier_windows, None)):
            break
        training, targets = window
        evaluator = Evaluator(
            targets, training, config.objective, config.device, config.valid_user_count
        )
        scorers = [fit_model(model_config, training, config) for model_config in model_configs]

    search.report_stage(f"fitting the reranker to {len(windows)} validation window(s)")
    if not (fit := fit_feature_weights(reranker.feature_names, windows)):
        return None
    weights, blend_outcomes = fit
    blend_metrics, *model_metrics = (
        windows[0].evaluator.compute_metrics(concatenate_outcomes(list(outcomes)))
        for outcomes in (blend_outcomes, *zip(*model_outcomes, strict=True))
    )
    return WindowValidation(weights, blend_metrics, model_metrics)
