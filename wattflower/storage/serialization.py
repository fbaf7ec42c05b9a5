"""Serializes plain state to JSON and arrays, without pickle. The type tags are stored."""

import random
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord
from numpy.typing import NDArray

type Arrays = dict[str, NDArray[Any]]

_SEQUENCE_TYPES = {cls.__name__: cls for cls in (list, tuple, set, frozenset)}
_RECORD_TYPES = (ArrayRecord, ConfigRecord, MetricRecord)
_MAPPING_TYPES = {cls.__name__: cls for cls in (dict, Counter, OrderedDict, *_RECORD_TYPES)}
_FACTORIES = {cls.__name__: cls for cls in (int, float, list, set, dict)}
_ARRAY_DECODERS = {
    "array": lambda array: array,
    "number": lambda array: array[()],
    "tensor": torch.from_numpy,
    "Array": Array,
}


def serialize_value(value: Any, arrays: Arrays) -> Any:
    """Return a scalar unchanged, or else [tag, contents]. Raise TypeError for an unsupported type.

    Arrays are added to `arrays` without a copy, so write them before the state changes.
    """
    value_type = type(value)
    if value is None or value_type in (bool, int, float, str):
        return value
    if value_type in _SEQUENCE_TYPES.values():
        return [value_type.__name__, [serialize_value(item, arrays) for item in value]]
    if value_type in _MAPPING_TYPES.values():
        pairs = [[serialize_value(item, arrays) for item in pair] for pair in value.items()]
        return [value_type.__name__, pairs]
    if value_type is defaultdict and value.default_factory in _FACTORIES.values():
        contents = value.default_factory.__name__, dict(value)
        return ["defaultdict", serialize_value(contents, arrays)]
    if value_type is deque:
        return ["deque", serialize_value((list(value), value.maxlen), arrays)]
    if value_type is random.Random:
        return ["Random", serialize_value(value.getstate(), arrays)]
    if value_type is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return ["Generator", serialize_value(value.bit_generator.state, arrays)]
    if isinstance(value, Path):
        return ["Path", str(value)]
    tag, array = _convert_to_array(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"an array of {array.dtype}")
    arrays[key := str(len(arrays))] = np.require(array, requirements="C")
    return [tag, key]


def deserialize_value(serialized: Any, arrays: Arrays) -> Any:
    if not isinstance(serialized, list):
        return serialized
    tag, contents = serialized
    if tag in _SEQUENCE_TYPES:
        return _SEQUENCE_TYPES[tag](deserialize_value(item, arrays) for item in contents)
    if tag in _MAPPING_TYPES:
        pairs = ([deserialize_value(item, arrays) for item in pair] for pair in contents)
        return _MAPPING_TYPES[tag](dict(pairs))
    if tag in _ARRAY_DECODERS:
        return _ARRAY_DECODERS[tag](arrays[contents])
    contents = deserialize_value(contents, arrays)
    if tag == "defaultdict":
        return defaultdict(_FACTORIES[contents[0]], contents[1])
    if tag == "Random":
        (rng := random.Random()).setstate(contents)
        return rng
    if tag == "Generator":
        (bits := np.random.PCG64()).state = contents
        return np.random.Generator(bits)
    return deque(*contents) if tag == "deque" else Path(contents)


def _convert_to_array(value: Any) -> tuple[str, NDArray[Any]]:
    if type(value) is np.ndarray:
        return "array", value
    if isinstance(value, np.generic):
        return "number", np.asarray(value)
    if type(value) is torch.Tensor and not value.requires_grad:
        return "tensor", value.numpy()
    if type(value) is Array:
        return "Array", value.numpy()
    raise TypeError(f"a {type(value).__name__}")
