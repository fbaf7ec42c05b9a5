"""Sample data, layers and the reference training loop that the training tests share."""

from contextlib import closing
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from wattflower.data.samples import Samples, Scaling
from wattflower.models.builder import Model
from wattflower.models.profiler import profile_network
from wattflower.training import compute_device
from wattflower.training.jobs import TrainingJob, WorkerConfig
from wattflower.training.trainers.base import TrainingContext
from wattflower.training.worker import Worker

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

SHAPE = (3, 16, 16)
SCALING = Scaling(np.float32([[[100]], [[120]], [[140]]]), np.float32([70]))


def create_shard(sample_count, seed=0):
    rng = np.random.default_rng(seed)
    return Samples(
        rng.integers(256, size=(sample_count, *SHAPE), dtype="u1"), np.arange(sample_count) % 4
    )


def train_with_worker(network, shards, train, core_count=2, device="cpu", **options):
    model = create_model(network)
    jobs = [TrainingJob(client, train, 1 / len(shards)) for client in range(len(shards))]
    config = WorkerConfig(0, model, SCALING, train.batch_size, device, **options)
    with closing(Worker(config, dict(enumerate(shards)), core_count)) as worker:
        weights, results = worker.train_and_sum(0, model.get_initial_weights(), jobs)
    return model.build_state_dict(weights), results


def train_with_torch(network, samples, batches, optimizer="SGD", clip_norm=None, **options):
    network = deepcopy(network)
    x, y = torch.tensor((samples.x - SCALING.offset) / SCALING.scale), torch.tensor(samples.y)
    optimizer = getattr(torch.optim, optimizer)(network.parameters(), **{"lr": 0.01} | options)
    for rows in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
        if clip_norm:
            nn.utils.clip_grad_norm_(network.parameters(), clip_norm)
        optimizer.step()
    return network.state_dict()


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda _, inputs: inputs.relu())
    backward = staticmethod(lambda _, gradient: gradient)


class ConditionalNegation(nn.Module):
    """Negates its input if `predicate` holds, which it does not during the trial call_count."""

    def __init__(self, predicate, generator=None):
        super().__init__()
        self.predicate, self.generator, self.call_count = predicate, generator, 0

    def forward(self, inputs):
        return -inputs if self.predicate(self) else inputs


def count_calls(layer):
    layer.call_count += 1
    return layer.call_count > 1000


class FunctionLayer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def build_hooked_layers():
    """Return layers whose copies all share the list in the hook's closure."""
    captured, layers = [], nn.Sequential(nn.Tanh(), FunctionLayer(lambda x: x + captured.pop()))
    layers[0].register_forward_hook(lambda _, __, outputs: captured.append(outputs))
    return layers


def create_model(network, shape=SHAPE):
    return Model(network, shape, profile_network(network, shape))


def create_context(network, shape=SHAPE, batch_size=32, **options):
    config = WorkerConfig(0, create_model(network, shape), SCALING, batch_size, "cpu", **options)
    return TrainingContext(config, compute_device.CPU)


def record_group_sizes(monkeypatch, trainer_class):
    """Return a list that receives the size of each group that `trainer_class` trains."""
    group_sizes, train_group = [], trainer_class.train_group

    def record_call(self, initial, *arguments):
        group_sizes.append(len(initial))
        return train_group(self, initial, *arguments)

    monkeypatch.setattr(trainer_class, "train_group", record_call)
    return group_sizes
