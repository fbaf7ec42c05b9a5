"""Training with explicit gradients for a sequence of standard layers on a CPU.

Each operation returns its outputs and a backward function, which passes its weights' gradients to
an `Update` and returns the input gradient. Shapes follow torch, and each operation uses its fastest
memory layout.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod

import torch
from torch import Tensor

from wattflower.config.train import Train
from wattflower.models.weights import flatten_tensors, unflatten_tensors
from wattflower.training.cpu_kernels import fft_convolution as fft
from wattflower.training.cpu_kernels import matmul, winograd
from wattflower.training.cpu_kernels.dropout import MaskStream
from wattflower.training.cpu_kernels.fft_convolution import ConvBackward, ConvGeometry
from wattflower.training.cpu_kernels.layers import select_convolution, to_channels_last
from wattflower.training.model_analysis import LayerSpec
from wattflower.training.optimizers import BUILTIN_FEATURES, create_builtin_optimizer
from wattflower.training.trainers.base import Schedules, Trainer, TrainingContext

type ForwardResult = tuple[Tensor, Callable[[Tensor], Tensor]]
#: Receives a parameter and its gradient.
type Update = Callable[[Tensor, Tensor], object]

_NO_GRADIENT = torch.empty(0)  # The input gradient of the first layer.
_OPTIMIZER_FEATURES = BUILTIN_FEATURES | {"gradient_offset"}
_aten = torch.ops.aten


class ManualBackpropTrainer(Trainer):
    devices = frozenset({"cpu"})
    supported_features = _OPTIMIZER_FEATURES | {
        "keep_optimizer_state",
        "augment",
        "label_smoothing",
        "regression",
    }

    @classmethod
    def get_max_group_size(cls, context: TrainingContext, train: Train, sizes: list[int]) -> int:
        return 1 if context.analysis.layers and not context.needs_global_rng else 0

    @torch.inference_mode()
    def train_group(
        self, initial: Tensor, results: Tensor, schedules: Schedules, train: Train
    ) -> Tensor:
        layers, [schedule] = self.context.analysis.layers, schedules
        parameters = [p for layer in layers for p in _allocate_parameters(layer, schedule.sizes[0])]
        unflatten_tensors(initial[0], parameters)
        optimizer, negated_losses = create_builtin_optimizer(parameters, train), []
        optimizer.load_state(schedule.optimizer_state)
        gradients: dict[Tensor, Tensor] = {}
        operations = list(self._create_operations(parameters, train, gradients, schedule.seed))
        for x, y in self.context.loader.iterate_batches(schedule):
            backward_functions = []
            for operation in operations:
                x, backward = operation(x)
                backward_functions.append(backward)
            gradient, negated_loss = self.context.config.task.compute_gradient(
                x, y.view(len(y), -1), 1 / len(y), train.label_smoothing
            )
            while backward_functions:
                gradient = backward_functions.pop()(gradient)
            if gradients:
                optimizer.apply_gradients([gradients.pop(parameter) for parameter in parameters])
            negated_losses.append(negated_loss)
        optimizer.store_state(schedule.optimizer_state)
        flatten_tensors(parameters, results[0])
        return -torch.cat(negated_losses).sum(0)

    def _create_operations(
        self, parameters: Sequence[Tensor], train: Train, gradients: dict[Tensor, Tensor], seed: int
    ) -> Iterator[Callable[[Tensor], ForwardResult]]:
        """Plain SGD updates each layer at once. Any other optimizer needs all `gradients`."""
        is_plain_sgd = not self.context.get_required_features(train) & _OPTIMIZER_FEATURES
        sgd_rate = train.learning_rate if is_plain_sgd else None
        update: Update = partial(Tensor.sub_, alpha=sgd_rate) if sgd_rate else gradients.__setitem__
        layers, masks = self.context.analysis.layers, MaskStream(seed)
        for depth, layer in enumerate(layers):
            weight, bias = parameters[2 * depth : 2 * depth + 2]
            if layer.geometry:
                yield partial(_apply_conv, layer.geometry, weight, bias, update, depth > 0)
            else:
                yield partial(_apply_dense, weight, update, sgd_rate, depth > 0)
            if layer.pooling:  # Pooling first reduces the input of the bias and ReLU to a quarter.
                yield partial(_apply_pooling, layer.pooling)
            yield partial(_apply_bias, bias, layer.has_relu, update)
            if layer.geometry and not layers[depth + 1].geometry:
                yield _apply_flatten
            if layer.dropout:
                yield partial(_apply_dropout, masks, layer.dropout)


def _allocate_parameters(layer: LayerSpec, batch_size: int) -> tuple[Tensor, Tensor]:
    weight, bias = torch.empty(layer.weight_shape), torch.empty(layer.weight_shape[0])
    if not layer.geometry:
        return weight, bias
    shapes = (batch_size, *layer.input_shape), layer.weight_shape, layer.geometry
    if fft.is_faster(*shapes):
        return fft.to_fourier_layout(weight), bias
    if winograd.is_faster(*shapes):
        return winograd.arrange_kernel(weight), bias
    return weight.to(memory_format=torch.channels_last), bias


def _apply_conv(
    conv: ConvGeometry, kernel: Tensor, bias: Tensor, update: Update, propagates: bool, x: Tensor
) -> ForwardResult:
    patch_value_count = len(x) * x.shape[2] * x.shape[3] * prod(kernel.shape[1:])
    is_plain_first_layer = not propagates and (*conv.dilation, conv.groups) == (1, 1, 1)
    convolve: fft.Convolve = _convolve_patches
    if not is_plain_first_layer or patch_value_count > matmul.CACHED_VALUES:
        convolve = select_convolution(x, kernel, bias, conv) or _convolve_aten
    outputs, compute_gradients = convolve(x, kernel, conv)

    def backward(gradient: Tensor) -> Tensor:
        input_gradient, kernel_gradient = compute_gradients(gradient, propagates)
        update(kernel, kernel_gradient)
        return _NO_GRADIENT if input_gradient is None else input_gradient

    return outputs, backward


def _convolve_aten(x: Tensor, kernel: Tensor, conv: ConvGeometry) -> tuple[Tensor, ConvBackward]:
    settings = conv.stride, conv.padding, conv.dilation, False, (0, 0), conv.groups
    arguments = to_channels_last(x), kernel, None, *settings

    def backward(gradient: Tensor, propagates: bool) -> tuple[Tensor | None, Tensor]:
        output = _aten.convolution_backward.default(gradient, *arguments, (propagates, True, False))
        return output[0], output[1]

    return _aten.convolution.default(*arguments), backward


def _convolve_patches(x: Tensor, kernel: Tensor, conv: ConvGeometry) -> tuple[Tensor, ConvBackward]:
    """A small first layer is one matrix product, which has less overhead than oneDNN."""
    patches = x.permute(1, 2, 3, 0)
    if any(conv.padding):
        patches = torch.nn.functional.pad(
            patches, [0, 0, *conv.padding[1:] * 2, *conv.padding[:1] * 2]
        )
    patches = patches.contiguous().unfold(1, kernel.shape[2], conv.stride[0])
    patches = patches.unfold(2, kernel.shape[3], conv.stride[1]).permute(0, 4, 5, 1, 2, 3)
    columns = patches.reshape(prod(kernel.shape[1:]), -1)

    def backward(gradient: Tensor, _propagates: bool) -> tuple[None, Tensor]:
        rows = gradient.permute(2, 3, 0, 1).reshape(-1, len(kernel))
        return None, columns.mm(rows).T.reshape(kernel.shape)

    outputs = columns.T.mm(kernel.flatten(1).T)
    return outputs.view(*patches.shape[3:], -1).permute(2, 3, 0, 1), backward


def _apply_flatten(images: Tensor) -> ForwardResult:
    # To and from the Fourier layout, converting via channels-last is faster than a single copy.
    rows, shape = to_channels_last(images).flatten(1).contiguous(), images.shape
    return rows, lambda gradient: to_channels_last(gradient.view(shape))


def _apply_dense(
    weight: Tensor, update: Update, sgd_rate: float | None, propagates: bool, x: Tensor
) -> ForwardResult:
    rows = x.flatten(1)

    def backward(gradient: Tensor) -> Tensor:
        if sgd_rate and propagates:
            return matmul.backpropagate_and_update(weight, rows, gradient, sgd_rate)
        result = matmul.multiply_transposed(gradient, weight.T) if propagates else _NO_GRADIENT
        if sgd_rate:  # The fused update does not materialize the weight gradient.
            matmul.accumulate_product(weight, gradient.T * -sgd_rate, rows.T)
        else:
            update(weight, matmul.multiply_transposed(gradient.T, rows.T))
        return result

    return matmul.apply_linear(rows, weight), backward


def _apply_pooling(settings: tuple[object, ...], images: Tensor) -> ForwardResult:
    # In the Fourier layout, the batch is one channels-last image with many channels.
    to_planes = _to_single_image if images.stride(0) < images.stride(3) else to_channels_last
    planes = to_planes(images)
    pooled, indices = _aten.max_pool2d_with_indices.default(planes, *settings)
    # The closure captures only shapes, so that `images` is freed and does not occupy the caches.
    shape, layout = images.shape, (planes.shape, planes.stride())

    def backward(gradient: Tensor) -> Tensor:
        result, unpool = torch.empty_strided(*layout), _aten.max_pool2d_with_indices_backward
        unpool.grad_input(to_planes(gradient), result, *settings, indices, grad_input=result)
        return result.view(shape)

    return pooled.view(shape[:2] + pooled.shape[2:]), backward


def _apply_bias(bias: Tensor, has_relu: bool, update: Update, x: Tensor) -> ForwardResult:
    spatial_axes = range(2, x.dim())
    x.add_(bias.view(-1, *[1 for _ in spatial_axes]))

    def backward(gradient: Tensor) -> Tensor:
        if has_relu:
            relu_backward = _aten.threshold_backward.grad_input
            gradient = relu_backward(gradient, x, 0, grad_input=torch.empty_like(x))
        update(bias, gradient.sum((0, *spatial_axes)))
        return gradient

    return x.relu_() if has_relu else x, backward


def _apply_dropout(masks: MaskStream, probability: float, x: Tensor) -> ForwardResult:
    """It may overwrite the outputs that a ReLU saved, since it zeroes the same gradients."""
    mask = masks.draw_mask(x.shape, probability)
    return x.mul_(mask), lambda gradient: gradient.mul_(mask)


def _to_single_image(images: Tensor) -> Tensor:
    pixels = images.permute(2, 3, 0, 1).contiguous()
    return pixels.view(1, *images.shape[2:], -1).permute(0, 3, 1, 2)
