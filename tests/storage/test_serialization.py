import json
import random
from collections import Counter, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord

from wattflower.storage.serialization import deserialize_value, serialize_value


def roundtrip_value(value):
    arrays = {}
    return deserialize_value(json.loads(json.dumps(serialize_value(value, arrays))), arrays)


@pytest.mark.parametrize(
    "value",
    [
        {1: (2.5, None), "a": [{3}, True]},
        Counter("aab"),
        defaultdict(list, a=[1]),
        deque([1, 2], 3),
        Path("out"),
        np.float32(0.1),
        np.eye(2, dtype=np.int8),
        torch.ones(2),
        ConfigRecord({"lr": 0.1}),
        ArrayRecord([np.ones(2)]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_roundtrip_preserves_value_and_type(value):
    assert repr(roundtrip_value(value)) == repr(value)


def test_roundtrip_preserves_rng_state():
    for rng in (random.Random(1), np.random.default_rng(1)):
        rng.random()
        assert roundtrip_value(rng).random() == rng.random()
