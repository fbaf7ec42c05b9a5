"""The worker's results, compared with a standard PyTorch training loop."""

from functools import partial

import pytest
import torch
from torch import nn
from training.support import (
    SCALING,
    SHAPE,
    create_shard,
    train_with_torch,
    train_with_worker,
)

from wattflower import InputError, RunError, Train
from wattflower.models.builtin import build_leaf_cnn, build_mlp


class ViewFlattenCnn(nn.Module):
    """Flattens with `view`, as most tutorials do, which fails on a channels-last tensor."""

    def __init__(self, shape, classes):
        super().__init__()
        self.convolution, self.dense = nn.Conv2d(3, 4, 3), nn.Linear(4 * 14 * 14, classes)
        self.norm, self.unused = nn.BatchNorm2d(4), nn.Linear(1, 1)

    def forward(self, inputs):
        return self.dense(self.norm(self.convolution(inputs)).view(len(inputs), -1))


class FeatureReuseCnn(nn.Module):
    """Calls the layers of a Sequential individually, and modifies its output in place."""

    def __init__(self, shape, classes):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.dense = nn.Linear(4, classes)

    def forward(self, inputs):
        features = self.layers[1](self.layers[0](inputs)).mean((2, 3))
        return self.dense(features + self.layers(inputs).mul_(2).mean((2, 3)))


def build_wide_in_place_mlp(shape, classes):
    layers = [nn.Linear(768, 11_000), nn.Hardtanh(-9, 9, inplace=True), nn.Linear(11_000, classes)]
    return nn.Sequential(nn.Flatten(), *layers)


@pytest.mark.parametrize(
    "build_network",
    [build_leaf_cnn, build_mlp, ViewFlattenCnn, FeatureReuseCnn, build_wide_in_place_mlp],
)
def test_weighted_sum_matches_torch(build_network):
    network, shards = (
        build_network(SHAPE, 4),
        [
            create_shard(size, size)
            for size in (70, 40, 66 - (build_network is build_wide_in_place_mlp))
        ],
    )
    state, results = train_with_worker(network, shards, Train(epochs=2, shuffle=False))
    expected = [train_with_torch(network, s, torch.arange(len(s)).split(32) * 2) for s in shards]
    for name, value in state.items():
        if value.is_floating_point():
            torch.testing.assert_close(value, sum(weights[name] for weights in expected) / 3)
    assert [result.sample_count for result in results] == [2 * len(s) for s in shards]


@pytest.mark.parametrize(
    "build_network", [partial(build_mlp, hidden=8), build_leaf_cnn, FeatureReuseCnn]
)
def test_momentum_and_weight_decay_match_torch(build_network):
    network, options = build_network(SHAPE, 4), {"momentum": 0.9, "weight_decay": 0.1}
    state, _ = train_with_worker(
        network, [create_shard(64)], Train(epochs=3, shuffle=False, **options)
    )
    batches = torch.arange(64).split(32) * 3
    torch.testing.assert_close(
        state, train_with_torch(network, create_shard(64), batches, **options)
    )


def test_steps_use_full_batches_across_epochs():
    network = build_mlp(SHAPE, 4, 8)
    state, [result] = train_with_worker(
        network, [create_shard(5)], Train(steps=3, batch_size=4, shuffle=False)
    )
    batches = [[0, 1, 2, 3], [4, 0, 1, 2], [3, 4, 0, 1]]
    torch.testing.assert_close(state, train_with_torch(network, create_shard(5), batches))
    assert result.sample_count == 12


def test_dropout_is_independent_of_core_count_and_preserves_global_rng():
    network = nn.Sequential(nn.Dropout(), build_mlp(SHAPE, 4))
    shards, initial_state = [create_shard(40, seed) for seed in range(4)], torch.get_rng_state()
    serial, parallel = (
        train_with_worker(network, shards, Train(), core_count)[0] for core_count in (1, 2)
    )
    torch.testing.assert_close(serial, parallel)
    assert torch.equal(initial_state, torch.get_rng_state())


def test_model_that_uses_rng_in_evaluation_is_reproducible(run_experiment, write_plugin):
    source = """
class AlwaysOnDropout(nn.Dropout):
    def forward(self, x): return nn.functional.dropout(x)
def net(shape, classes):
    return nn.Sequential(nn.Flatten(), AlwaysOnDropout(), nn.Linear(64, classes))
"""
    first, second = (
        run_experiment("skiptrain-pl", {"model.name": write_plugin("net", source)})
        for _ in range(2)
    )
    assert first.rounds.loss.equals(second.rounds.loss)


def test_gradient_hook_that_copying_drops_is_rejected(run_experiment, write_plugin):
    source = """
def net(shape, classes):
    dense = nn.Linear(64, classes)
    dense.bias.register_hook(abs)
    return nn.Sequential(nn.Flatten(), dense)
"""
    with pytest.raises(InputError, match=r"a hook on the gradient of 1\.bias"):
        run_experiment("fl", {"model.name": write_plugin("net", source)})


def test_divergence_error_names_client_and_round():
    with pytest.raises(RunError, match=r"Client 0 diverged in round 0.*learning-rate"):
        train_with_worker(
            build_mlp(SHAPE, 4), [create_shard(64)], Train(epochs=9, learning_rate=1e20)
        )


def test_single_channel_single_column_convolution_matches_torch():
    column = nn.Conv2d(1, 8, (3, 16), stride=(1, 2))
    network = nn.Sequential(nn.Conv2d(3, 1, 1), column, nn.Flatten(), nn.Linear(112, 4))
    state, _ = train_with_worker(network, [create_shard(64)], Train(shuffle=False))
    torch.testing.assert_close(
        state, train_with_torch(network, create_shard(64), torch.arange(64).split(32))
    )


def test_zero_background_stays_inactive_with_zero_biases():
    layers = [nn.Conv2d(3, 32, 1), nn.ReLU(), nn.Conv2d(32, 32, 5, padding=2), nn.ReLU()]
    network, samples = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8192, 4)), create_shard(32)
    samples.x[..., 4:] = SCALING.offset
    for layer in layers[::2]:
        nn.init.zeros_(layer.bias)
    state, _ = train_with_worker(network, [samples], Train(shuffle=False), core_count=1)
    expected = train_with_torch(network, samples, [torch.arange(32)])["2.bias"]
    assert (state["2.bias"] - expected).norm() < 1e-3 * expected.norm()
