import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.ensemble.averaging import AverageScorer
from recbole_rgcf.ensemble.candidates import Candidates, CandidateScorer
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.gain import Relation
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.evidence.contributions import measure_contributions
from recbole_rgcf.models.scorers import FactorScorer
from tests.synthetic import generate_interactions


@dataclass(frozen=True, eq=False)
class SumScorer(CandidateScorer):
    """The sum of named (users, items) tables."""

    tables: dict

    @property
    def weights(self):
        return torch.ones(len(self.tables), 1)

    def list_feature_names(self, member_names):
        return list(self.tables)

    def compute_features(self, query):
        values = torch.stack(list(self.tables.values()), 2)[query.rows]
        candidates = Candidates.from_prior_scores(torch.zeros(values.shape[:2]), query, 100)
        rows = torch.arange(len(query))[:, None]
        return candidates, values[rows, candidates.items].mT, torch.ones(len(query), 1)


@pytest.fixture
def scorer():
    """Two members are copies of each other, and the third one and the trend are independent."""
    shared, own, trend = torch.randn(3, 600, 100)
    names = "als z-score", "ease: uniform", "two_hop: harmonic, log", "trend 0.1", "new x activity"
    return SumScorer(dict(zip(names, (shared / 2, shared / 2, own, trend, 0 * own), strict=True)))


@pytest.fixture
def evaluator(scorer):
    items = torch.multinomial(sum(scorer.tables.values())[1:, 1:].exp(), 1)[:, 0].numpy() + 1
    targets = Interactions(np.arange(1, 600), items, 600, 100)
    training = generate_interactions(1, 600, 100, 0.01)
    return Evaluator(targets, training, Objective.create_default("ranking"))


def test_independent_parts_add_and_a_copy_does_not(scorer, evaluator):
    contributions = measure_contributions(scorer, ["als", "ease", "two_hop"], evaluator, math.inf)
    parts = {part.name: part for part in contributions.parts}
    expected = {"als": 1 / 6, "ease": 1 / 6, "two_hop": 1 / 3, "recent trend": 1 / 3, "new": 0}
    assert {name: part.share for name, part in parts.items()} == pytest.approx(expected, abs=0.02)
    assert {name for name in parts if parts[name].is_member} == {"als", "ease", "two_hop"}
    assert parts["als"].gain.absolute == parts["new"].gain.absolute == 0
    gain = parts["recent trend"].gain
    without_trend = SumScorer({k: v for k, v in scorer.tables.items() if k != "trend 0.1"})
    assert gain.relation is Relation.BETTER and contributions.row_count == 599
    assert gain.value == pytest.approx(evaluator.evaluate(scorer)["recall@20"])
    expected_recall = evaluator.evaluate(without_trend)["recall@20"]
    assert gain.reference_value == pytest.approx(expected_recall, abs=0.02)


def test_timeout_leaves_one_batch(scorer, evaluator):
    assert measure_contributions(scorer, ["als"], evaluator, -1).row_count == 256


def test_rating_blend_without_a_member_is_the_others_rescaled(splits):
    split = splits["rating"]
    evaluator = Evaluator(split.test, split.train, Objective.create_default("rating"))
    sizes = split.train.user_count, split.train.item_count
    members = tuple(FactorScorer(*(torch.rand(size, 9) for size in sizes)) for _ in range(3))
    blend = AverageScorer(members, (0.5, 0.3, 0.2))
    first = measure_contributions(blend, ["a", "b", "c"], evaluator, math.inf).parts[0]
    expected = [
        evaluator.evaluate(s)["rmse"] for s in (blend, AverageScorer(members[1:], (0.6, 0.4)))
    ]
    assert (first.name, first.share) == ("a", 0.5)
    assert [first.gain.value, first.gain.reference_value] == pytest.approx(expected)
    assert measure_contributions(blend, ["seeds of one model"], evaluator, math.inf) is None
