import pytest
import torch

from recbole_rgcf.models.scorers import FactorScorer


@pytest.fixture
def partial_scorers():
    """The true scores, and scorers of one half of them, that half again, the other, and noise."""
    users = torch.randn(600, 4)
    items = torch.randn(200, 4)
    columns = slice(2), slice(2), slice(2, 4)
    scorers = [FactorScorer(users[:, part], items[:, part]) for part in columns]
    return users @ items.T, [*scorers, FactorScorer(torch.randn(600, 2), torch.randn(200, 2))]
