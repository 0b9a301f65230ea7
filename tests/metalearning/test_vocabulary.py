from recbole_rgcf.metalearning.pool import list_extended_configs
from recbole_rgcf.metalearning.vocabulary import Vocabulary
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.gibbs import GibbsConfig
from recbole_rgcf.models.gnn.paper_space import decode_architecture, list_paper_architectures


def test_unknown_values_take_nearest_or_default_option():
    vocabulary = Vocabulary(
        [
            ("gibbs", "removed", 1),
            ("gibbs", "factors", 4),
            ("gibbs", "factors", 32),
            ("gibbs", "noise", "other"),
            ("gibbs", "noise", "shared"),
        ]
    )
    configs = [GibbsConfig(factors=4), GibbsConfig(factors=20, noise="personal"), AlsConfig()]
    assert vocabulary.encode_configs(configs).tolist() == [[0, 2, 5], [0, 3, 5], [0, 0, 0]]
    assert list(map(vocabulary.count_unknown_values, configs)) == [0, 2, 0]


def test_architecture_codes_equal_config_codes():
    vocabulary = Vocabulary.from_configs(list_extended_configs("rating"))
    architectures = list_paper_architectures()[::997]
    configs = [decode_architecture(row, "rating") for row in architectures]
    codes = vocabulary.encode_architectures(architectures, "rating")
    assert codes.tolist() == vocabulary.encode_configs(configs).tolist()
