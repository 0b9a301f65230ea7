"""Read the test rows, once every choice is made, and compare the winner with the baselines."""

from dataclasses import dataclass

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.evaluation.evaluator import Evaluator, Outcomes
from recbole_rgcf.evaluation.gain import Gain
from recbole_rgcf.evaluation.intervals import compute_group_metrics, compute_interval
from recbole_rgcf.evaluation.sampled import SampledEvaluator
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.tuning.refit import combine_members, refit_members
from recbole_rgcf.tuning.result import ModelScores
from recbole_rgcf.tuning.runner import fit_model
from recbole_rgcf.tuning.search import Search
from recbole_rgcf.tuning.selection import FittedModel, Selection

_WINNER_TIME_SHARE = 0.7  # of the time for testing; the other models are tested on the same users
_MIN_TEST_SECONDS = 1.0
_BUDGET_ADVICE_FACTOR = 4


@dataclass(frozen=True, eq=False)
class BaselineTest:
    """The best baseline on the test rows: its family, its outcomes and the winner's gain."""

    name: str
    outcomes: Outcomes
    gain: Gain


@dataclass(frozen=True, eq=False)
class FinalTest:
    """
    Attributes:
        scores: Of each model of the selection.
        verdict: Whether the winner beats the best baseline, or why a baseline won.
        scorer: The winner as it was tested.
        training: What `scorer` was fitted to.
        evaluator: Of the users who were tested.
        outcomes: The winner's, for those users.
        sample_note: Says how many users were tested, if not all, and how items were sampled.
        baseline: None if the winner is a baseline.
    """

    scores: dict[FittedModel, ModelScores]
    verdict: str
    scorer: Scorer
    training: Interactions
    evaluator: Evaluator
    outcomes: Outcomes
    sample_note: str
    baseline: BaselineTest | None


def run_final_test(search: Search, selection: Selection, refits_afterwards: bool) -> FinalTest:
    """Test the models of `selection`. If the split calls for it, each is first fitted to `known`.

    Args:
        search: The finished search.
        selection: Its models.
        refits_afterwards: Whether time must remain for the refit on all rows.
    """
    split = search.split
    winner = selection.winner
    models = [*filter(None, (selection.single, selection.blend)), *selection.baselines]
    scorers = {model: model.scorer for model in models}
    is_refitted = False
    if split.refits_before_test and not search.is_interrupted:
        with search.catch_interrupt(), search.catch_timeout("refitting before the test"):
            scorers = refit_for_test(search, selection, is_final=not refits_afterwards)
            is_refitted = True

    search.report_stage("testing")
    budget = search.budget
    reserved_seconds = refits_afterwards * budget.estimate_one_refit_seconds(winner.trials)
    timeout_seconds = _WINNER_TIME_SHARE * budget.compute_test_seconds(reserved_seconds)
    all_users = search.trial_config.create_test_evaluator(split, is_refitted)
    evaluator, winner_outcomes = all_users.collect_outcomes_within(
        scorers[winner], max(timeout_seconds, _MIN_TEST_SECONDS)
    )
    scores = {}
    groups = {}
    outcomes_by_model = {}
    for model, scorer in scorers.items():
        outcomes = winner_outcomes if model is winner else evaluator.collect_outcomes(scorer)
        outcomes_by_model[model] = outcomes
        metrics = evaluator.compute_metrics(outcomes)
        groups[model] = compute_group_metrics(evaluator, outcomes)
        intervals = {key: compute_interval(metrics[key], v) for key, v in groups[model].items()}
        scores[model] = ModelScores(model.model_config, model.valid, metrics, intervals)

    objective = evaluator.objective
    baseline = None
    if winner in selection.baselines:
        verdict = _explain_baseline(search, selection)
    else:
        best = max(selection.baselines, key=lambda m: objective.get_signed_score(scores[m].test))
        value, baseline_value = (scores[model].test[objective.key] for model in (winner, best))
        difference = value - baseline_value
        bounds = None
        if objective.key in groups[winner]:
            differences = groups[winner][objective.key] - groups[best][objective.key]
            bounds = compute_interval(objective.sign * difference, objective.sign * differences)
        gain = Gain(objective.key, value, baseline_value, bounds)
        baseline = BaselineTest(best.model_config.family, outcomes_by_model[best], gain)
        verdict = _format_verdict(gain, baseline.name)
    is_sample = len(evaluator.users) < len(all_users.users)
    note = f"; the budget allowed a random {len(evaluator.users):,} of those users" * is_sample
    if isinstance(evaluator, SampledEvaluator):
        note += evaluator.describe_sampling()
    training = split.known if is_refitted else split.train
    return FinalTest(
        scores, verdict, scorers[winner], training, evaluator, winner_outcomes, note, baseline
    )


def refit_for_test(
    search: Search, selection: Selection, is_final: bool
) -> dict[FittedModel, Scorer]:
    """Fit each model of `selection` to the rows before the test; see `refit_members`."""
    known = search.split.known
    config = search.trial_config
    scorers = {}
    if best := selection.blend or selection.single:
        assert selection.single
        members = refit_members(best, known, config, search.budget, is_final)
        trial_keys = [trial.key for trial in best.trials]  # a blend holds the best single model
        scorers[selection.single] = members[trial_keys.index(selection.single.trials[0].key)]
        scorers[best] = combine_members(best, members, known, config.device)
    return scorers | {m: fit_model(m.model_config, known, config) for m in selection.baselines}


def _format_verdict(gain: Gain, baseline_name: str) -> str:
    return (
        f"On the test rows the model {gain.relation} the best baseline, {baseline_name}: "
        f"{gain.metric} {gain.value:.4f} against {gain.reference_value:.4f}."
    )


def _explain_baseline(search: Search, selection: Selection) -> str:
    key = search.trial_config.objective.key
    winner = selection.winner
    cause = "the budget allowed no trial"
    if best := selection.blend or selection.single:
        figures = f"{key} {best.valid[key]:.4f} against {winner.valid[key]:.4f}"
        cause = f"no trained model beat it on validation ({figures})"
    seconds = _BUDGET_ADVICE_FACTOR * max(search.budget.get_elapsed_seconds(), 10)
    return (
        f"The baseline {winner.model_config.family} is saved, because {cause}. "
        f"Try --time_budget={seconds:.0f}."
    )
