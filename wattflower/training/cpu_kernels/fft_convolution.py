"""5x5 convolutions over many channels, with about a seventh of the multiplications.

In the frequency domain a convolution is one complex matrix product per frequency, which Gauss's
algorithm reduces to three real products, called terms here. In the Fourier layout, (height, width,
batch, channels) in memory, the transforms are also a few large matrix products.
"""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from wattflower.training.cpu_kernels.matmul import HAS_AVX, multiply_batched, multiply_transposed

_SIZE = 5  # The kernel's height and width.
# Outside these measured bounds, the transforms cost more than they save.
_MIN_CHANNELS, _MIN_CHANNEL_PAIRS, _IMAGE_SIZES = 16, 1000, range(7, 33)
_MIN_IMAGES_PER_THREAD, _MIN_MACS_PER_THREAD = 8, 6e7
_MAX_TRANSFORMED_KERNEL_VALUES = 2**23

type Shape = tuple[int, ...]
#: Maps the output gradient to the input gradient, if the flag requests it, and the kernel gradient.
type ConvBackward = Callable[[Tensor, bool], tuple[Tensor | None, Tensor]]
type Convolve = Callable[[Tensor, Tensor, ConvGeometry], tuple[Tensor, ConvBackward]]


class ConvGeometry(NamedTuple):
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int = 1


@cache
def supports_kernel(kernel_shape: Shape, geometry: ConvGeometry) -> bool:
    return (
        HAS_AVX
        and kernel_shape[2:] == (_SIZE, _SIZE)
        and min(kernel_shape[:2]) >= _MIN_CHANNELS
        and prod(kernel_shape[:2]) >= _MIN_CHANNEL_PAIRS
        and geometry in [ConvGeometry((1, 1), (padding, padding), (1, 1)) for padding in range(3)]
    )


def is_faster(input_shape: Shape, kernel_shape: Shape, geometry: ConvGeometry) -> bool:
    batch_size, channel_count, height, width = input_shape
    per_thread, border = batch_size / torch.get_num_threads(), _SIZE - 1 - 2 * geometry.padding[0]
    mac_count = per_thread * (height - border) * (width - border) * prod(kernel_shape)
    return (
        supports_kernel(kernel_shape, geometry)
        and (height in _IMAGE_SIZES and width in _IMAGE_SIZES)
        and (per_thread >= _MIN_IMAGES_PER_THREAD and mac_count >= _MIN_MACS_PER_THREAD)
        and 1.5 * height * width * channel_count * kernel_shape[0] <= _MAX_TRANSFORMED_KERNEL_VALUES
    )


def to_fourier_layout(kernel: Tensor) -> Tensor:
    return kernel.permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1)


def convolve_images(
    images: Tensor, kernel: Tensor, geometry: ConvGeometry
) -> tuple[Tensor, ConvBackward]:
    """Compute `conv2d` without a bias. The outputs are in the Fourier layout."""
    transforms = _create_transforms(*images.shape[2:], geometry.padding[0], images.device)
    input_map, kernel_map, output_map = transforms
    filter_count, channel_count = kernel.shape[:2]
    inputs = input_map.apply(images)
    weights = multiply_transposed(kernel_map, kernel.transpose(0, 1).reshape(-1, _SIZE**2))
    weights = weights.view(-1, channel_count, filter_count)

    def backward(gradient: Tensor, propagates: bool) -> tuple[Tensor | None, Tensor]:
        terms, input_gradient = output_map.apply(gradient), None
        if propagates:
            input_gradient = input_map.apply_adjoint(multiply_batched(terms, weights.mT))
        taps = multiply_transposed(kernel_map.T, multiply_batched(inputs.mT, terms).flatten(1).T)
        return input_gradient, taps.view(_SIZE, _SIZE, -1, filter_count).permute(3, 2, 0, 1)

    return output_map.apply_adjoint(multiply_batched(inputs, weights)), backward


class _Transform(NamedTuple):
    """A linear map from (batch, channels, height, width) to (terms, batch, channels)."""

    horizontal: Tensor  # Maps a row's pixels to the real, then imaginary, parts of its spectrum.
    vertical: Tensor  # Maps both parts of one horizontal frequency in all rows to its terms.

    def apply(self, images: Tensor) -> Tensor:
        pixels = images.permute(2, 3, 0, 1).reshape(*images.shape[2:], -1)
        spectra = multiply_batched(self.horizontal, pixels).view(2 * len(pixels), -1)
        return multiply_transposed(self.vertical, spectra.T).view(-1, *images.shape[:2])

    def apply_adjoint(self, terms: Tensor) -> Tensor:
        spectra = multiply_transposed(self.vertical.T, terms.view(len(self.vertical), -1).T)
        spectra = spectra.view(-1, len(self.horizontal), prod(terms.shape[1:]))
        pixels = multiply_batched(self.horizontal.T, spectra)
        return pixels.view(len(pixels), -1, *terms.shape[1:]).permute(2, 3, 0, 1)


@cache
def _create_transforms(
    height: int, width: int, pad: int, device: torch.device
) -> tuple[_Transform, Tensor, _Transform]:
    """Return A, G and B such that the convolution is Bᵀ (A images * G kernel)."""
    # Each period includes one side's padding, so wrapped values fall on zeros. The horizontal
    # frequencies are shifted by half a bin, so each also represents its conjugate.
    y_bins, x_bins = height + pad, -(-(width + pad) // 2)
    y_frequency, x_frequency = np.arange(y_bins) / y_bins, (np.arange(x_bins) + 0.5) / (2 * x_bins)

    def create_transform(ys: ArrayLike, xs: ArrayLike, factors: list[complex]) -> _Transform:
        """Transform the pixels at `ys` and `xs`. A term is Re(frequency component * factor)."""
        phases = np.outer(x_frequency, np.asarray(xs)), np.outer(y_frequency, np.asarray(ys))
        x_basis, y_basis = (np.exp(-2j * np.pi * phase) for phase in phases)
        terms = np.kron(np.array(factors)[:, None], np.kron(y_basis, [1, 1j]))
        horizontal = np.vstack([x_basis.real, x_basis.imag])
        return _Transform(*(torch.tensor(m).float().to(device) for m in (horizontal, terms.real)))

    # Gauss: (a + bi)(c + di) = (a + b) c (1 + i) + a (d - c) i - b (c + d).
    taps, border = pad - np.arange(_SIZE), _SIZE - 1 - 2 * pad
    kernel_map = create_transform(taps, taps, [z / (y_bins * x_bins) for z in (1, -1 - 1j, 1 - 1j)])
    unit_kernels = torch.eye(_SIZE**2, device=device).view(1, -1, _SIZE, _SIZE)
    # The blocking copies of the last transform complete this matrix for all CUDA streams.
    return (
        create_transform(range(height), range(width), [1 - 1j, 1, -1j]),
        kernel_map.apply(unit_kernels)[:, 0],
        create_transform(range(height - border), range(width - border), [1 - 1j, -1j, -1]),
    )
