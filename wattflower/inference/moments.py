"""Statistics of the inputs or outputs of layers on training samples."""

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from wattflower.inference.fidelity import Fidelity

_BATCH_SIZE = 64


class Moments:
    """Moments over samples and positions, of shape (groups, rows, rows) or (groups, rows, 1)."""

    def __init__(self, group_count: int, row_count: int, channel_axis: int) -> None:
        self._shape, self._axis = (group_count, row_count), channel_axis
        self._count = 0
        self._sum = torch.zeros(*self._shape, 1, dtype=torch.float64)
        self._squares = torch.zeros(*self._shape, row_count, dtype=torch.float64)
        self.sensitivity = torch.zeros_like(self._squares)
        """The summed outer products of the gradient of `Fidelity.compute_margins`."""

    @property
    def mean(self) -> Tensor:
        return self._sum / self._count

    @property
    def mean_squares(self) -> Tensor:
        return self._squares / self._count

    @property
    def covariance(self) -> Tensor:
        return self.mean_squares - self.mean @ self.mean.mT

    def add_batch(self, values: Tensor, gradients: Tensor) -> None:
        values, gradients = self._flatten_positions(values), self._flatten_positions(gradients)
        self._count += values.shape[-1]
        self._sum += values.sum(-1, keepdim=True)
        self._squares += values @ values.mT
        self.sensitivity += gradients @ gradients.mT

    def _flatten_positions(self, tensor: Tensor) -> Tensor:
        dtype = torch.promote_types(tensor.dtype, torch.float32)
        return tensor.to(dtype).movedim(self._axis, 0).reshape(*self._shape, -1)


@torch.enable_grad()
def collect_moments(
    network: nn.Module,
    shapes: Mapping[str, tuple[int, int]],
    side: Literal["input", "output"],
    inputs: Tensor,
    fidelity: Fidelity,
) -> dict[str, Moments]:
    """`shapes` has the group count and row count at `side` of each layer, by its name."""
    network = deepcopy(network).requires_grad_(False)
    moments: dict[str, Moments] = {}
    calls: list[tuple[str, Tensor, Tensor]] = []

    def add_probe(name: str, _: nn.Module, args: tuple[Tensor], *output: Tensor) -> Tensor:
        [value] = output or args
        probe = torch.zeros_like(value, requires_grad=True)
        calls.append((name, value.detach(), probe))
        return value + probe  # A copy, so a later in-place activation cannot modify `value`.

    for name, shape in shapes.items():
        module = network.get_submodule(name)
        moments[name] = Moments(*shape, -1 if isinstance(module, nn.Linear) else 1)
        if side == "input":
            module.register_forward_pre_hook(partial(add_probe, name))
        else:
            module.register_forward_hook(partial(add_probe, name))
    for batch in inputs.split(_BATCH_SIZE) if shapes else ():
        # The margin depends on no probe if the model calls all of the layers under `no_grad`.
        margin = fidelity.compute_margins(network(batch)).sum().requires_grad_()
        gradients = torch.autograd.grad(margin, [p for *_, p in calls], materialize_grads=True)
        for (name, value, _), gradient in zip(calls, gradients, strict=True):
            moments[name].add_batch(value, gradient)
        calls.clear()
    return moments
