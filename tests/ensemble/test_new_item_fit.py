from types import SimpleNamespace

import pytest
import torch

from recbole_rgcf.ensemble import new_item_fit
from recbole_rgcf.ops.topk import TopItems


@pytest.mark.parametrize("item_count", [1, 4, 100])
def test_margin_shrinks_with_the_number_of_items_that_share_the_hits(item_count):
    users = torch.arange(400)
    evaluator = SimpleNamespace(
        users=users,
        find_hits=lambda users, items: items > 0,
        count_targets=torch.ones_like,
    )
    items = torch.column_stack([1 + users % item_count, torch.zeros_like(users)])
    margin = new_item_fit._compute_log_rate_margin(evaluator, TopItems(torch.ones(400, 2), items))
    assert margin == pytest.approx(1.96 / item_count**0.5)
