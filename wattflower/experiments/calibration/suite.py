"""The steps that `calibrate` times: stacks of layers to fit, and whole models to test the fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from wattflower.config.data import TextShape
from wattflower.config.experiment import ModelConfig
from wattflower.models.builder import Model, build_model
from wattflower.models.inputs import Shape
from wattflower.models.language import Recurrent
from wattflower.models.profiler import profile_network

_CLASS_COUNT = 10
#: A GPU is idle at the batch sizes that load a CPU.
_CPU_BATCH_SIZES, _GPU_BATCH_SIZES, _GPU_TEST_FACTOR = (2, 16, 64), (16, 512, 4096), 8
#: The model's name, its options, its input shape and the batch size.
_TEST_STEPS: tuple[tuple[str, dict[str, Any], Shape, int], ...] = (
    ("mlp", {"hidden": 64}, (1, 28, 28), 10),
    ("mlp", {}, (3, 32, 32), 48),
    ("small-cnn", {}, (1, 28, 28), 10),
    ("leaf-cnn", {}, (1, 28, 28), 32),
    ("svhn-cnn", {}, (3, 32, 32), 24),
    ("lstm", {}, TextShape((80,)), 12),
    ("transformer", {}, TextShape((80,)), 24),
    ("resnet18", {}, (3, 32, 32), 32),
    ("mobilenet-v2", {}, (3, 64, 64), 12),
    ("squeezenet1-1", {}, (3, 96, 96), 6),
)


@dataclass(frozen=True)
class Step:
    name: str
    model: Model
    batch_size: int
    is_training: bool = True


def list_fitted_steps(user_step: Step, is_gpu: bool) -> list[Step]:
    """Train each stack at three batch sizes, infer at the middle one, and add `user_step`."""
    steps, batch_sizes = [user_step], _GPU_BATCH_SIZES if is_gpu else _CPU_BATCH_SIZES
    with torch.random.fork_rng(devices=[]):
        for name, input_shape, network in _build_stacks():
            model = Model(network, input_shape, profile_network(network, input_shape))
            steps += [Step(name, model, batch_size) for batch_size in batch_sizes]
            steps.append(Step(name, model, batch_sizes[1], is_training=False))
    return steps


def list_test_steps(user_step: Step, is_gpu: bool) -> list[Step]:
    """Omit the user's model, which is fitted."""
    steps = []
    for name, options, shape, batch_size in _TEST_STEPS:
        config = ModelConfig.model_validate({"name": name, **options})
        model = build_model(config, shape, _CLASS_COUNT, seed=0)
        if model.profile.layers[:-1] != user_step.model.profile.layers[:-1]:
            label = f"{name} on {'x'.join(map(str, shape))}"
            steps.append(Step(label, model, batch_size * (_GPU_TEST_FACTOR if is_gpu else 1)))
    return steps


def _build_stacks() -> Iterator[tuple[str, Shape, nn.Module]]:
    """Each stack is dominated by one class of operator, on large activations or large weights."""
    for width, depth in ((32, 6), (256, 3), (1024, 2)):
        yield _stack_layers("dense", (width,), depth, lambda n: [nn.Linear(n, n), nn.ReLU()])
    yield _stack_layers("wide dense", (4096,), 1, lambda n: [nn.Linear(n, 384)])
    yield _stack_layers(
        "token-wise dense",
        (48, 96),
        2,
        lambda _: [nn.LayerNorm(96), nn.Linear(96, 256), nn.GELU(), nn.Linear(256, 96)],
    )
    for channel_count, side in ((16, 24), (96, 8), (448, 2)):
        shape = channel_count, side, side
        yield _stack_layers("3x3", shape, 3, lambda n: [nn.Conv2d(n, n, 3, padding=1)])
        yield _stack_layers("1x1", shape, 4, lambda n: [nn.Conv2d(n, n, 1)])
        yield _stack_layers(
            "depthwise", shape, 4, lambda n: [nn.Conv2d(n, n, 3, padding=1, groups=n)]
        )
        yield _stack_layers("normalization", shape, 5, lambda n: [nn.BatchNorm2d(n), nn.ReLU()])
    yield _stack_layers(
        "5x5 with pooling",
        (2, 36, 36),
        1,
        lambda n: [nn.Conv2d(n, 24, 5), nn.MaxPool2d(2), nn.Conv2d(24, 48, 5), nn.MaxPool2d(2)],
    )
    yield _stack_layers(
        "pooling", (12, 32, 32), 2, lambda n: [nn.Conv2d(n, n, 1), nn.MaxPool2d(3, 2)]
    )
    yield "recurrent", TextShape((30,)), Recurrent(_CLASS_COUNT, 32, 96, layer_count=2)


def _stack_layers(
    name: str, shape: Shape, depth: int, build_block: Callable[[int], list[nn.Module]]
) -> tuple[str, Shape, nn.Module]:
    layers = [layer for _ in range(depth) for layer in build_block(shape[0])]
    network = nn.Sequential(*layers, nn.Flatten())
    feature_count = network(torch.zeros(2, *shape)).shape[1]
    return f"{name} on {shape}", shape, network.append(nn.Linear(feature_count, _CLASS_COUNT))
