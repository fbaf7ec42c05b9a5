"""3x3 and 5x5 convolutions by Winograd's minimal filtering (Lavin and Gray, arXiv 1509.09308).

A tile of 4x4 outputs takes 36 products instead of 144, or 64 instead of 400. They are called terms
here. In the memory layout (height, width, batch, channels), the maps between pixels and terms are
sparse matrices, which include the padding and the overlap of the tiles.
"""

from functools import cache
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wattflower.training.cpu_kernels.fft_convolution import ConvBackward, ConvGeometry, Shape
from wattflower.training.cpu_kernels.matmul import HAS_AVX

#: By the number of terms. These interpolation points have the smallest rounding errors.
_POINTS = {4: (0, 1, -1), 6: (0, 1.5, -1.5, 2 / 3, -2 / 3), 8: (0, 1, -1, 2, -2, 0.5, -0.5)}
_TILE_SIZE = 4
# Outside these measured bounds, the transforms cost more than they save.
_MIN_CHANNELS, _MIN_WEIGHTS_PER_CHANNEL, MIN_TILES = 16, 190, 16
_MAX_IMAGE_PIXELS, _MAX_STRIDED_PIXELS = 32 * 32, 4 * 4
_MAX_IMAGE_VALUES = 2**22  # Bounds the terms that are kept for the backward pass.
_MIN_CHUNK_TILES = 96  # The terms of a few images stay in the cache.


@cache
def supports_kernel(kernel_shape: Shape, geometry: ConvGeometry) -> bool:
    return (
        HAS_AVX
        and kernel_shape[2:] in ((3, 3), (5, 5))
        and min(kernel_shape[:2]) >= _MIN_CHANNELS
        and prod(kernel_shape) >= _MIN_WEIGHTS_PER_CHANNEL * sum(kernel_shape[:2])
        and (geometry.dilation, geometry.groups) == ((1, 1), 1)
        and not isinstance(geometry.padding, str)
        and max(geometry.padding) < kernel_shape[2]
    )


@cache
def is_faster(input_shape: Shape, kernel_shape: Shape, geometry: ConvGeometry) -> bool:
    max_pixels = _MAX_IMAGE_PIXELS if geometry.stride == (1, 1) else _MAX_STRIDED_PIXELS
    if not (
        supports_kernel(kernel_shape, geometry)
        and prod(input_shape[2:]) <= max_pixels
        and prod(input_shape) <= _MAX_IMAGE_VALUES
        and min(np.add(input_shape[2:], np.multiply(geometry.padding, 2))) >= kernel_shape[2]
    ):
        return False
    transform = _create_transforms(input_shape[2:], kernel_shape[2], geometry)[0]
    skips_taps = transform.term_count < prod(kernel_shape[2:])
    return bool(skips_taps or input_shape[0] * transform.tile_count >= MIN_TILES)


def arrange_kernel(kernel: Tensor) -> Tensor:
    """Return `kernel` in the memory layout that `convolve_images` need not copy."""
    return kernel.permute(2, 3, 0, 1).contiguous().permute(2, 3, 0, 1)


