"""The models and cohorts for which `VmapTrainer` is selected."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from training.support import (
    ConditionalNegation,
    FunctionLayer,
    StraightThrough,
    build_hooked_layers,
    count_calls,
    create_context,
    create_shard,
    record_group_sizes,
    train_with_torch,
    train_with_worker,
)

from wattflower import Train
from wattflower.config.data import TextShape
from wattflower.data.samples import TOKEN
from wattflower.training.batching import Shard, create_schedule
from wattflower.training.trainers.autograd import AutogradTrainer
from wattflower.training.trainers.vmap import VmapTrainer


class AliasedLinear(nn.Linear):
    """Reads its weight through a reference that `functional_call` does not replace."""

    def __init__(self):
        super().__init__(8, 8)
        self.aliases = [self.weight]

    def forward(self, inputs):
        return inputs @ self.aliases[0]


def clip_gradient(values):
    if values.requires_grad:
        values.register_hook(lambda gradient: gradient.clamp(-9, 9))
    return values


@pytest.mark.parametrize(
    ("middle_layer", "sizes", "expected_group_sizes"),
    [
        (nn.Tanh, range(60, 70), [10]),
        (partial(nn.LayerNorm, 8), range(60, 70), [10]),
        (nn.Tanh, range(60, 65), []),
        (nn.Tanh, [600, *range(30, 39)], []),
        (AliasedLinear, range(60, 70), []),
        (partial(FunctionLayer, clip_gradient), range(60, 70), []),
        (partial(FunctionLayer, StraightThrough.apply), range(60, 70), []),
        (partial(FunctionLayer, lambda x: x - x.mean(0)), range(60, 70), []),
        (partial(FunctionLayer, lambda x: x.tanh() if len(x) > 8 else x), range(60, 70), []),
        (partial(FunctionLayer, lambda x: x if x.max() < 99 else -x), range(60, 70), []),
        (partial(FunctionLayer, lambda x: x.tanh() if len(x) > 1 else x), range(60, 70), []),
        (partial(FunctionLayer, lambda x: x / x.detach().abs().max()), range(60, 70), []),
        (
            partial(FunctionLayer, lambda x: x[..., None].repeat(1, 1, 999).mean(2)),
            range(60, 70),
            [],
        ),
        (partial(ConditionalNegation, count_calls), range(60, 70), []),
        (build_hooked_layers, range(60, 70), []),
    ],
)
def test_vmap_is_selected_only_if_faster_and_equivalent(
    monkeypatch, middle_layer, sizes, expected_group_sizes
):
    group_sizes = record_group_sizes(monkeypatch, VmapTrainer)
    network = nn.Sequential(nn.Flatten(), nn.Linear(768, 8), middle_layer(), nn.Linear(8, 4))
    nn.init.zeros_(network[-1].weight)
    shards = [create_shard(size, size) for size in sizes]
    state, _ = train_with_worker(network, shards, Train(epochs=3, shuffle=False))

    expected = [train_with_torch(network, s, torch.arange(len(s)).split(32) * 3) for s in shards]
    for name, start in network.state_dict().items():
        update = sum(weights[name] - start for weights in expected) / len(shards)
        torch.testing.assert_close(state[name] - start, update, atol=3e-7, rtol=1e-3)
    assert group_sizes == expected_group_sizes


def is_vmap_applicable(context):
    return VmapTrainer.get_max_group_size(context, Train(batch_size=4), [9] * 8) > 0


def test_text_model_that_depends_on_batch_maximum_is_rejected():
    normalize = FunctionLayer(lambda tokens: tokens / tokens.max().clamp(min=1))
    network = nn.Sequential(normalize, nn.Linear(4, 5))
    assert not is_vmap_applicable(create_context(network, TextShape((4,)), batch_size=4))


def test_custom_text_model_matches_autograd():
    network = nn.Sequential(nn.Embedding(5, 3), nn.Flatten(), nn.Linear(12, 5))
    context = create_context(network, TextShape((4,)), batch_size=4)
    rng, train = np.random.default_rng(0), Train(batch_size=4)
    shard = Shard(torch.tensor(rng.integers(5, size=(9, 4), dtype=TOKEN)), torch.arange(9) % 5)
    schedules = [create_schedule(shard, train, rng, needs_two_samples=False)]
    initial = torch.from_numpy(context.model.get_initial_weights())[None]
    actual, expected = torch.empty_like(initial), torch.empty_like(initial)
    assert context.analysis.supports_vmap
    assert is_vmap_applicable(context)
    VmapTrainer(context).train_group(initial, actual, schedules, train)
    AutogradTrainer(context).train_group(initial, expected, schedules, train)
    torch.testing.assert_close(actual, expected)
