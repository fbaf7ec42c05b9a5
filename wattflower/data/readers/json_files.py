"""Reads JSON: `{role: [speech, ...]}`, or LEAF's `x` and `y` per writer (Caldas et al. 2018)."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from wattflower.data.dataset import Dataset
from wattflower.data.readers.options import ReaderOptions
from wattflower.data.readers.text_windows import reconstruct_text
from wattflower.data.text import Text
from wattflower.errors import InputError, log_warning, prefix_errors

_HINT = "JSON must be {role: [speech, ...]}, or LEAF's, with each writer's x and y in user_data."


def read_file(path: Path, options: ReaderOptions) -> Dataset | Text:
    document = json.loads(path.read_bytes(), object_pairs_hook=reject_duplicate_keys)
    if not isinstance(document, dict):
        raise InputError(_HINT)
    if isinstance(document.get("user_data"), dict):
        return _parse_leaf(document["user_data"], path, options)
    try:
        return options.create_text(document)
    except InputError as error:
        raise InputError(f"{error} {_HINT}") from error


def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict. `json` alone would keep only the last value of a duplicate key."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        if table.setdefault(key, value) is not value:
            raise InputError(f"{key!r} is given twice. Merge its values under one key.")
    return table


def _parse_leaf(user_data: dict[str, Any], path: Path, options: ReaderOptions) -> Dataset | Text:
    samples = {}
    for writer, record in user_data.items():
        x, y = (record.get(key) if isinstance(record, dict) else None for key in "xy")
        if not isinstance(x, list) or not isinstance(y, list):
            raise InputError(f"writer {writer} must have the lists x and y.")
        if len(x) != len(y):
            raise InputError(f"writer {writer} has {len(x)} of x, but {len(y)} of y.")
        if x:
            samples[writer] = x, y
        else:
            log_warning(f"{path}: writer {writer} has no samples.")
    if not samples:
        raise InputError("there are no samples.")
    if all(isinstance(item, str) for x, y in samples.values() for item in (x[0], y[0])):
        groups = ((role, x, y) for role, (x, y) in samples.items())
        return options.create_text(reconstruct_text(groups, path))
    datasets = {}
    for writer, (rows, labels) in samples.items():
        with prefix_errors(name := f"writer {writer}"):
            inputs = options.reshape_inputs(rows)
            # LEAF stores FEMNIST's images flattened, and has no other data set with 784 features.
            if not options.shape and inputs.shape[1:] == (784,):
                inputs = inputs.reshape(-1, 28, 28)
            datasets[name] = Dataset(
                inputs, options.decode_labels(labels), np.full(len(inputs), writer)
            )
    return Dataset.join(datasets)
