"""A summary of arrays that reveals whether they have changed.

Initial weights, traces and synthetic samples differ in their last bits between processors. So
integers and files must match exactly, and computed floats only to rounding.
"""

from collections.abc import Iterable, Sequence
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from wattflower.data.dataset import iterate_blocks

type Chunks = Sequence[NDArray[Any]]
"""One array, split along its first axis."""

_TOLERANCE_BY_ITEMSIZE = {4: 2e-6, 8: 1e-11}  # Relative to a column's norm.
_GOLDEN_RATIO_FRACTION = 0.6180339887498949


class Fingerprint(BaseModel):
    checksum: int = 0
    sums: list[float] = []
    margins: list[float] = []
    """The rounding tolerance of each sum."""


def compute_fingerprint(arrays: Iterable[Chunks]) -> Fingerprint:
    fingerprint = Fingerprint()
    for chunks in arrays:
        if np.iscomplexobj(chunks[0]):
            chunks = [np.column_stack((chunk.real, chunk.imag)) for chunk in chunks]
        is_float = chunks[0].dtype.kind == "f"
        for chunk in chunks:
            exact = np.ascontiguousarray(np.isfinite(chunk) if is_float else chunk)
            fingerprint.checksum = crc32(exact.data, fingerprint.checksum)
        if is_float:
            sums, norms = _compute_sums_and_norms(chunks)
            fingerprint.sums += sums.tolist()
            fingerprint.margins += (_TOLERANCE_BY_ITEMSIZE[chunks[0].itemsize] * norms).tolist()
    return fingerprint


def matches_fingerprint(stored: Fingerprint, current: Fingerprint) -> bool:
    if (stored.checksum, len(stored.sums)) != (current.checksum, len(current.sums)):
        return False
    return bool((np.abs(np.subtract(stored.sums, current.sums)) <= stored.margins).all())


def _compute_sums_and_norms(chunks: Chunks) -> NDArray[np.float64]:
    """Sum a table by column, because a column of large values would mask the others."""
    column_count = chunks[0].shape[1] if chunks[0].ndim == 2 else 1
    totals, row_count = np.zeros((2, column_count)), 0
    for chunk in chunks:
        for rows in iterate_blocks(chunk):
            block = np.nan_to_num(chunk[rows].astype(np.float64), False, 0, 0, 0)
            block = block.reshape(-1, column_count)
            # Each row index has a distinct weight, so that a permutation changes the sum.
            indices = np.arange(row_count, row_count := row_count + len(block))
            weights = (indices * _GOLDEN_RATIO_FRACTION % 1 + 0.5) * (1 - 2 * (indices & 1))
            totals += np.einsum("r,rc->c", weights, block), np.einsum("rc,rc->c", block, block)
    totals[1] **= 0.5
    return totals
