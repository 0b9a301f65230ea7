"""Train a chosen model again on more rows. A family that can continues from its validated fit."""

from dataclasses import dataclass, replace

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.ensemble.averaging import AverageScorer
from recbole_rgcf.ensemble.blend import BlendConfig
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.models.warm_start import CheckpointScorer
from recbole_rgcf.runtime import use_deadline
from recbole_rgcf.tuning.budget import Budget
from recbole_rgcf.tuning.progress import trial_log
from recbole_rgcf.tuning.runner import fit_model
from recbole_rgcf.tuning.selection import FittedModel
from recbole_rgcf.tuning.trial import Trial, TrialConfig

_MAX_SEED_COUNT = 4
_MIN_TIMEOUT_SHARE = 0.75  # of the estimated time, even if the budget has less
_GRACE_SECONDS = 2.0
_GRACE_SHARE = 0.03  # of the budget; a model that is stopped early can be much worse


@dataclass
class _Member:
    trial: Trial
    weight: float
    scorers: list[Scorer]
    fit_seconds: float

    def estimate_seed_seconds(self) -> float:
        """The least time for one more useful fit; `fit_seconds` may be that of a stopped one."""
        seconds = max(self.fit_seconds, self.trial.training_seconds)
        return seconds * (_MIN_TIMEOUT_SHARE if self.trial.model_config.is_anytime else 1)

    def compute_seed_priority(self) -> float:
        """The variance that one more seed removes from the final mean, per second."""
        seed_count = len(self.scorers)
        return self.weight**2 / (seed_count * (seed_count + 1) * self.fit_seconds)

    def build_final_scorer(self) -> Scorer:
        """Return the mean of the fits, without their checkpoints."""
        scorers = [s.scorer if isinstance(s, CheckpointScorer) else s for s in self.scorers]
        count = len(scorers)
        return AverageScorer(tuple(scorers), (1 / count,) * count) if count > 1 else scorers[0]


def refit_members(
    model: FittedModel,
    interactions: Interactions,
    trial_config: TrialConfig,
    budget: Budget,
    is_final: bool,
) -> list[Scorer]:
    """Fit each member of `model` to `interactions`, in its share of the remaining time.

    Args:
        model: The chosen model.
        interactions: The rows to fit to.
        trial_config: For the seed and the device.
        budget: The run's budget.
        is_final: Whether no refit follows, so that spare time may go to averaging other seeds.

    Raises:
        TimeoutError: A closed form did not finish before the budget's hard limit.
    """
    config = model.model_config
    is_average = isinstance(config, BlendConfig) and interactions.task == "rating"
    initial_scorers = [model.scorer]
    if isinstance(config, BlendConfig) and len(model.trials) > 1:
        initial_scorers = list(config.list_member_scorers(model.scorer))
    # Anytime members are fitted last, so that they share the time that the others leave.
    order = sorted(range(len(model.trials)), key=lambda n: model.trials[n].model_config.is_anytime)
    members = {}
    for position, index in enumerate(order):
        trial = model.trials[index]
        pending_trials = [model.trials[n] for n in order[position:]]
        pending_seconds = budget.estimate_one_refit_seconds(pending_trials) + 1e-9
        available_seconds = budget.get_refit_seconds() / (1 if is_final else 2)
        time_share = max(available_seconds / pending_seconds, _MIN_TIMEOUT_SHARE)
        timeout_seconds = time_share * budget.estimate_one_refit_seconds([trial])
        if not trial.model_config.is_anytime:
            timeout_seconds += _GRACE_SECONDS + _GRACE_SHARE * budget.total_seconds
        start_seconds = budget.get_elapsed_seconds()
        with use_deadline(max(budget.compute_abort_seconds(), 2 * timeout_seconds)):
            scorer = fit_model(
                trial.get_refit_config(),
                interactions,
                trial_config,
                timeout_seconds,
                initial_scorers[index],
            )
        weight = config.weights[index] if is_average else 1.0  # type: ignore[attr-defined]
        fit_seconds = budget.get_elapsed_seconds() - start_seconds
        members[index] = _Member(trial, weight, [scorer], fit_seconds)
    if not is_final:
        return [members[index].scorers[0] for index in sorted(members)]
    if budget.is_limited:
        _add_seeds(list(members.values()), interactions, trial_config, budget)
    return [members[index].build_final_scorer() for index in sorted(members)]


def _add_seeds(
    members: list[_Member], interactions: Interactions, trial_config: TrialConfig, budget: Budget
) -> None:
    """Spare time goes to fresh fits from other seeds, which reach other modes than a longer one."""
    while affordable := [
        member
        for member in members
        if member.trial.model_config.averages_seeds
        and len(member.scorers) < _MAX_SEED_COUNT
        and member.estimate_seed_seconds() < budget.get_refit_seconds()
    ]:
        member = max(affordable, key=_Member.compute_seed_priority)
        config = member.trial.get_refit_config()
        trial_log.info(
            "%6.1f s  another seed of %s", budget.get_elapsed_seconds(), config.model_group
        )
        seeded = replace(trial_config, seed=trial_config.seed + len(member.scorers))
        member.scorers.append(fit_model(config, interactions, seeded, budget.get_refit_seconds()))


def refit_model(
    model: FittedModel, interactions: Interactions, trial_config: TrialConfig, budget: Budget
) -> Scorer:
    """Return `model` fitted to `interactions`, as the run's last fit; see `refit_members`."""
    scorers = refit_members(model, interactions, trial_config, budget, is_final=True)
    return combine_members(model, scorers, interactions, trial_config.device)


def combine_members(
    model: FittedModel, scorers: list[Scorer], interactions: Interactions, device: str
) -> Scorer:
    """Return the scorer of `model` from those of its members, fitted to `interactions`."""
    # A blend that the user set is one trial, whose scorer is already combined.
    if isinstance(model.model_config, BlendConfig) and len(scorers) > 1:
        return model.model_config.combine_scorers(scorers, interactions, device)
    return scorers[0]
