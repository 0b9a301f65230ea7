import json

import pytest

from recbole_rgcf.ensemble.blend import BlendConfig
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.gnn.config import GnnConfig
from recbole_rgcf.models.registry import parse_model_config


def test_config_round_trips_through_json():
    blend = BlendConfig(members=(EaseConfig(), GnnConfig(stop_after=3)), weights=(-0.25, 0.75))
    assert parse_model_config(json.loads(json.dumps(blend.to_settings()))) == blend


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "needs members"),
        ({"members": ["als"]}, r"list of mappings, as in \[\{family: als\}\]"),
        ({"members": [{"family": "als"}], "weights": 1}, "weights must be a list"),
        ({"members": [{"family": "als"}], "weights": [1]}, "6 weights; weights has 1"),
        ({"members": [{"family": "mean"}], "weights": [1]}, "does not support task=ranking"),
        ({"members": [{"family": "als"}], "weights": {"ease z-score": [1, 0]}}, "A feature in"),
        ({"members": [{"family": "als"}] * 2, "weights": {"popularity": [1, 0]}}, "distinct"),
        ({"members": [], "weights": {"popularity": [1, 0], "event count": [1, 0, 0]}}, "each of"),
    ],
)
def test_invalid_config_raises(values, message):
    with pytest.raises(SettingsError, match=message):
        parse_model_config({"family": "blend", **values}).validate_task("ranking")
