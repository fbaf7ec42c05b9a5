"""Drop-in replacements for standard layers that are faster, or reproducible, on a GPU."""

from math import prod
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from wattflower.training.cpu_kernels.layers import FftConv2d, reorder_pooling, supports_fft

# cuDNN's deterministic gradients take up to 50 times as long as a matrix product for a kernel with
# few input channels, and for inputs with few output pixels.
_MAX_THIN_CHANNELS, _MAX_SMALL_PIXELS = 16, 16
_MAX_PATCH_VALUES = 2**24  # Bounds the memory of the unfolded inputs.


def enable_gpu_layers(network: nn.Module) -> None:
    """Replace layers of `network` in place. Weights keep their names, shapes and values."""
    for layer in network.modules():
        if type(layer) is nn.AdaptiveAvgPool2d and layer.output_size not in (1, (1, 1)):
            layer.__class__ = _MatmulAdaptiveAvgPool2d
        elif type(layer) is nn.Conv2d and _is_plain_convolution(layer):
            layer.__class__ = FftConv2d if _can_use_fft(layer) else _MatmulGradientConv2d
        else:
            reorder_pooling(layer)


def _is_plain_convolution(layer: nn.Conv2d) -> bool:
    is_zero_padded = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return is_zero_padded and (layer.groups, *layer.dilation) == (1, 1, 1)


def _can_use_fft(layer: nn.Conv2d) -> bool:
    """A step cannot wait for the check of a zero bias, so the initial bias decides."""
    has_zero_bias = layer.bias is not None and not layer.bias.all()
    return supports_fft(layer) and layer.weight.dtype == torch.float32 and not has_zero_bias


class _MatmulAdaptiveAvgPool2d(nn.AdaptiveAvgPool2d):
    """torch's backward pass adds overlapping windows atomically, so its rounding varies."""

    def forward(self, input: Tensor) -> Tensor:
        sizes: Any = self.output_size
        for size in (sizes, sizes) if isinstance(sizes, int | None) else sizes:
            identity = torch.eye(input.shape[-2], dtype=input.dtype, device=input.device)
            input = input.mT @ functional.adaptive_avg_pool1d(identity, size or len(identity))
        return input


class _MatmulGradientConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if input.dim() != 4 or torch.is_autocast_enabled():
            return super().forward(input)
        outputs: Tensor = _ConvFunction.apply(input, self.weight, self.bias, self)
        return outputs


class _ConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, images: Tensor, kernel: Tensor, bias: Tensor | None, layer: Any
    ) -> Tensor:
        ctx.save_for_backward(images, kernel)
        ctx.geometry = layer.stride, layer.padding
        return functional.conv2d(images, kernel, bias, *ctx.geometry)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        arguments, is_needed = (*ctx.saved_tensors, gradient, *ctx.geometry), ctx.needs_input_grad
        return (
            _compute_input_gradient(*arguments) if is_needed[0] else None,
            _compute_kernel_gradient(*arguments) if is_needed[1] else None,
            gradient.sum((2, 3)).sum(0) if is_needed[2] else None,  # One sum has few thread blocks.
            None,
        )


def _compute_input_gradient(
    images: Tensor, kernel: Tensor, gradient: Tensor, stride: Any, padding: Any
) -> Tensor:
    if prod(gradient.shape[2:]) > _MAX_SMALL_PIXELS:
        return cast(Tensor, nn.grad.conv2d_input(images.shape, kernel, gradient, stride, padding))
    patches = torch.einsum("fk,nfp->nkp", kernel.flatten(1), gradient.flatten(2))
    return functional.fold(patches, images.shape[2:], kernel.shape[2:], 1, padding, stride)


def _compute_kernel_gradient(
    images: Tensor, kernel: Tensor, gradient: Tensor, stride: Any, padding: Any
) -> Tensor:
    value_count = gradient[:, 0].numel() * kernel[0].numel()
    if images.shape[1] > _MAX_THIN_CHANNELS or value_count > _MAX_PATCH_VALUES:
        return cast(Tensor, nn.grad.conv2d_weight(images, kernel.shape, gradient, stride, padding))
    if any(padding):
        images = functional.pad(images, (padding[1], padding[1], padding[0], padding[0]))
    # `functional.unfold` would launch a kernel per image.
    patches = images.unfold(2, kernel.shape[2], stride[0]).unfold(3, kernel.shape[3], stride[1])
    patches = patches.permute(0, 1, 4, 5, 2, 3).reshape(len(images), kernel[0].numel(), -1)
    return (gradient.flatten(2) @ patches.mT).sum(0).view(kernel.shape)
