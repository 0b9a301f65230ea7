import logging

import pytest


@pytest.fixture(autouse=True)
def restored_log_level():
    """RecBole's `objective_function` sets the root logger's level."""
    level = logging.getLogger().level
    yield
    logging.getLogger().setLevel(level)
