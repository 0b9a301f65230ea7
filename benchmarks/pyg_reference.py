"""A paper architecture written the usual way, on PyG's built-in layers.

It is the baseline of the step benchmark, and the tests' oracle for values and gradients.
"""

import torch
from torch import nn
from torch.nn import functional
from torch_geometric.nn import GATConv, GCNConv, GINConv, SAGEConv


def _add_hadamard_hooks(conv):
    """Make the PyG layer `conv` multiply each message by its receiver's vector."""

    def save_receiver_vectors(_, inputs):
        edge_index, _, arguments = inputs
        vectors = arguments["x"][1] if isinstance(arguments["x"], tuple) else arguments["x"]
        conv.receiver_vectors = vectors[edge_index[1]]

    def multiply_messages(_module, _inputs, messages):
        return messages * vars(conv).pop("receiver_vectors")

    conv.register_propagate_forward_pre_hook(save_receiver_vectors)
    conv.register_message_forward_hook(multiply_messages)


def _create_torch_linear(linear):
    """Return a `torch.nn.Linear` that shares the parameters of `linear`."""
    torch_linear = nn.Linear(linear.in_features, linear.out_features, linear.bias is not None)
    torch_linear.weight = linear.weight
    torch_linear.bias = linear.bias
    return torch_linear


def _apply_torch_batch_norm(norm, inputs):
    return nn.BatchNorm1d.forward(norm, inputs)


def _create_pyg_layer(config, layer):
    """Return a function of (hidden, edge_index) that shares the parameters of `layer`."""
    width = config.hidden_size
    match config.aggregation:
        case "none":
            linear = _create_torch_linear(layer.linear)
            return lambda hidden, edge_index: linear(hidden)
        case "gcn":
            conv = GCNConv(width, width, bias=False, cached=True)
            conv.lin.weight = layer.linear.weight
        case "gat":
            conv = GATConv(width, width, bias=False)
            conv.lin.weight = layer.linear.weight
            del conv.att_src, conv.att_dst  # replaced by views of `layer.attention` in each call
        case "sage":
            conv = SAGEConv(width, width, bias=False)
            conv.lin_l.weight = layer.linear.weight
            conv.lin_r.weight = layer.own.weight
        case "gin":
            conv = GINConv(nn.Identity())  # its constructor would reinitialize the shared MLP
            conv.nn = nn.Sequential(
                _create_torch_linear(layer.mlp[0]), nn.ReLU(), _create_torch_linear(layer.mlp[2])
            )
    if config.message == "hadamard":
        _add_hadamard_hooks(conv)

    def apply_layer(hidden, edge_index):
        if config.aggregation == "gat":
            conv.att_src, conv.att_dst = layer.attention.view(2, 1, 1, width)
        return conv(hidden, edge_index)

    return apply_layer


class PygReference:
    """Computes the function of `network` from the same parameters, with torch's and PyG's kernels.

    Args:
        config: A `GnnConfig` of the paper's space.
        network: Its `Network`.
        interactions: The unweighted training pairs, which are the graph's edges.
    """

    def __init__(self, config, network, interactions):
        self.config = config
        self.network = network
        self.user_count = interactions.user_count
        item_nodes = torch.tensor(interactions.items) + self.user_count
        edge_index = torch.stack([torch.tensor(interactions.users), item_nodes])
        self.edge_index = torch.cat([edge_index, edge_index.flip(0)], 1).to(network.slope.device)
        self.layers = [
            [_create_pyg_layer(config, layer) for layer in component.layers]
            for component in network.components
        ]

    def _apply_activation(self, inputs):
        return {
            "identity": lambda x: x,
            "sigmoid": torch.sigmoid,
            "tanh": torch.tanh,
            "relu": torch.relu,
            "prelu": lambda x: functional.prelu(x, self.network.slope),
            "leaky_relu": lambda x: functional.leaky_relu(x, 0.1),
        }[self.config.activation](inputs)

    def _postprocess_layer(self, norm, hidden):
        hidden = self._apply_activation(_apply_torch_batch_norm(norm, hidden))
        return functional.normalize(hidden) if self.config.task == "rating" else hidden

    def _compute_component_output(self, component, layers):
        hidden = _apply_torch_batch_norm(component.table_norm, component.table)
        if component.projection is not None:
            hidden = hidden @ component.projection.weight.T
            hidden = self._postprocess_layer(component.projection_norm, hidden)
        states = [hidden]
        for layer, norm in zip(layers, component.norms, strict=True):
            states.append(self._postprocess_layer(norm, layer(states[-1], self.edge_index)))
        return {
            "stack": lambda: states[-1],
            "concat": lambda: torch.cat(states, 1),
            "sum": lambda: sum(states),
            "mean": lambda: sum(states) / len(states),
        }[self.config.layer_combination]()

    def _compute_node_vectors(self):
        components = zip(self.network.components, self.layers, strict=True)
        outputs = [self._compute_component_output(*component) for component in components]
        if self.config.component_combination == "mean":
            return sum(outputs) / len(outputs)
        mixer = self.network.mixer
        concatenated = torch.cat(outputs, 1)
        if self.config.component_combination == "concat":
            return functional.linear(concatenated, mixer.weight, mixer.bias)
        hidden = functional.linear(concatenated, mixer[0].weight, mixer[0].bias).relu()
        weights = functional.linear(hidden, mixer[2].weight, mixer[2].bias).softmax(1)
        return (torch.stack(outputs, 1) * weights[:, :, None]).sum(1)

    def score_pairs(self, users, items):
        """Return the score of each (user, item) pair, with gradients."""
        vectors = self._compute_node_vectors()
        user_vectors = vectors.index_select(0, users)
        item_vectors = vectors.index_select(0, items + self.user_count)
        if self.config.interaction == "dot":
            return (user_vectors * item_vectors).sum(1)
        if self.config.interaction == "concat_mlp":
            inputs = torch.cat([user_vectors, item_vectors], 1)
        else:
            inputs = user_vectors + item_vectors
        head = self.network.head
        if self.config.task == "rating":
            return head.linear(inputs)[:, 0]
        hidden = _apply_torch_batch_norm(head.norm, inputs @ head.first.weight.T)
        return head.last(self._apply_activation(hidden))[:, 0]

    def compute_bpr_loss(self, triples):
        """Return the loss of `triples` (3, batch): users, positive items and negative items."""
        scores = self.score_pairs(triples[0].repeat(2), triples[1:].flatten())
        positive_scores, negative_scores = scores.chunk(2)
        return -functional.logsigmoid(positive_scores - negative_scores).mean()

    def compute_mse_loss(self, users, items, labels):
        """Return the mean squared error of the pairs' scores against `labels`."""
        return functional.mse_loss(self.score_pairs(users, items), labels)
