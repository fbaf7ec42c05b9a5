"""Drop-in replacements for standard layers that compute the same function faster on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_input, conv2d_weight

from wattflower.models.builder import has_forward_hooks
from wattflower.training.cpu_kernels import fft_convolution as fft
from wattflower.training.cpu_kernels import matmul, winograd
from wattflower.training.cpu_kernels.packed_text import PackedTextEncoder, supports_packing

_PADDED_3X3 = {"kernel_size": (3, 3), "padding": (1, 1), "dilation": (1, 1), "groups": 1}
_POOL_2X2 = {"kernel_size": 2, "stride": 2, "padding": 0, "dilation": 1, "return_indices": False}


def enable_fast_kernels(network: nn.Module, channels_last: bool) -> None:
    """Replace layers of `network` in place. Weights keep their names, shapes, values and layout."""
    for layer in list(network.modules()):
        is_conv = type(layer) is nn.Conv2d and layer.padding_mode == "zeros"
        settings = vars(layer).items()
        if matmul.ONEDNN and type(layer) is nn.Linear:
            layer.__class__ = matmul.OneDnnLinear
        elif channels_last and is_conv:
            layer.__class__ = _ChannelsLastConv2d
        elif is_conv and settings >= _PADDED_3X3.items():
            layer.__class__ = _SinglePixelConv2d
        elif channels_last and type(layer) is nn.Flatten:
            layer.register_forward_pre_hook(_keep_gradient_channels_last)
        elif channels_last and type(layer) is nn.MaxPool2d and settings >= _POOL_2X2.items():
            layer.__class__ = _MaxPool2x2
        elif supports_packing(layer):
            layer.__class__ = PackedTextEncoder
        else:
            reorder_pooling(layer)


def reorder_pooling(layer: nn.Module) -> None:
    """If `layer` is a sequence in which max pooling follows a ReLU, make it pool first."""
    if type(layer) is nn.Sequential and any(map(_is_relu_then_pool, layer, layer[1:])):
        layer.__class__ = _PoolFirstSequential


def convert_conv_weights(network: nn.Module) -> nn.Module:
    """Store each convolution's weights in the layout that it would otherwise copy them to."""
    for layer in network.modules():
        if type(layer) is _ChannelsLastConv2d and supports_winograd(layer):
            layer.weight.data = winograd.arrange_kernel(layer.weight.data)
        elif isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
    return network


def select_convolution(
    images: Tensor, kernel: Tensor, bias: Tensor | None, geometry: fft.ConvGeometry
) -> fft.Convolve | None:
    """Return an algorithm with fewer multiplications than torch's, if one is faster."""
    for algorithm in (fft, winograd) if images.is_cpu else (fft,):
        if algorithm.is_faster(images.shape, kernel.shape, geometry):
            # With a zero bias, a blank region yields exactly 0. Rounding would activate its ReLU.
            has_zero_bias = images.is_cpu and bias is not None and not bias.all()
            return None if has_zero_bias else algorithm.convolve_images
    return None


def to_channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


def _keep_gradient_channels_last(_: nn.Module, inputs: tuple[Tensor]) -> None:
    """Prevent the backward pass of earlier layers from mixing two memory layouts."""
    images = inputs[0]
    if images.requires_grad and images.dim() == 4 and not images.is_contiguous():
        images.register_hook(to_channels_last)


def _get_geometry(layer: Any) -> fft.ConvGeometry:
    return fft.ConvGeometry(layer.stride, layer.padding, layer.dilation, layer.groups)


def supports_fft(layer: Any) -> bool:
    return fft.supports_kernel(layer.weight.shape, _get_geometry(layer))


def supports_winograd(layer: Any) -> bool:
    return winograd.supports_kernel(layer.weight.shape, _get_geometry(layer))


class FftConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        geometry = _get_geometry(self)
        convolve = _is_plain_batch(input) and select_convolution(
            input, self.weight, self.bias, geometry
        )
        if not convolve:
            return self._convolve_directly(input)
        outputs: Tensor = _ConvFunction.apply(input, self.weight, geometry, convolve)
        return outputs if self.bias is None else outputs.add_(self.bias[:, None, None])

    def _convolve_directly(self, images: Tensor) -> Tensor:
        return super().forward(images)


class _ChannelsLastConv2d(FftConv2d):
    def _convolve_directly(self, images: Tensor) -> Tensor:
        """The outputs inherit the kernel's layout."""
        kernel = self.weight.to(memory_format=torch.channels_last)
        outputs: Tensor = self._conv_forward(images, kernel, self.bias)
        return outputs


def _is_plain_batch(images: Tensor) -> bool:
    """`_ConvFunction` supports neither autocast nor the transforms of `torch.func`."""
    is_transformed = torch._C._are_functorch_transforms_active()
    is_autocast = torch.is_autocast_enabled(images.device.type)
    return images.dim() == 4 and len(images) > 0 and not (is_transformed or is_autocast)


class _ConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, images: Tensor, kernel: Tensor, geometry: fft.ConvGeometry, convolve: fft.Convolve
    ) -> Tensor:
        outputs, ctx.compute_gradients = convolve(images, kernel, geometry)
        ctx.geometry = geometry
        ctx.save_for_backward(images, kernel)
        layout = torch.channels_last if images.is_cpu else torch.contiguous_format
        # Autograd forbids modifying a view in place, which a detached tensor is not.
        return outputs.contiguous(memory_format=layout).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return *ctx.compute_gradients(gradient, ctx.needs_input_grad[0]), None, None
        # The loss contains this gradient, so it must be differentiable.
        images, kernel = ctx.saved_tensors
        to_input = conv2d_input(images.shape, kernel, gradient, *ctx.geometry)
        return to_input, conv2d_weight(images, kernel.shape, gradient, *ctx.geometry), None, None


class _SinglePixelConv2d(nn.Conv2d):
    """Deep networks reduce small images to 1x1, where only a padded kernel's center contributes."""

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[-2:] != (1, 1):
            return super().forward(input)
        center = self.weight[..., 1, 1].contiguous()
        return nn.functional.linear(input.flatten(-3), center, self.bias)[..., None, None]


class _MaxPool2x2(nn.MaxPool2d):
    """Skips the argmax indices that torch computes even during evaluation."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or input.shape[-1] % 2 or input.shape[-2] % 2:
            pooled: Tensor = super().forward(input)
            return pooled
        rows = torch.maximum(input[..., ::2, :], input[..., 1::2, :])
        return torch.maximum(rows[..., ::2], rows[..., 1::2])


class _PoolFirstSequential(nn.Sequential):
    """ReLU and max pooling commute, and pooling first reduces ReLU's input to a quarter."""

    def forward(self, input: Tensor) -> Tensor:
        layers = list(self)
        while layers:
            layer = layers.pop(0)
            if layers and _is_relu_then_pool(layer, layers[0]):
                # Unlike relu, threshold lets later layers overwrite its output, as pooling does.
                input = nn.functional.threshold(layers.pop(0)(input), 0, 0)
            else:
                input = layer(input)
        return input


def _is_relu_then_pool(first: nn.Module, second: nn.Module) -> bool:
    has_hooks = has_forward_hooks(first) or has_forward_hooks(second)
    is_pool = type(second) in (nn.MaxPool2d, _MaxPool2x2) and not second.return_indices
    return type(first) is nn.ReLU and is_pool and not has_hooks
