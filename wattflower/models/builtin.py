"""The built-in networks. Like a custom model, each is a `function(input_shape, class_count)`."""

from itertools import pairwise
from math import prod
from typing import Annotated

from pydantic import Field
from torch import nn

from wattflower.models.builder import Width
from wattflower.models.inputs import Shape, require_input_type
from wattflower.models.language import build_lstm, build_transformer
from wattflower.models.pretrained import build_pretrained


def build_mlp(
    input_shape: Shape,
    class_count: int,
    hidden: Annotated[Width, Field(description="The width of the hidden layer.")] = 512,
) -> nn.Module:
    """An MLP with one hidden layer. On SVHN it is the 3072-512-10 network of Drainakis et al."""
    require_input_type("numbers", input_shape)
    return nn.Sequential(*_build_dense_layers(prod(input_shape), hidden, class_count))


def build_small_cnn(input_shape: Shape, class_count: int) -> nn.Module:
    """Convolutions of 16 and 32 channels, then 128 dense units. It costs a tenth of leaf-cnn."""
    return _build_cnn(input_shape, channels=(16, 32), padding=0, widths=(128, class_count))


def build_leaf_cnn(input_shape: Shape, class_count: int) -> nn.Module:
    """SkipTrain's FEMNIST CNN: padded convolutions of 32 and 64 channels, then 512 dense units."""
    return _build_cnn(input_shape, channels=(32, 64), padding=2, widths=(512, class_count))


def build_svhn_cnn(input_shape: Shape, class_count: int) -> nn.Module:
    """The CNN in Drainakis et al.'s appendix: 32 and 256 channels, 1024 and 128 dense units."""
    return _build_cnn(input_shape, channels=(32, 256), padding=0, widths=(1024, 128, class_count))


def _build_cnn(input_shape: Shape, channels: Shape, padding: int, widths: Shape) -> nn.Module:
    require_input_type("images", input_shape)
    input_channels, *sides = input_shape
    layers: list[nn.Module] = []
    for channel_pair in pairwise((input_channels, *channels)):
        # Max pooling commutes with ReLU, and pooling first reduces ReLU's input to a quarter.
        layers += [nn.Conv2d(*channel_pair, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU()]
        sides = [(side + 2 * padding - 4) // 2 for side in sides]
    if min(sides) < 1:
        min_side = 16 - 6 * padding
        raise ValueError(f"it requires images of at least {min_side}x{min_side} pixels")
    return nn.Sequential(*layers, *_build_dense_layers(channels[-1] * prod(sides), *widths))


def _build_dense_layers(*widths: int) -> list[nn.Module]:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return [nn.Flatten(), *layers[:-1]]


BUILT_IN = {
    "mlp": build_mlp,
    "small-cnn": build_small_cnn,
    "leaf-cnn": build_leaf_cnn,
    "svhn-cnn": build_svhn_cnn,
    "lstm": build_lstm,
    "transformer": build_transformer,
    "pretrained": build_pretrained,
}
