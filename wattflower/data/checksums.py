"""Checksums that detect whether two runs used the same data. Normalization affects neither."""

from math import prod
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from wattflower.data.dataset import Dataset, iterate_blocks
from wattflower.data.label_encoding import Indices
from wattflower.data.samples import Samples
from wattflower.data.text import Text


def compute_source_checksum(source: Dataset | Text) -> str:
    """Hash all samples of `source` before splitting, so that the seed has no effect."""
    checksum = 0
    for split in (source, *source.own_splits.values()):
        if isinstance(split, Text):
            checksum = crc32(ascii(split.texts).encode(), checksum)
            continue
        for array in (split.x, split.y, *([] if split.writers is None else [split.writers])):
            for rows in iterate_blocks(array):
                checksum = crc32(array[rows].tobytes(), checksum)
        if split.times is not None:
            checksum = crc32(split.times.tobytes(), checksum)
        for _, strings in () if split.string_features is None else split.string_features.items():
            checksum = crc32("\0".join(strings.fillna("").tolist()).encode(), checksum)
    return f"{checksum:08x}"


def compute_row_checksums(dataset: Dataset, rows: Indices) -> NDArray[np.uint32]:
    """Hash each of `rows` before imputation, encoding and the standardization of its targets."""
    import pandas as pd

    columns = pd.DataFrame(dataset.gather_inputs(rows).reshape(len(rows), prod(dataset.shape)))
    parts = [columns, pd.DataFrame(dataset.y[rows])]
    if dataset.string_features is not None:
        parts.append(dataset.string_features.iloc[rows].reset_index(drop=True))
    return np.asarray(pd.util.hash_pandas_object(pd.concat(parts, axis=1), index=False), np.uint32)


def compute_evaluation_checksum(validation: Samples, test: Samples) -> str:
    """Hash the inputs and labels of both splits, independently of the sample order."""
    checksum = 0
    for split in (validation, test):
        if (sample_checksums := split.raw_checksums) is None:
            labels = (
                split.y.tolist()
                if split.y.ndim == 1
                else map(crc32, map(np.ndarray.tobytes, split.y))
            )
            inputs = map(np.ndarray.tobytes, split.x)
            sample_checksums = np.fromiter(map(crc32, inputs, labels), np.uint32)
        checksum = crc32(np.sort(sample_checksums).data, checksum)
    return f"{checksum:08x}"