def convolve_images(
    images: Tensor, kernel: Tensor, geometry: ConvGeometry
) -> tuple[Tensor, ConvBackward]:
    """Compute `conv2d` without a bias. The channels of a pixel are adjacent in the outputs."""
    transforms = _create_transforms(images.shape[2:], kernel.shape[2], geometry)
    input_map, kernel_map, output_map = transforms
    chunk_tiles = max(_MIN_CHUNK_TILES, 2 * images.shape[1])
    chunk_count = min(len(images), max(1, len(images) * input_map.tile_count // chunk_tiles))
    inputs = [input_map.apply(chunk) for chunk in images.tensor_split(chunk_count)]
    taps = kernel.permute(2, 3, 0, 1)
    weights = (kernel_map @ taps.reshape(kernel_map.shape[1], -1)).view(-1, *kernel.shape[:2])

    def backward(gradient: Tensor, propagates: bool) -> tuple[Tensor | None, Tensor]:
        total, input_gradients = torch.empty_like(weights), []
        for index, chunk in enumerate(gradient.tensor_split(chunk_count)):
            terms = output_map.apply(chunk)
            total.baddbmm_(terms.mT, inputs[index], beta=min(index, 1))
            if propagates:
                input_gradients.append(input_map.apply_adjoint(terms.bmm(weights)))
        kernel_gradient = (kernel_map.T @ total.flatten(1)).view(taps.shape).permute(2, 3, 0, 1)
        return _concatenate_images(input_gradients) if propagates else None, kernel_gradient

    outputs = [output_map.apply_adjoint(terms.bmm(weights.mT)) for terms in inputs]
    return _concatenate_images(outputs), backward


def _concatenate_images(chunks: list[Tensor]) -> Tensor:
    return (torch.cat(chunks) if len(chunks) > 1 else chunks[0]).permute(0, 3, 1, 2)


class _SparseMatrix:
    def __init__(self, dense: NDArray[Any]) -> None:
        rows, columns = dense.nonzero()
        self._column_count, self._columns = dense.shape[1], torch.tensor(columns)
        self._row_offsets = torch.tensor(rows.searchsorted(range(len(dense))))
        self._values = torch.tensor(dense[rows, columns], dtype=torch.float32)

    def __matmul__(self, values: Tensor) -> Tensor:
        """`embedding_bag` is torch's only fast product of a sparse and a dense matrix."""
        arguments = self._columns, self._row_offsets, False, 0, False, self._values
        return torch.embedding_bag(values.view(self._column_count, -1), *arguments)[0]


class _Transform:
    """A linear map from (batch, channels, height, width) to (terms, tiles * batch, channels)."""

    def __init__(self, vertical: NDArray[Any], horizontal: NDArray[Any]) -> None:
        """Each axis has a map of the shape (terms, tiles, pixels)."""
        self._image_size = vertical.shape[2], horizontal.shape[2]
        first = vertical.reshape(-1, vertical.shape[2])
        second = np.kron(np.eye(len(first)).reshape(*vertical.shape[:2], -1), horizontal)
        self.term_count, self.tile_count = second.shape[:2]
        second = second.reshape(-1, second.shape[2])
        self._vertical, self._horizontal = _SparseMatrix(first), _SparseMatrix(second)
        self._adjoints = _SparseMatrix(first.T), _SparseMatrix(second.T)

    def apply(self, images: Tensor) -> Tensor:
        terms = self._horizontal @ (self._vertical @ images.permute(2, 3, 0, 1).contiguous())
        return terms.view(self.term_count, -1, images.shape[1])

    def apply_adjoint(self, terms: Tensor) -> Tensor:
        """Return images with the axes (batch, height, width, channels)."""
        pixels = self._adjoints[0] @ (self._adjoints[1] @ terms)
        return pixels.view(*self._image_size, -1, terms.shape[2]).permute(2, 0, 1, 3)


@cache
def _create_transforms(
    image_size: Shape, kernel_size: int, geometry: ConvGeometry
) -> tuple[_Transform, Tensor, _Transform]:
    """Return A, G and B such that the convolution is Bᵀ (A images * G kernel)."""
    axes = map(_create_axis_maps, image_size, [kernel_size] * 2, geometry.stride, geometry.padding)
    input_maps, kernel_maps, output_maps = zip(*axes, strict=True)
    kernel_map = torch.tensor(np.kron(*kernel_maps), dtype=torch.float32)
    return _Transform(*input_maps), kernel_map, _Transform(*output_maps)


def _create_axis_maps(
    size: int, kernel_size: int, stride: int, padding: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return A and B with the shape (terms, tiles, pixels), and G, for one axis."""
    output_size = (size + 2 * padding - kernel_size) // stride + 1
    tile_size = 1 if stride > 1 or output_size == 1 else 2 if output_size == 2 else _TILE_SIZE
    term_count = tile_size + kernel_size - 1

    def evaluate_powers(count: int) -> NDArray[Any]:
        """The last point is infinity, where a polynomial's value is its leading coefficient."""
        return np.vstack([np.vander(_POINTS[term_count], count, True), np.eye(count)[-1]])

    if tile_size == 1:  # The direct algorithm has one term for each tap.
        a, g, b = np.eye(term_count), np.eye(term_count), np.ones((term_count, 1))
    else:  # The transpose of Toom-Cook's product of polynomials.
        a = np.linalg.inv(evaluate_powers(term_count)).T.round(12)
        g, b = evaluate_powers(kernel_size), evaluate_powers(tile_size)
    starts = range(0, output_size, tile_size)
    inputs = np.stack([a @ np.eye(term_count, size, i * stride - padding) for i in starts], 1)
    outputs = np.stack([b @ np.eye(tile_size, output_size, i) for i in starts], 1)
    is_used = inputs.any((1, 2))  # On a small image, some taps only ever cover padding.
    return inputs[is_used], g[is_used], outputs[is_used]
