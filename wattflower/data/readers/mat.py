"""Reads MATLAB files: SVHN's (Netzer et al. 2011), or a matrix with a row for each sample."""

from pathlib import Path

import numpy as np
from scipy.io import loadmat

from wattflower.data.dataset import Dataset
from wattflower.data.readers import npz
from wattflower.data.readers.options import ReaderOptions
from wattflower.data.readers.split_names import remove_split
from wattflower.errors import InputError


def read_file(path: Path, options: ReaderOptions) -> Dataset:
    variables = loadmat(path, variable_names=("X", "y") if options.reader_version == 1 else None)
    arrays = {key: np.asarray(variables[key]) for key in variables if not key.startswith("__")}
    inputs = {key: array for key, array in arrays.items() if remove_split(key) in npz.INPUT_NAMES}
    if not inputs or any(array.ndim not in (2, 4) for array in inputs.values()):
        raise InputError(
            "a .mat needs X as (height, width, channels, samples) or (samples, features), and y."
        )
    sample_counts = {array.shape[-1 if array.ndim == 4 else 0] for array in inputs.values()}
    for key, array in arrays.items():
        if array.ndim == 4:
            arrays[key] = array.transpose(3, 2, 0, 1)
        elif array.ndim == 2 and key not in inputs:
            rows = array.T if len(array) == 1 or len(array) not in sample_counts else array
            arrays[key] = rows.ravel() if rows.shape[1] == 1 else rows
    labels = {key: array for key, array in arrays.items() if remove_split(key) == "y"}
    # MATLAB indices start at 1, so SVHN labels the digit 0 as 10.
    if (
        not options.has_numeric_targets
        and all(x.ndim == 4 for x in inputs.values())
        and all(y.ndim == 1 and np.isin(y, range(1, 11)).all() for y in labels.values())
    ):
        arrays |= {key: y % 10 for key, y in labels.items()}
    return npz.parse_arrays(arrays, path, options)
