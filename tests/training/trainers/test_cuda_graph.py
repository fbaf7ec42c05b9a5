"""The CUDA graph trainer equals the autograd trainer, on a GPU and with emulated streams."""

from contextlib import closing, nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from training.support import (
    SCALING,
    SHAPE,
    ConditionalNegation,
    FunctionLayer,
    count_calls,
    create_context,
    create_model,
    create_shard,
    record_group_sizes,
    requires_gpu,
)

from wattflower import Train
from wattflower.data.samples import Samples
from wattflower.models.builtin import build_mlp
from wattflower.training import compute_device
from wattflower.training.graph_stream import GraphStream
from wattflower.training.jobs import TrainingJob, WorkerConfig
from wattflower.training.multilabel import Multilabel
from wattflower.training.regression import Regression
from wattflower.training.task import DEFAULT_TASK, Classification
from wattflower.training.trainers import cuda_graph, selection
from wattflower.training.trainers.autograd import AutogradTrainer
from wattflower.training.trainers.cuda_graph import CudaGraphTrainer
from wattflower.training.worker import Worker

SHARD_SIZES = [21, 1, 9, 16, 30]
CAN_CAPTURE = cuda_graph._can_capture


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=requires_gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(cuda_graph, "_MAX_REPLICA_COUNT", 3)
    if request.param == "cpu":
        monkeypatch.setattr(compute_device, "CPU", replace(compute_device.CUDA, name="cpu"))
        monkeypatch.setattr(CudaGraphTrainer, "devices", {"cpu"})
        request.getfixturevalue("emulated_streams")
        monkeypatch.setattr(cuda_graph, "_can_capture", lambda _: True)
    return request.param


def build_network(*layers):
    features = nn.Conv2d(3, 4, 5, stride=4), nn.Flatten()
    return nn.Sequential(*features, *layers, nn.Tanh(), nn.Linear(36, 4))


def train_rounds(network, trains, device, task=DEFAULT_TASK):
    """Return each client's weights and loss in each round. A round starts from the last mean."""
    model, shards = create_model(network), [create_shard(size, size) for size in SHARD_SIZES]
    if task.name != "classification":
        shards = [Samples(shard.x, np.eye(4, dtype=np.float32)[shard.y]) for shard in shards]
    config, outputs = WorkerConfig(0, model, SCALING, 8, device, task=task, cuda_graphs=True), []
    with closing(Worker(config, dict(enumerate(shards)), 1)) as worker:
        for round_index, train in enumerate(trains):
            jobs = [TrainingJob(client, train) for client in range(len(shards))]
            weights = outputs[-1][0].mean(0) if outputs else model.get_initial_weights()
            rows, results = worker.train_per_client(round_index, weights, jobs)
            outputs.append((rows, np.float32([result.loss for result in results])))
    return outputs


class RunningSum(nn.Module):
    """Accumulates its mean input, in a buffer or in a plain attribute."""

    def __init__(self, is_buffer=True, is_in_place=True):
        super().__init__()
        self.is_in_place = is_in_place
        self.total = nn.Buffer(torch.zeros(())) if is_buffer else torch.zeros(())

    def forward(self, inputs):
        mean = inputs.detach().mean().to(self.total.device)
        self.total = self.total.add_(mean) if self.is_in_place else self.total + mean
        return inputs


class Recurrence(nn.LSTM):
    def forward(self, inputs):
        return super().forward(inputs.view(-1, 6, 6))[0].flatten(1)


@pytest.mark.parametrize(
    "build_layer",
    [
        nn.Dropout,
        lambda: nn.BatchNorm1d(36),
        RunningSum,
        lambda: Recurrence(6, 6, batch_first=True),
    ],
    ids=["dropout", "batch norm", "buffer", "lstm"],
)
def test_graphs_equal_autograd_while_options_change(monkeypatch, device, build_layer):
    first = Train(epochs=2, batch_size=8, learning_rate=0.05, momentum=0.9)
    trains = [
        first,
        first.changed(learning_rate=0.02),
        first.changed(momentum=0, proximal_mu=0.5, weight_decay=0.1),
        first.changed(momentum=0, proximal_mu=0.5, weight_decay=0.1, steps=3),
        first.changed(momentum=0.5, batch_size=4),
        adamw := Train(batch_size=4, optimizer="adamw", clip_norm=0.5),
        adamw.changed(learning_rate=0.002),
        adamw.changed(label_smoothing=0.2, augment=("crop", "flip")),
    ]
    network = build_network(build_layer())
    group_sizes = record_group_sizes(monkeypatch, CudaGraphTrainer)
    monkeypatch.setattr(selection, "TRAINERS", [CudaGraphTrainer, AutogradTrainer])
    actual = train_rounds(network, trains, device)
    assert group_sizes == [5] * len(trains)

    monkeypatch.setattr(selection, "TRAINERS", [AutogradTrainer])
    torch.testing.assert_close(actual, train_rounds(network, trains, device), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "task",
    [
        Regression(),
        Multilabel(negative_weights=(1, 2, 1, 1), positive_weights=(3, 1, 2, 1)),
        Classification(class_weights=(1, 2, 3, 4.5)),
    ],
    ids=lambda task: task.name,
)
def test_graphs_equal_autograd_on_other_tasks(monkeypatch, device, task):
    monkeypatch.setattr(cuda_graph, "_can_capture", CAN_CAPTURE)
    network, trains = build_network(), [Train(batch_size=4)] * 2
    group_sizes = record_group_sizes(monkeypatch, CudaGraphTrainer)
    actual = train_rounds(network, trains, device, task)
    assert group_sizes == [5, 5]

    monkeypatch.setattr(selection, "TRAINERS", [AutogradTrainer])
    torch.testing.assert_close(actual, train_rounds(network, trains, "cpu", task))


