"""A network's state as one flat vector, the form in which it is sent, aggregated and mixed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wattflower.errors import RunError
from wattflower.models.buffers import BufferEncoding
from wattflower.models.frozen import FrozenParameter

type Weights = NDArray[np.float32]
type Encodings = Mapping[int, BufferEncoding] | None


@dataclass(frozen=True)
class WeightLayout:
    size: int
    entries: Mapping[str, tuple[slice, torch.Size]]
    parameter_names: list[str]
    """The trainable entries. Tied tensors appear under their first name."""

    @staticmethod
    def select_tensors(state: Mapping[str, object]) -> dict[str, Tensor]:
        """Return the entries of the state dict `state` that are transmitted."""
        for name, value in state.items():
            if isinstance(value, FrozenParameter) and value.is_modified:
                raise RunError(
                    f"The frozen parameter {name} changed, but not in the first training step. "
                    "Set model.send-frozen=true."
                )
        return {
            name: value
            for name, value in state.items()
            if isinstance(value, Tensor) and not isinstance(value, FrozenParameter)
        }

    @classmethod
    def from_network(cls, network: nn.Module) -> Self:
        return cls.from_state_dict(network.state_dict(keep_vars=True))

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor]) -> Self:
        spans: dict[Tensor, slice] = {}
        entries, parameter_names, size = {}, [], 0
        for name, tensor in cls.select_tensors(state).items():
            if tensor not in spans:
                spans[tensor] = slice(size, size := size + tensor.numel())
                parameter_names += [name] if tensor.requires_grad else []
            entries[name] = spans[tensor], tensor.shape
        return cls(size, entries, parameter_names)

    @property
    def payload_bytes(self) -> int:
        return self.size * torch.float32.itemsize

    @property
    def trainable_mask(self) -> Tensor:
        mask = torch.zeros(self.size, dtype=torch.bool)
        for view in self.view_parameters(mask).values():
            view.fill_(True)
        return mask

    def view_entries(self, flat: Tensor) -> dict[str, Tensor]:
        return {name: flat[span].view(shape) for name, (span, shape) in self.entries.items()}

    def view_parameters(self, flat: Tensor) -> dict[str, Tensor]:
        views = self.view_entries(flat)
        return {name: views[name] for name in self.parameter_names}


def get_state_tensors(network: nn.Module) -> list[Tensor]:
    """Return the transmitted tensors, which share memory with `network`. Tied ones appear once."""
    tensors = WeightLayout.select_tensors(network.state_dict(keep_vars=True))
    return [tensor.detach() for tensor in dict.fromkeys(tensors.values())]


def is_fully_trainable(network: nn.Module) -> bool:
    """Return whether the state of `network` has no buffer and no frozen parameter."""
    flags = [parameter.requires_grad for parameter in network.parameters()]
    return all(flags) and len(flags) == len(get_state_tensors(network))


def flatten_tensors(
    tensors: Sequence[Tensor], out: Tensor | None = None, encodings: Encodings = None
) -> Tensor:
    flat = torch.empty(sum(tensor.numel() for tensor in tensors)) if out is None else out
    for index, (tensor, view) in enumerate(_split_views(tensors, flat)):
        view.copy_(encodings[index].encode(tensor) if encodings and index in encodings else tensor)
    return flat


def unflatten_tensors(flat: Tensor, tensors: Sequence[Tensor], encodings: Encodings = None) -> None:
    """Copy `flat` into `tensors`, rounding values for integer tensors such as counters."""
    for index, (tensor, view) in enumerate(_split_views(tensors, flat)):
        if encodings and index in encodings:
            tensor.copy_(encodings[index].decode(view))
        else:
            tensor.copy_(view if tensor.is_floating_point() else view.round())


def _split_views(tensors: Sequence[Tensor], flat: Tensor) -> list[tuple[Tensor, Tensor]]:
    chunks = flat.split([tensor.numel() for tensor in tensors])
    return [(t, chunk.view(t.shape)) for t, chunk in zip(tensors, chunks, strict=True)]
