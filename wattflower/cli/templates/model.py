"""A model."""

from math import prod

from pydantic import PositiveInt
from torch import nn


def build_model(input_shape: tuple[int, ...], classes: int, width: PositiveInt = 32) -> nn.Module:
    """An MLP with one layer-normalized hidden layer."""
    hidden = nn.Linear(prod(input_shape), width)
    return nn.Sequential(
        nn.Flatten(), hidden, nn.LayerNorm(width), nn.GELU(), nn.Linear(width, classes)
    )
