"""Separates the constant part of a partly frozen network from the state that is transmitted."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from wattflower.errors import log_warning
from wattflower.models.buffers import compare_elements, run_training_pass


class FrozenParameter(nn.Parameter):
    """A parameter that is never transmitted. All copies of a network share its memory."""

    def __init__(self, data: Tensor, requires_grad: bool) -> None:
        self.initial_version = self._version  # torch counts in-place modifications.

    def __deepcopy__(self, memo: dict[int, Any]) -> "FrozenParameter":
        return FrozenParameter(self.data, requires_grad=False)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return FrozenParameter, (self.data, False)

    @property
    def is_modified(self) -> bool:
        return self._version != self.initial_version


def is_reproducible(network: nn.Module, rebuild_network: Callable[[], nn.Module]) -> bool:
    """Return whether a model file can omit the frozen tensors, since loading recreates them."""
    if not (candidates := _find_frozen_tensors(network)):
        return True
    rebuilt = rebuild_network().state_dict()
    for name, tensor in candidates.items():
        if not compare_elements(tensor, rebuilt[name]).all():
            log_warning(
                f"The frozen tensor {name} differs each time that the model is built, so frozen "
                "tensors are sent and saved. Draw random values from torch's generator."
            )
            return False
    return True


def exclude_frozen_state(
    network: nn.Module, inputs: Tensor, are_parameters_constant: bool = False
) -> dict[str, Tensor]:
    """Stop transmitting frozen parameters and the buffers of frozen modules, and return them.

    A tensor that a training pass on `inputs` modifies, such as a moving average, is kept.
    """
    if not (candidates := _find_frozen_tensors(network)):
        return {}
    for tensor in candidates.values():
        # The trial pass then needs no second copy of them.
        if are_parameters_constant and isinstance(tensor, nn.Parameter):
            _mark_frozen(tensor)
    trained_state = run_training_pass(_create_perturbed_copy(network), inputs)
    excluded = {
        name: tensor
        for name, tensor in candidates.items()
        if compare_elements(tensor, trained_state[name]).all()
    }
    for name, tensor in excluded.items():
        if isinstance(tensor, nn.Parameter):
            _mark_frozen(tensor)
        else:
            module_name, _, buffer_name = name.rpartition(".")
            network.get_submodule(module_name).register_buffer(buffer_name, tensor, False)
    return excluded


def _find_frozen_tensors(network: nn.Module) -> dict[str, Tensor]:
    """Return the state dict's frozen parameters, and its buffers of frozen modules."""
    frozen: set[Tensor] = {p for p in network.parameters() if not p.requires_grad}
    frozen.update(b for module in filter(_is_frozen, network.modules()) for b in module.buffers())
    entries = network.state_dict(keep_vars=True).items()
    return {name: value for name, value in entries if isinstance(value, Tensor) and value in frozen}


def _is_frozen(module: nn.Module) -> bool:
    return {parameter.requires_grad for parameter in module.parameters()} == {False}


def _mark_frozen(parameter: Any) -> None:
    parameter.__class__, parameter.initial_version = FrozenParameter, parameter._version


@torch.no_grad()
def _create_perturbed_copy(network: nn.Module) -> nn.Module:
    """A moving average of the trainable parameters changes only once it differs from them."""
    network = deepcopy(network)
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.add_(0.01)
    return network
