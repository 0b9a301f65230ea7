import torch
from torch.testing import assert_close

from recbole_rgcf.metalearning import network


def test_config_encoder_is_product_network():
    weights = network.initialize_weights(7, 3, 9)
    codes = torch.tensor([[1, 4, 6]])
    a, b, c = weights["options"][codes[0]]
    inputs = torch.cat([a, b, c, torch.stack([a @ b, a @ c, b @ c])])
    expected = (weights["candidate2"] @ (weights["candidate1"] @ inputs).relu()).relu()
    assert_close(network.embed_codes(weights, codes)[0], expected)
