"""Encodes the buffers that arithmetic on a flat float32 vector would corrupt.

Every buffer keeps its position in the vector. An extreme value (infinite, NaN, complex or large)
is represented there by 0, which sums, mixes and codecs preserve.
"""

from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from wattflower.errors import RunError

_MAX_MAGNITUDE = 2**16  # Below it, the rounding error of a float32 mean is far less than 0.5.
_ROUNDING_TOLERANCE = 1e-4  # Relative.
_ENCODED_ZERO = 1e-30  # For a true 0, where 0 represents the initial value.


@dataclass(frozen=True)
class BufferEncoding:
    name: str
    initial: Tensor
    extreme_mask: Tensor
    has_extreme_values: bool
    is_constant: bool
    """Whether a forward pass in training mode does not modify it."""

    def to(self, device: str) -> "BufferEncoding":
        initial, extreme_mask = self.initial.to(device), self.extreme_mask.to(device)
        return replace(self, initial=initial, extreme_mask=extreme_mask)

    def encode(self, buffer: Tensor) -> Tensor:
        if not self.has_extreme_values:
            return buffer
        is_initial = compare_elements(buffer, self.initial)
        if self.is_constant:
            if not is_initial.all():
                raise RunError(
                    f"The buffer {self.name} changed, but not in the first training step. It has "
                    f"values that are not finite or exceed {_MAX_MAGNITUDE:,}, so it must change "
                    "from the first step or never."
                )
            return buffer.real.float().masked_fill(self.extreme_mask, 0)
        if not buffer.is_floating_point():
            return buffer - self.initial * self.extreme_mask
        encoded = buffer.float().masked_fill(self.extreme_mask & (buffer == 0), _ENCODED_ZERO)
        return encoded.masked_fill(self.extreme_mask & is_initial, 0)

    def decode(self, values: Tensor) -> Tensor:
        # A strategy may set an ordinary constant on purpose, so only rounding error is undone.
        if self.is_constant and (
            self.has_extreme_values
            or torch.allclose(values, self.initial.float(), _ROUNDING_TOLERANCE, 0)
        ):
            return self.initial
        if self.initial.is_floating_point():
            return torch.where(self.extreme_mask & (values == 0), self.initial, values)
        return values.round().long() + self.initial * self.extreme_mask


def create_encodings(
    network: nn.Module, tensors: dict[str, Tensor], inputs: Tensor
) -> dict[int, BufferEncoding]:
    """Return encodings by index in the distinct `tensors`. Normalization statistics need none."""
    norm_layers = [layer for layer in network.modules() if isinstance(layer, _NormBase)]
    attributes = "running_mean", "running_var", "num_batches_tracked"
    statistics = {getattr(layer, name) for layer in norm_layers for name in attributes}
    names = {tensor: name for name, tensor in tensors.items()}
    encodings = {}
    for index, (tensor, name) in enumerate(names.items()):
        if tensor.requires_grad or tensor in statistics:
            continue
        magnitude = tensor.abs() if tensor.is_complex() else tensor.double().abs()
        mask = ~(magnitude < _MAX_MAGNITUDE) | tensor.is_complex()
        if (is_extreme := bool(mask.any())) or not isinstance(tensor, nn.Parameter):
            encodings[index] = BufferEncoding(name, tensor.detach(), mask, is_extreme, True)
    trained_state = run_training_pass(deepcopy(network), inputs) if encodings else {}
    for index, encoding in encodings.items():
        is_constant = bool(compare_elements(trained_state[encoding.name], encoding.initial).all())
        encodings[index] = replace(encoding, is_constant=is_constant)
    return encodings


def run_training_pass(network: nn.Module, inputs: Tensor) -> dict[str, Tensor]:
    """Return the state of `network`, which should be a copy, after a forward pass."""
    network.train()
    if inputs.is_floating_point():
        inputs = inputs.normal_(generator=torch.Generator().manual_seed(0))
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        network(inputs)
    return network.state_dict()


def compare_elements(first: Tensor, second: Tensor) -> Tensor:
    return (first == second) | (first.isnan() & second.isnan())
