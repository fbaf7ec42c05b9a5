"""Input normalization, fitted to the training samples. `method` is the value of `data.scale`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wattflower.data.dataset import iterate_blocks, needs_float64
from wattflower.data.samples import Scaling

type Array = NDArray[Any]


def fit_scaling(x: Array, method: str, precision: str = "auto") -> Scaling:
    return create_scaling(*compute_statistics(x, method), x.shape[1:], precision)


def compute_statistics(x: Array, method: str) -> tuple[Array, Array]:
    """Return the offset and scale of each channel or feature of `x`."""
    x = x.reshape(*x.shape[:2], -1)
    return _compute_mean_and_std(x) if method == "standard" else _compute_midpoint_and_radius(x)


def pool_statistics(
    offsets: Array, scales: Array, sizes: Array, method: str
) -> tuple[Array, Array]:
    """Return the offset and scale of the union of several shards, from one row per shard.

    `sizes` has one count per shard, or one per shard and feature.
    """
    if method != "standard":
        bounds = np.concatenate([offsets - scales, offsets + scales])
        return _compute_midpoint_and_radius(bounds[..., None])
    # Shifting by the first offset keeps the scale of a constant feature exactly 0.
    offset = offsets[0] + np.average(offsets - offsets[0], axis=0, weights=sizes)
    return offset, np.sqrt(np.average(scales**2 + (offsets - offset) ** 2, axis=0, weights=sizes))


def create_scaling(offset: Array, scale: Array, shape: tuple[int, ...], precision: str) -> Scaling:
    """Return a `Scaling` that broadcasts against a sample of `shape`."""
    shape = (-1,) + (1,) * (len(shape) - 1)
    scale = np.where(scale == 0, 1, scale)  # The offset alone maps a constant feature to 0.
    is_float64 = precision == "auto" and needs_float64(offset, scale).any()
    dtype: type[np.floating] = np.float64 if is_float64 else np.float32
    return Scaling(offset.astype(dtype).reshape(shape), scale.astype(dtype).reshape(shape))


def _compute_mean_and_std(x: Array) -> tuple[Array, Array]:
    # Shifting by a value of the data avoids cancellation, and gives exactly 0 for a constant.
    origin = x[0, :, 0].astype(np.float64)
    total, squares = np.zeros_like(origin), np.zeros_like(origin)
    for rows in iterate_blocks(x):
        block = x[rows].astype(np.float64)
        block -= origin[:, None]
        total += np.einsum("scv->c", block)
        squares += np.einsum("scv,scv->c", block, block)
    count = x.size / len(origin)
    return origin + total / count, np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))


def _compute_midpoint_and_radius(x: Array) -> tuple[Array, Array]:
    low, high = x.min(0).min(1).astype(np.float64), x.max(0).max(1).astype(np.float64)
    return (high + low) / 2, (high - low) / 2
