import numpy as np
import pytest
import torch

from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.content import ContentConfig
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.gibbs import GibbsConfig
from recbole_rgcf.models.gnn.config import GnnConfig
from recbole_rgcf.models.training import create_trainer, train_without_validation
from recbole_rgcf.models.variational import VariationalConfig
from recbole_rgcf.tuning.runner import run_trial
from tests.feature_data import ITEM_TABLE
from tests.models.scoring import create_full_query
from tests.synthetic import load_split
from tests.tuning.jobs import create_job


def score_all_items(config, pairs):
    return train_without_validation(config, pairs).score_items(create_full_query(pairs)).numpy()


def test_content_scores_equal_the_dense_formula(splits):
    pairs = splits["features"].train
    features = pairs.item_features.matrix[: pairs.item_count].toarray()
    degrees = pairs.item_degrees.clip(1)
    expected = (pairs.matrix.toarray() * degrees**-0.5) @ features @ features.T * degrees**0.25
    actual = score_all_items(ContentConfig(source_damping=0.5, popularity_exponent=0.25), pairs)
    is_new_pair = (pairs.matrix.toarray() == 0) & (pairs.user_degrees > 0)[:, None]
    np.testing.assert_allclose(actual[is_new_pair], expected[is_new_pair], atol=1e-4)


def test_ease_with_features_equals_ease_of_the_stacked_matrix(splits):
    pairs = splits["features"].train
    features = pairs.item_features.matrix[: pairs.item_count].toarray()
    features[pairs.item_degrees == 0] = 0
    features = features[:, (features > 0).sum(0) > 1]
    stacked = np.vstack([pairs.matrix.toarray(), 3 * features.T]).astype(float)
    inverse = np.linalg.inv(stacked.T @ stacked + 20 * np.eye(pairs.item_count))
    expected = pairs.matrix @ (np.eye(pairs.item_count) - inverse / inverse.diagonal())
    config = EaseConfig(penalty=20.0, penalty_growth=0.0, user_damping=0.0, feature_weight=3.0)
    np.testing.assert_allclose(score_all_items(config, pairs)[1:], expected[1:], atol=1e-4)


def test_network_learns_its_token_table(splits):
    trainer = create_trainer(GnnConfig(feature_weight=1.0), splits["features"].train)
    trainer.train_epoch()
    table = trainer.network.components[0].token_table
    assert len(table) == sum(
        each.matrix.shape[1]
        for each in (trainer.interactions.user_features, trainer.interactions.item_features)
    )
    assert torch.count_nonzero(table) > table.numel() / 2


@pytest.mark.parametrize(
    "config", [ContentConfig(), EaseConfig(feature_weight=1.0), GnnConfig(feature_weight=1.0)]
)
def test_config_that_needs_a_table_is_refused_without_one(splits, config):
    with pytest.raises(SettingsError, match="item_features"):
        create_trainer(config, splits["ranking"].train)


def test_default_feature_weight_is_not_in_trial_keys():
    assert "feature_weight" not in EaseConfig().to_settings() | GnnConfig().to_settings()


@pytest.mark.parametrize(
    "config", [GibbsConfig(factors=4, epochs=60), VariationalConfig(epochs=150)]
)
def test_rating_priors_predict_cold_items_only_from_informative_features(frame, config):
    means = frame.groupby("item_id").rating.mean().round()
    informative = ITEM_TABLE.assign(grade=ITEM_TABLE.item_id.map(means).fillna(3).map("g{}".format))
    shuffled = informative.assign(item_id=np.roll(informative.item_id, 7))
    errors = []
    for table in (informative, shuffled):
        split = load_split(frame, task="rating", split="cold", item_features=table)
        errors.append(run_trial(create_job(split, config)).valid["rmse"])
    assert errors[0] < 0.85 * errors[1]