@pytest.mark.parametrize(
    "build_layer",
    [
        lambda: ConditionalNegation(count_calls),
        lambda: RunningSum(is_in_place=False),
        lambda: RunningSum(is_buffer=False),
        lambda: Recurrence(6, 6, 2, batch_first=True, dropout=0.5),
    ],
    ids=["counter", "rebound buffer", "tensor attribute", "recurrent dropout"],
)
def test_model_with_host_state_is_not_captured(monkeypatch, device, build_layer):
    group_sizes = record_group_sizes(monkeypatch, AutogradTrainer)
    train_rounds(build_network(build_layer()), [Train(momentum=0.5)], device)
    assert group_sizes == [1] * 5


@requires_gpu
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x - x[x > -100].mean(),
        lambda x: x + torch.tensor([1.0], device=x.device),
        lambda x: x if torch.rand(()) < 0.5 else -x,
    ],
    ids=["branch", "mask", "constant from the host", "generator of the host"],
)
def test_step_that_involves_the_host_is_not_captured(monkeypatch, function):
    group_sizes = record_group_sizes(monkeypatch, AutogradTrainer)
    train_rounds(build_network(FunctionLayer(function)), [Train(momentum=0.5)], "cuda")
    assert group_sizes == [1] * 5


@pytest.mark.usefixtures("emulated_streams")
@pytest.mark.parametrize(
    ("function", "expected"), [(torch.relu, True), (lambda x: x * torch.rand(()), False)]
)
def test_trial_rejects_the_generator_of_the_host(function, expected):
    context = create_context(build_network(FunctionLayer(function)))
    assert cuda_graph._can_capture(context) is expected


@requires_gpu
def test_results_do_not_depend_on_replicas_or_on_replay(monkeypatch):
    """A resumed run starts without graphs, and must equal an uninterrupted one."""
    network, trains = build_network(nn.BatchNorm1d(36), nn.Dropout()), [Train(batch_size=4)] * 3
    expected = train_rounds(network, trains, "cuda")
    monkeypatch.setattr(cuda_graph, "_MAX_REPLICA_COUNT", 2)
    monkeypatch.setattr("wattflower.training.graph_stream._MAX_GRAPH_COUNT", 0)
    torch.testing.assert_close(train_rounds(network, trains, "cuda"), expected, rtol=0, atol=0)


@requires_gpu
@pytest.mark.parametrize("is_mlp", [False, True])
def test_warm_round_does_not_wait_for_the_gpu(monkeypatch, is_mlp):
    train_clients, checked_rounds = Worker._train_clients, []

    def train_and_check(worker, thread_index, round_index, *arguments):
        checked_rounds.append(round_index)
        # The first round copies the network from the host, which waits.
        with GraphStream.forbid_synchronization() if round_index else nullcontext():
            return train_clients(worker, thread_index, round_index, *arguments)

    monkeypatch.setattr(Worker, "_train_clients", train_and_check)
    network = build_mlp(SHAPE, 4) if is_mlp else build_network(nn.BatchNorm1d(36), nn.Dropout())
    train_rounds(network, [Train(batch_size=4)] * 2, "cuda")
    assert checked_rounds == [0, 1]


@pytest.mark.parametrize(("is_enabled", "expected"), [(True, [6, 6]), (False, [])])
def test_config_key_selects_the_trainer(monkeypatch, run_experiment, device, is_enabled, expected):
    group_sizes = record_group_sizes(monkeypatch, CudaGraphTrainer)
    settings = {"runtime.device": device, "runtime.cuda-graphs": is_enabled, "train.momentum": 0.5}
    run_experiment("dpsgd", settings | {"runtime.workers": 1})
    assert group_sizes == expected
