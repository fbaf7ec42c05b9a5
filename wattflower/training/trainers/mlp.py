"""SGD on MLPs with explicit gradients: on many clients at once, or in dual form."""

from itertools import chain, pairwise

import torch
from torch import Tensor

from wattflower.config.train import Train
from wattflower.training.cpu_kernels.matmul import multiply_transposed
from wattflower.training.optimizers import compute_clip_factors
from wattflower.training.trainers.base import Schedules, Trainer, TrainingContext

type Layer = tuple[Tensor, Tensor]  # Weights (clients, out, in) and biases (clients, 1, out).
#: A layer, its inputs, and the loss gradient at its outputs.
type LayerGradient = tuple[Layer, Tensor, Tensor]

_MAX_DUAL_SHARD_SIZE = 8192  # Its Gram matrix takes 268 MB.


class StackedMlpTrainer(Trainer):
    """Steps several clients at once, because a small model's step is mostly Python overhead."""

    is_vectorized = True
    supported_features = frozenset({"clip_norm", "regression"})

    @classmethod
    def get_max_group_size(cls, context: TrainingContext, train: Train, sizes: list[int]) -> int:
        if context.device.is_gpu and context.get_required_features(train):
            return 0  # CUDA graphs take these.
        is_compute_bound = context.is_compute_bound(train.batch_size)
        return context.max_group_size if context.analysis.mlp_widths and not is_compute_bound else 0

    def train_group(
        self, initial: Tensor, results: Tensor, schedules: Schedules, train: Train
    ) -> Tensor:
        active_layers = layers = _load_layers(self.context, initial)
        batch_size = max(schedule.sizes[0] for schedule in schedules)
        active_totals = totals = initial.new_zeros(len(schedules), batch_size, 1)
        for inputs, labels, mask, scales in self.context.loader.iterate_padded_batches(schedules):
            if (count := labels.shape[0]) < active_totals.shape[0]:
                active_layers = [(weight[:count], bias[:count]) for weight, bias in layers]
                active_totals = totals[:count]
            (weight, bias), *tail = active_layers
            inputs = inputs.flatten(2)
            hidden = torch.baddbmm(bias, inputs, weight.mT)
            gradient, tail_gradients, negated_losses = _backpropagate_layers(
                self.context, tail, hidden, labels, scales
            )
            _update_layers([*tail_gradients, ((weight, bias), inputs, gradient)], train)
            active_totals.addcmul_(negated_losses, mask)
        _store_layers(self.context, layers, results)
        return -totals.sum((1, 2))


class DualMlpTrainer(Trainer):
    """The first layer's update lies in the span of the client's inputs X, so W = W0 + AᵀX.

    With X Xᵀ and X W0ᵀ precomputed, a step's cost depends on the shard size, not the input width.
    """

    @classmethod
    def get_max_group_size(cls, context: TrainingContext, train: Train, sizes: list[int]) -> int:
        if not context.analysis.mlp_widths or (size := sizes[0]) > _MAX_DUAL_SHARD_SIZE:
            return 0
        (fan_in, fan_out, *_), sample_count = context.analysis.mlp_widths, train.samples(size)
        dual_cost = size * fan_in * (size + 2 * fan_out) + sample_count * size * fan_out
        return int(dual_cost < 0.8 * (2 * sample_count * fan_in * fan_out))

    def train_group(
        self, initial: Tensor, results: Tensor, schedules: Schedules, train: Train
    ) -> Tensor:
        [(shard, indices, sizes, *_)], rate = schedules, train.learning_rate
        (weight, bias), *tail = layers = _load_layers(self.context, initial)
        x, y = self.context.loader.normalize_inputs(shard.x).flatten(1), shard.y.view(1, -1, 1)
        gram = multiply_transposed(x, x).add_(1)  # The bias is the weight of a constant input of 1.
        initial_hidden = multiply_transposed(x, weight[0], bias[0, 0])
        coefficients, total_loss = torch.zeros_like(initial_hidden), x.new_zeros(())
        for rows in torch.from_numpy(indices).to(x.device).split(sizes):
            hidden = multiply_transposed(gram.index_select(0, rows), coefficients.T)
            hidden += initial_hidden.index_select(0, rows)
            labels, scale = y[:, rows], 1 / len(rows)
            gradient, tail_gradients, negated_losses = _backpropagate_layers(
                self.context, tail, hidden[None], labels, scale
            )
            _update_layers(tail_gradients, train)
            coefficients.index_add_(0, rows, gradient[0], alpha=-rate)
            total_loss -= negated_losses.sum()
        weight[0] += multiply_transposed(coefficients.T, x.T)
        bias[0] += coefficients.sum(0)
        _store_layers(self.context, layers, results)
        return total_loss[None]


def _view_parameters(context: TrainingContext, rows: Tensor) -> list[Tensor]:
    shapes = [s for n, out in pairwise(context.analysis.mlp_widths) for s in ((out, n), (1, out))]
    chunks = rows.split([height * width for height, width in shapes], dim=1)
    return [chunk.unflatten(1, shape) for chunk, shape in zip(chunks, shapes, strict=True)]


def _load_layers(context: TrainingContext, rows: Tensor) -> list[Layer]:
    views = _view_parameters(context, rows)
    copies = [view.clone(memory_format=torch.contiguous_format) for view in views]
    return list(zip(copies[::2], copies[1::2], strict=True))


def _store_layers(context: TrainingContext, layers: list[Layer], rows: Tensor) -> None:
    for view, parameter in zip(_view_parameters(context, rows), chain(*layers), strict=True):
        view.copy_(parameter)


def _backpropagate_layers(
    context: TrainingContext,
    layers: list[Layer],
    hidden: Tensor,
    labels: Tensor,
    scales: Tensor | float,
) -> tuple[Tensor, list[LayerGradient], Tensor]:
    """Return the gradients at `hidden` and of the `layers` after it, and the negated losses."""
    outputs, activations, gradients = hidden, [], []
    for weight, bias in layers:
        activations.append(outputs.relu_())
        outputs = torch.baddbmm(bias, outputs, weight.mT)
    gradient, negated_losses = context.config.task.compute_gradient(outputs, labels, scales)
    for layer, inputs in zip(layers[::-1], activations[::-1], strict=True):
        gradients.append((layer, inputs, gradient))
        gradient = torch.ops.aten.threshold_backward.default(gradient.bmm(layer[0]), inputs, 0)
    return gradient, gradients, negated_losses


def _update_layers(gradients: list[LayerGradient], train: Train) -> None:
    """Only clipping needs the weight gradients as tensors."""
    if not train.clip_norm:
        for (weight, bias), inputs, gradient in gradients:
            weight.baddbmm_(gradient.mT, inputs, alpha=-train.learning_rate)
            bias.sub_(gradient.sum(1, keepdim=True), alpha=train.learning_rate)
        return
    directions = [d for _, x, g in gradients for d in (g.mT.bmm(x), g.sum(1, keepdim=True))]
    norms = torch.stack([torch.linalg.vector_norm(d, dim=(1, 2), keepdim=True) for d in directions])
    factors = compute_clip_factors(torch.linalg.vector_norm(norms, dim=0), train.clip_norm)
    parameters = chain.from_iterable(layer for layer, _, _ in gradients)
    for parameter, direction in zip(parameters, directions, strict=True):
        parameter.addcmul_(direction, factors, value=-train.learning_rate)
