import pytest

import recbole_rgcf
from tests.serving.models import STATIC_BLEND, TEMPORAL_BLEND


@pytest.fixture(scope="session")
def blend_model(frame):
    return recbole_rgcf.retrieve(frame, **STATIC_BLEND).model


@pytest.fixture(scope="session")
def temporal_model(timed_frame):
    return recbole_rgcf.retrieve(timed_frame, **TEMPORAL_BLEND).model
