"""RecBole's sampled modes, such as uni100: rank each user's targets among sampled negatives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from recbole_rgcf.data.interactions import Interactions, Split
from recbole_rgcf.evaluation.evaluator import Evaluator, Outcomes
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import Scorer

_CHUNK_DRAW_COUNT = 1 << 20


@dataclass(frozen=True, eq=False)
class NegativeSample:
    """The items that compete with the test targets. They depend on no model.

    As in RecBole, each target adds its draws, with replacement, to its user's candidates. A draw is
    neither one of the user's targets nor an item that the user may not be recommended.

    Attributes:
        split: The data.
        mode: "uni" or "pop" for the distribution, and the number of draws for each target.
        seed: Of the draws.
    """

    split: Split
    mode: str
    seed: int

    @property
    def draw_count(self) -> int:
        return int(self.mode[3:])

    @property
    def is_uniform(self) -> bool:
        return self.mode.startswith("uni")

    @cached_property
    def candidates(self) -> sp.csr_matrix:
        """(users, items), with an entry for each target and each negative item."""
        targets = self.split.test
        whole = self.split.whole
        item_weights = np.ones(whole.item_count) if self.is_uniform else whole.item_degrees * 1.0
        item_weights[0] = 0
        item_weights[self.split.known.item_count :] = 0  # a model may have no score for these
        is_used = (whole.exclusion_matrix + targets.matrix).astype(bool)
        has_negatives = is_used @ (item_weights > 0).astype(int) < np.count_nonzero(item_weights)
        users = targets.users[has_negatives[targets.users]]
        probabilities = item_weights / item_weights.sum(dtype=float)
        rng = np.random.default_rng(self.seed)
        candidates = targets.matrix.astype(bool)
        chunk_size = max(1, _CHUNK_DRAW_COUNT // self.draw_count)
        for start in range(0, len(users), chunk_size):
            rows = users[start : start + chunk_size].repeat(self.draw_count)
            items = np.empty_like(rows)
            pending = np.arange(len(rows))
            while len(pending):
                items[pending] = rng.choice(whole.item_count, len(pending), p=probabilities)
                pending = pending[np.asarray(is_used[rows[pending], items[pending]]).ravel()]
            candidates += sp.csr_matrix((np.ones(len(rows), bool), (rows, items)), is_used.shape)
        return candidates


@dataclass(frozen=True, eq=False)
class _CandidateOnlyScorer(Scorer):
    """`scorer` for each user's `candidates`, and -inf for the other items."""

    scorer: Scorer
    candidates: sp.csr_matrix

    def score_items(self, query: Query) -> Tensor:
        scores = self.scorer.score_items(query)
        is_candidate = self.candidates[query.rows.cpu().numpy(), : scores.shape[1]].toarray()
        return scores.masked_fill_(torch.as_tensor(~is_candidate, device=scores.device), -torch.inf)


class SampledEvaluator(Evaluator):
    """Scores a model on the test pairs. Every model gets the same `sample`."""

    def __init__(
        self,
        sample: NegativeSample,
        training: Interactions,
        objective: Objective,
        device: str = "cpu",
        max_user_count: int | None = None,
    ) -> None:
        """`sample` gives the split and the candidates; see `Evaluator` for the other arguments."""
        split = sample.split
        super().__init__(split.test, training, objective, device, max_user_count, split.known)
        self.sample = sample

    def describe_sampling(self) -> str:
        """Return the clause that a description of the test needs."""
        distribution = "uniformly" if self.sample.is_uniform else "by popularity"
        return (
            f"; {self.sample.mode}: ranked among {self.sample.draw_count:,} negative items for "
            f"each target, sampled {distribution}"
        )

    def collect_outcomes(self, scorer: Scorer) -> Outcomes:
        return super().collect_outcomes(_CandidateOnlyScorer(scorer, self.sample.candidates))
