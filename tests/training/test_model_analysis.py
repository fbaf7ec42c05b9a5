"""The properties that trial passes detect in a network."""

import random

import numpy as np
import pytest
from torch import nn
from training.support import (
    SHAPE,
    ConditionalNegation,
    count_calls,
    create_model,
)

from wattflower.config.data import TextShape
from wattflower.models.builtin import build_mlp
from wattflower.training.model_analysis import ModelAnalysis


@pytest.mark.parametrize(
    ("layer", "layer_count"),
    [
        (ConditionalNegation(lambda _: False), 2),
        (ConditionalNegation(count_calls), 0),
        (ConditionalNegation(lambda _: random.random() > 1), 0),
        (ConditionalNegation(lambda _: np.random.rand() > 1), 0),  # noqa: NPY002
        (
            ConditionalNegation(
                lambda layer: layer.generator.random() > 1, np.random.default_rng()
            ),
            0,
        ),
    ],
)
def test_model_with_python_state_has_no_layer_sequence(layer, layer_count):
    network = nn.Sequential(layer, build_mlp(SHAPE, 4))
    assert len(ModelAnalysis.from_model(create_model(network)).layers) == layer_count


def test_embedding_with_padding_index_does_not_support_vmap():
    network = nn.Sequential(nn.Embedding(5, 3, -1), nn.Flatten(), nn.Linear(12, 5))
    assert not ModelAnalysis.from_model(create_model(network, TextShape((4,)))).supports_vmap
