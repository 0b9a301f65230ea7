import json

import pytest

from recbole_rgcf.data.interactions import DataShape
from recbole_rgcf.metalearning.database_file import COLUMNS
from recbole_rgcf.metalearning.recorded_costs import compute_cost_corrections, load_cost_corrections
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.spectral import SpectralConfig


def create_row(config, seconds_per_operation, memory_factor):
    cost = config.estimate_cost(DataShape(10**7, 10**5, 10**4))
    operations = config.planned_epoch_count * cost.epoch_operations + 8000 * cost.query_operations
    cells = dict.fromkeys(COLUMNS, "") | {"fidelity": "full", "family": config.family}
    cells |= {"rows": 10**7, "user_degree": 100, "item_degree": 1000, "best_epoch": 1}
    cells["candidate"] = json.dumps(config.to_settings())
    cells["seconds"] = operations * seconds_per_operation
    cells["megabytes"] = 400 + memory_factor * cost.megabytes
    return {name: str(value) for name, value in cells.items()}


def test_corrections_recover_relative_time_and_added_memory():
    rows = [
        create_row(AlsConfig(), 1e-11, 0),
        create_row(SpectralConfig(), 2e-11, 0.5),
        create_row(EaseConfig(), 6e-11, 2),
    ]
    corrections = compute_cost_corrections(rows, "ranking")
    assert corrections["als"] == pytest.approx((0.5, 1))
    assert corrections["spectral"] == pytest.approx((1, 1))
    assert corrections["ease"] == pytest.approx((3, 2))
    assert compute_cost_corrections([], "ranking") == {}


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_cost_estimates_are_near_shipped_measurements(task):
    corrections = load_cost_corrections(task)
    assert {"gnn", "light"} <= corrections.keys()
    assert all(0.25 < corrections[group].time < 4 for group in ("gnn", "light"))
