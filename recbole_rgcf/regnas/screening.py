"""Reorder the networks in a list of configs by a cheap estimate, before any is trained in full."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from recbole_rgcf.data.interactions import Split
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.gnn.network_config import NetworkConfig
from recbole_rgcf.regnas.pairs import PairSample
from recbole_rgcf.regnas.proxy import compute_proxy_losses
from recbole_rgcf.regnas.targets import compute_default_target
from recbole_rgcf.runtime import use_deadline
from recbole_rgcf.tuning.budget import Budget
from recbole_rgcf.tuning.progress import trial_log
from recbole_rgcf.tuning.runner import run_trial
from recbole_rgcf.tuning.trial import Job, TrialConfig

_OVERSAMPLING_FACTOR = 4
_EPOCH_SHARE = 0.2
_BUDGET_SHARE = 0.4  # of the remaining time


def compute_early_score(
    config: NetworkConfig,
    split: Split,
    trial_config: TrialConfig,
    epoch_share: float = _EPOCH_SHARE,
    abort_seconds: float = math.inf,
) -> float:
    """Return the signed validation score after `epoch_share` of the real training's epochs.

    The score is minus infinity if the trial fails, or takes longer than `abort_seconds`.
    """
    job = Job(
        config.shorten_training(math.ceil(epoch_share * config.epochs)),
        split,
        replace(trial_config, evaluates_test=False),
        abort_seconds=abort_seconds,
        keeps_scorer=False,
    )
    trial = run_trial(job)
    return trial_config.objective.get_signed_score(trial.valid) if trial.is_complete else -math.inf


def _score_networks(
    networks: Sequence[NetworkConfig],
    method: str,
    split: Split,
    trial_config: TrialConfig,
    timeout_seconds: float,
) -> Iterator[float]:
    """Yield each network's score, higher being better, until `timeout_seconds` have passed."""
    end_time = time.perf_counter() + timeout_seconds
    if method == "regnas":
        pairs = PairSample.from_interactions(split.train, trial_config.seed, trial_config.device)
        target = compute_default_target(pairs, trial_config, timeout_seconds)
    for network in networks:
        if (remaining_seconds := end_time - time.perf_counter()) <= 0:
            return
        if method == "regnas":
            with use_deadline(remaining_seconds):
                losses = compute_proxy_losses(network, pairs, target, trial_config.seed)
            yield -losses[max(losses)]
        else:
            yield compute_early_score(network, split, trial_config, abort_seconds=remaining_seconds)


def screen_configs(
    configs: Iterable[ModelConfig],
    count: int,
    method: str,
    split: Split,
    trial_config: TrialConfig,
    budget: Budget,
) -> list[ModelConfig]:
    """Return the first `4 * count` of `configs` that fit in memory, with the networks reordered.

    Configs of other families keep their indices. Nothing is reordered if the first `count` include
    no network, or if one network's trial would take more than 40% of the remaining budget.
    Networks that are not scored in that time come last, in their original order.

    Args:
        configs: Best first; the iterable may be infinite.
        count: How many of the result will be trained.
        method: "regnas" scores by the proxy, with `compute_default_target`; "early"
            scores by a fifth of the real training.
        split: The data; its test rows are not read.
        trial_config: How networks train and validate.
        budget: The run's time and memory limits.
    """
    feasible = (config for config in configs if not budget.get_memory_skip_reason(config))
    shortlist = list(islice(feasible, _OVERSAMPLING_FACTOR * count))
    if not any(isinstance(config, NetworkConfig) for config in shortlist[:count]):
        return shortlist
    networks = [config for config in shortlist if isinstance(config, NetworkConfig)]
    timeout_seconds = _BUDGET_SHARE * budget.get_remaining_seconds()
    if budget.estimate_trial_seconds(networks[0]) > timeout_seconds:
        return shortlist

    scores = dict.fromkeys(networks, -math.inf)
    new_scores = _score_networks(networks, method, split, trial_config, timeout_seconds)
    with suppress(TimeoutError):
        for network, score in zip(networks, new_scores, strict=False):
            scores[network] = score
            trial_log.info("%6.1f s  screen %.4f  %s", budget.get_elapsed_seconds(), score, network)
    ranked = iter(sorted(networks, key=lambda network: -scores[network]))
    return [next(ranked) if isinstance(config, NetworkConfig) else config for config in shortlist]
