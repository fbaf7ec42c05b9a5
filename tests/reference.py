"""A small learning problem, and reference implementations in plain PyTorch.

They share only the partitioned data and the seeded generators with wattflower.
"""

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import wattflower
from wattflower import seeds
from wattflower.data.federation import federate

ROUND_COUNT, NODE_COUNT, EPOCH_COUNT, BATCH_SIZE, LEARNING_RATE = 6, 6, 2, 32, 0.05
LINKS = [(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (2, 3), (3, 4), (4, 5), (1, 5), (2, 5)]
NEIGHBOURS = [[a + b - node for a, b in LINKS if node in (a, b)] for node in range(NODE_COUNT)]
NETWORK_SOURCE = """
import torch
def build_network(input_shape, classes):
    layers = nn.Sequential(nn.Flatten(), nn.Linear(64, 12), nn.Tanh(), nn.Linear(12, 10))
    nn.utils.vector_to_parameters(torch.arange(910.0).sin() / 8, layers.parameters())
    return layers
"""
INITIAL_WEIGHTS = torch.arange(910.0).sin() / 8
SETTINGS = {
    "rounds": ROUND_COUNT,
    "data.clients": NODE_COUNT,
    "data.partition": "dirichlet",
    "train.epochs": EPOCH_COUNT,
    "train.batch-size": BATCH_SIZE,
    "train.learning-rate": LEARNING_RATE,
}
DATA = federate(wattflower.load("demo", SETTINGS).data, 0, BATCH_SIZE)
SHARD_SIZES = [len(shard) for shard in DATA.shards]


def convert_to_tensors(*shards):
    x = (np.concatenate([shard.x for shard in shards]) - DATA.scaling.offset) / DATA.scaling.scale
    return torch.tensor(x), torch.tensor(np.concatenate([shard.y for shard in shards]))


def build_network(weights):
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 12), nn.Tanh(), nn.Linear(12, 10))
    vector_to_parameters(weights.clone(), network.parameters())
    return network


def train_sgd(weights, clients, round_index, node, shuffle=True, mu=0):
    """Train on the shards of `clients`, in the data order of `node`. The cloud is node -1."""
    network, (x, y) = build_network(weights), convert_to_tensors(*(DATA.shards[c] for c in clients))
    optimizer = torch.optim.SGD(network.parameters(), LEARNING_RATE)
    rng = seeds.create_generator(0, "data order", round_index, node)
    for _ in range(EPOCH_COUNT):
        order = rng.permutation(len(y)) if shuffle else np.arange(len(y))
        for batch in torch.tensor(order).split(BATCH_SIZE):
            optimizer.zero_grad()
            penalty = mu / 2 * (parameters_to_vector(network.parameters()) - weights).square().sum()
            (nn.functional.cross_entropy(network(x[batch]), y[batch]) + penalty).backward()
            optimizer.step()
    return parameters_to_vector(network.parameters()).detach()


def compute_accuracy(weights, samples):
    x, y = convert_to_tensors(samples)
    return (build_network(weights)(x).argmax(1) == y).double().mean().item()


def create_settings(write_plugin, tmp_path):
    (tmp_path / "edges.txt").write_text("".join(f"{a} {b}\n" for a, b in LINKS))
    return SETTINGS | {
        "model.name": write_plugin("build_network", NETWORK_SOURCE),
        "topology.path": tmp_path / "edges.txt",
    }


def load_weights(result):
    network = build_network(INITIAL_WEIGHTS)
    network.load_state_dict(load_file(result.folder / "model.safetensors"))
    return parameters_to_vector(network.parameters()).detach()


def select_cohort(round_index):
    rng = seeds.create_generator(0, "selection", round_index)
    return sorted(rng.choice(NODE_COUNT, 3, replace=False))


def compute_mixing_weights(node):
    """Return the Metropolis-Hastings weights of `node`, by neighbour."""
    neighbours = NEIGHBOURS[node]
    weights = {j: 1 / (1 + max(len(neighbours), len(NEIGHBOURS[j]))) for j in neighbours}
    return weights | {node: 1 - sum(weights.values())}


def mix_models(models, node):
    return sum(weight * models[j] for j, weight in compute_mixing_weights(node).items())
