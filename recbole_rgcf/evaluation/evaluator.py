"""Batched evaluation. We find the top-k lists, and RecBole's metric classes score them."""

import copy
import time
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
lazy from recbole.evaluator import Evaluator as RecBoleEvaluator
lazy from recbole.evaluator.collector import DataStruct

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.evaluation.objective import Metrics, Objective
from recbole_rgcf.models.query import History, Query, UserProfiles
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.ops.sparse import SparseMatrix

type Outcomes = dict[str, Tensor]
"""What RecBole's collector would hold: a row for each user, or for each rating."""

_USERS_BETWEEN_CLOCK_READS = 2048


class Evaluator:
    """Scores a model on held-out pairs, by full ranking or by predicted ratings.

    Attributes:
        users: The users who are ranked for, in the order of the outcomes' rows.
    """

    def __init__(
        self,
        targets: Interactions,
        training: Interactions,
        objective: Objective,
        device: str = "cpu",
        max_user_count: int | None = None,
        known: Interactions | None = None,
    ) -> None:
        """
        Args:
            targets: The held-out pairs. Its id counts may exceed those of `training`.
            training: The pairs that the model was fitted to, which are the users' histories.
            objective: The metrics.
            device: Where the scorers are.
            max_user_count: Rank for a fixed sample of at most this many users.
            known: The pairs that are excluded from the lists; by default, `training`.
        """
        self.targets = targets
        self.training = training
        self.known = training if known is None else known
        self.objective = objective
        self.device = device
        users = np.flatnonzero(targets.user_degrees)
        if max_user_count and len(users) > max_user_count:
            users = np.sort(np.random.default_rng(0).choice(users, max_user_count, replace=False))
        self.users = torch.as_tensor(users, device=device)

    @cached_property
    def profiles(self) -> UserProfiles:
        history = History.from_interactions(self.training, self.device)
        excluded = self.known.exclusion_matrix
        if excluded.shape[1] > self.training.item_count:  # the model cannot offer later items
            excluded = excluded[:, : self.training.item_count]
        exclusions = SparseMatrix.from_scipy(excluded, self.device)
        return UserProfiles.from_parts(history, exclusions, self.targets.user_count)

    @property
    def query(self) -> Query:
        """The query for all of `users`."""
        return self.profiles.create_query(self.users)

    def select_users(self, indices: Tensor | slice) -> Self:
        """Return the evaluator of `users[indices]`."""
        subset = copy.copy(self)
        vars(subset)["profiles"] = self.profiles
        subset.users = self.users[indices]
        return subset

    def find_hits(self, users: Tensor, items: Tensor) -> Tensor:
        """Return which of each user's `items` (users, k) are targets, on the CPU."""
        repeated_users = users.cpu().numpy().repeat(items.shape[1])
        is_hit = self.targets.contains_pairs(repeated_users, items.cpu().numpy().ravel())
        return torch.from_numpy(is_hit).view(items.shape)

    def count_targets(self, users: Tensor) -> Tensor:
        """Return the number of targets of each user, as float32 on the CPU."""
        return torch.from_numpy(self.targets.user_degrees)[users.cpu()]

    @torch.no_grad()
    def collect_outcomes(self, scorer: Scorer) -> Outcomes:
        """Run `scorer` on the targets.

        Raises:
            FloatingPointError: Some scores are not finite.
        """
        if self.targets.task == "rating":
            return self._collect_predictions(scorer)
        k = max(self.objective.topk)
        scores, items = scorer.find_top_items(self.query, min(k, self.training.item_count))
        if not (scores < torch.inf).all():
            raise FloatingPointError("some scores are not finite")
        return self.convert_lists(items)

    def convert_lists(self, items: Tensor) -> Outcomes:
        """Return the outcomes of the lists `items` (users, at most k), best first."""
        items = functional.pad(items.cpu(), (0, max(self.objective.topk) - items.shape[1]))
        hits = self.find_hits(self.users, items).int()
        target_counts = self.count_targets(self.users).int()[:, None]
        return {"rec.items": items, "rec.topk": torch.cat([hits, target_counts], 1)}

    def predict_ratings(self, scorer: Scorer, pairs: Interactions) -> Tensor:
        """Return the ratings that `scorer` predicts for held-out `pairs`, as float64 on the CPU."""
        users = torch.as_tensor(pairs.users, device=self.device)
        items = torch.as_tensor(pairs.items, device=self.device)
        known_items = items.where(items < self.training.item_count, 0)
        return scorer.score_pairs(self.profiles.create_query(users), known_items).cpu().double()

    def _collect_predictions(self, scorer: Scorer) -> Outcomes:
        predictions = self.predict_ratings(scorer, self.targets)
        if not predictions.isfinite().all():
            raise FloatingPointError("some predictions are not finite")
        return {
            "rec.score": predictions[:, None],
            "data.label": torch.from_numpy(self.targets.labels).double()[:, None],
        }

    def collect_outcomes_within(
        self, scorer: Scorer, timeout_seconds: float
    ) -> tuple[Self, Outcomes]:
        """As `collect_outcomes`, for as many users, in random order, as `timeout_seconds` allow.

        Returns:
            The evaluator of those users, and their outcomes.
        """
        if self.targets.task == "rating" or timeout_seconds == np.inf:
            return self, self.collect_outcomes(scorer)
        end_time = time.perf_counter() + timeout_seconds
        order = torch.as_tensor(np.random.default_rng(0).permutation(len(self.users)))
        chunks = []
        for indices in order.split(_USERS_BETWEEN_CLOCK_READS):
            chunks.append(self.select_users(indices).collect_outcomes(scorer))
            if time.perf_counter() > end_time:
                break
        outcomes = concatenate_outcomes(chunks)
        indices, rows = order[: len(outcomes["rec.items"])].sort()
        return self.select_users(indices), {name: value[rows] for name, value in outcomes.items()}

    @cached_property
    def _item_statistics(self) -> dict[str, object]:
        degrees = self.training.item_degrees
        items = np.flatnonzero(degrees)
        counts = dict(zip(items.tolist(), degrees[items].astype(int).tolist(), strict=True))
        return {"data.num_items": self.training.item_count, "data.count_items": counts}

    def compute_metrics(self, outcomes: Outcomes) -> Metrics:
        """Return unrounded metrics, so that rounding never decides between two models."""
        data = DataStruct()
        for name, value in (outcomes | self._item_statistics).items():
            data.set(name, value)
        evaluator = RecBoleEvaluator(
            {
                "metrics": self.objective.metrics,
                "topk": self.objective.topk,
                "tail_ratio": self.objective.tail_ratio,
                "metric_decimal_place": 12,
            }
        )
        return {name: float(value) for name, value in evaluator.evaluate(data).items()}

    def evaluate(self, scorer: Scorer) -> Metrics:
        """Return the metrics of `scorer`."""
        return self.compute_metrics(self.collect_outcomes(scorer))


def concatenate_outcomes(parts: list[Outcomes]) -> Outcomes:
    """Join the outcomes of disjoint sets of users."""
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
