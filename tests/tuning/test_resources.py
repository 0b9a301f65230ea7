from pathlib import Path

import duckdb
import psutil
import pytest

from recbole_rgcf.runtime import limit_threads
from recbole_rgcf.tuning import resources
from recbole_rgcf.tuning.resources import get_default_thread_count, get_usable_megabytes
from tests.synthetic import generate_interactions

CGROUP_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def test_usable_memory_is_a_share_of_this_containers_limit():
    texts = [path.read_text().strip() for path in map(Path, CGROUP_LIMIT_FILES) if path.exists()]
    limit = min([psutil.virtual_memory().total, *(int(text) for text in texts if text != "max")])
    assert 0 < get_usable_megabytes("cpu") * 1e6 < 0.5 * limit


def test_limits_that_duckdb_detects_are_applied(monkeypatch):
    """DuckDB reads the cgroup's limits. These are its defaults under 1 GB and two cores."""
    connection = duckdb.connect(config={"memory_limit": "800MB", "threads": 2})
    monkeypatch.setattr(duckdb, "connect", lambda: connection.cursor())
    monkeypatch.setattr(resources, "_read_limits", resources._read_limits.__wrapped__)
    assert get_usable_megabytes("cpu") == pytest.approx(450, rel=0.01)
    with limit_threads(4):
        assert get_default_thread_count() == 2


def test_data_lowers_the_memory_of_a_trial_down_to_a_floor():
    training = generate_interactions(0, 30, 20)
    assert 4000 - resources.subtract_data_megabytes(4000, training) == pytest.approx(
        len(training) / 1e4
    )
    assert resources.subtract_data_megabytes(3000.001, training) == 3000
    assert resources.subtract_data_megabytes(500, training) == 500
