"""The built-in optimizers against torch.optim."""

from functools import partial

import pytest
import torch
from torch import nn
from training.support import (
    create_shard,
    record_group_sizes,
    train_with_torch,
    train_with_worker,
)

from wattflower import Train
from wattflower.storage.serialization import deserialize_value, serialize_value
from wattflower.training.algorithm import ClientAlgorithm
from wattflower.training.optimizers import create_builtin_optimizer
from wattflower.training.trainers.autograd import AutogradTrainer
from wattflower.training.trainers.manual_backprop import ManualBackpropTrainer

#: The keys of `[train]`, and the equivalent arguments of `train_with_torch`.
CASES = [
    ({"optimizer": "adam"}, {"optimizer": "Adam", "lr": 0.001}),
    ({"optimizer": "adamw"}, {"optimizer": "AdamW", "lr": 0.001}),
    (
        {
            "optimizer": "adam",
            "weight_decay": 0.3,
            "beta1": 0.5,
            "beta2": 0.8,
            "learning_rate": 0.01,
        },
        {"optimizer": "Adam", "weight_decay": 0.3, "betas": (0.5, 0.8)},
    ),
    (
        {"optimizer": "adamw", "weight_decay": 2, "clip_norm": 0.1},
        {"optimizer": "AdamW", "weight_decay": 2, "clip_norm": 0.1, "lr": 0.001},
    ),
    ({"clip_norm": 0.1, "momentum": 0.9, "weight_decay": 0.1},) * 2,
    ({"clip_norm": 1000}, {}),
]


def build_cnn(activation):
    layers = nn.Conv2d(3, 6, 5), activation, nn.MaxPool2d(2), nn.Conv2d(6, 8, 3), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(128, 4))


@pytest.mark.parametrize(("keys", "torch_options"), CASES)
@pytest.mark.parametrize(
    ("activation", "trainer_class"),
    [(nn.ReLU(), ManualBackpropTrainer), (nn.Tanh(), AutogradTrainer)],
)
def test_trainer_matches_torch(monkeypatch, keys, torch_options, activation, trainer_class):
    group_sizes = record_group_sizes(monkeypatch, trainer_class)
    network, shard = build_cnn(activation), create_shard(50)
    actual, _ = train_with_worker(network, [shard], Train(batch_size=10, shuffle=False, **keys))
    expected = train_with_torch(network, shard, torch.arange(50).split(10), **torch_options)
    torch.testing.assert_close(dict(actual), dict(expected))
    assert group_sizes == [1]


def create_irregular_parameters():
    """Return a transposed matrix, a strided slice, a float64 vector and a float32 vector."""
    values = torch.linspace(-1, 1, 12)
    tensors = values.view(3, 4).clone().T, values.clone()[::2], values.double(), values
    return [nn.Parameter(tensor) for tensor in tensors]


@pytest.mark.parametrize("rate", [None, torch.zeros(())])
def test_adamw_matches_torch_on_irregular_and_unused_parameters(rate):
    train = Train(optimizer="adamw", learning_rate=0.1, clip_norm=2, proximal_mu=3)
    actual, expected, initial = (create_irregular_parameters() for _ in range(3))
    optimizer = create_builtin_optimizer(actual, train, rate)
    reference = torch.optim.AdamW(expected, 0.1)
    for used_count in (3, 4, 2, 4):
        loss = sum(p.sum().sin() + p[0].exp().sum() for p in actual[:used_count])
        gradients = torch.autograd.grad(loss, actual, allow_unused=True)
        with torch.no_grad():
            optimizer.apply_gradients(gradients)
        reference.zero_grad()
        for p, start in zip(expected[:used_count], initial, strict=False):
            (p.sum().sin() + p[0].exp().sum() + 3 / 2 * (p - start).square().sum()).backward()
        nn.utils.clip_grad_norm_(expected, 2)
        reference.step()
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)


def test_reset_state_restarts_adam():
    parameter, train = torch.zeros(2), Train(optimizer="adam")
    optimizer = create_builtin_optimizer([parameter], train)
    optimizer.apply_gradients([torch.tensor([5.0, -5.0])])
    optimizer.reset_state(train.changed(learning_rate=1))
    optimizer.apply_gradients([torch.tensor([-0.1, 0.1])])
    # Adam's first step is the learning rate times the sign of the gradient.
    assert parameter.tolist() == pytest.approx([-0.001 + 1, 0.001 - 1], rel=1e-5)


@pytest.mark.filterwarnings("ignore:Optimizer.load_state_dict currently casts")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["adam", "fused:Adam"])
def test_stored_state_continues_exactly_in_any_layout(name, dtype):
    train = Train(learning_rate=0.1).model_copy(update={"optimizer": name})
    algorithm = ClientAlgorithm({name: partial(torch.optim.Adam, fused=True)})
    actual, expected = (torch.zeros(3, 4, dtype=dtype).T for _ in range(2))
    uninterrupted, state = algorithm.create_optimizer([expected], train), {}
    for gradient in torch.randn(3, 4, 3, dtype=dtype):
        optimizer = algorithm.create_optimizer([actual], train)
        optimizer.load_state(state)
        optimizer.apply_gradients([gradient])
        optimizer.store_state(state)
        state = deserialize_value(serialize_value(state, arrays := {}), arrays)
        uninterrupted.apply_gradients([gradient])
    assert torch.equal(actual, expected)
