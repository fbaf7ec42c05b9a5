"""Finds the units and channels that can be removed from a network, and removes them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from wattflower.inference.layers import LinearOrConv, find_unsupported_layers

_Conv = nn.Conv1d | nn.Conv2d | nn.Conv3d
_BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d
#: Relative to the largest output. A narrower matrix product rounds differently.
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class UnitGroup:
    """The output units of a layer, which only the next linear layer or convolution reads."""

    layers: tuple[str, ...]
    """The producer, any layers with weights for each unit, and the consumer."""
    width: int

    @property
    def name(self) -> str:
        return self.layers[0]

    @property
    def consumer(self) -> str:
        return self.layers[-1]


@dataclass(frozen=True)
class GroupInventory:
    groups: list[UnitGroup]
    skipped: dict[str, str]
    """The reason why the units of each other hidden layer cannot be removed."""


@torch.no_grad()
def inspect_groups(network: nn.Module, inputs: Tensor) -> GroupInventory:
    """Pair each layer with the next one that `network` calls, and test each pair on `inputs`."""
    calls, unsupported = _list_calls(network, inputs), find_unsupported_layers(network, inputs)
    modules = dict(network.named_modules())
    boundaries = [i for i, name in enumerate(calls) if _mixes_units(modules[name])]
    groups, skipped = [], dict(unsupported)
    for start, end in pairwise(boundaries):
        names = calls[start : end + 1]
        group = UnitGroup(tuple(names), len(modules[names[0]].get_parameter("weight")))
        if group.name in unsupported:
            continue
        if any(name in unsupported for name in names):
            skipped[group.name] = "it feeds an unsupported layer"
        elif any(calls.count(name) > 1 for name in names):
            skipped[group.name] = "it or the layer that it feeds is called more than once"
        elif any(getattr(modules[name], "groups", 1) > 1 for name in (group.name, group.consumer)):
            skipped[group.name] = "it or the layer that it feeds is a grouped convolution"
        elif group.width == 1:
            skipped[group.name] = "it has a single unit"
        elif not _is_prunable(network, group, inputs):
            skipped[group.name] = (
                "more than the next layer depends on its units, as with a residual connection, "
                "attention, LayerNorm or a fixed shape"
            )
        else:
            groups.append(group)
    return GroupInventory(groups, skipped)


@torch.no_grad()
def select_units(
    network: nn.Module, names: Sequence[str], kept: Tensor, mixing: Tensor | None = None
) -> None:
    """Remove all units but `kept` from the `UnitGroup.layers` in `names`.

    `mixing`, of shape (units, kept units), expresses every unit by the kept ones. It is folded into
    the consumer's weights. Without it, a removed unit counts as 0.
    """
    *sources, consumer = map(network.get_submodule, names)
    width = len(sources[0].get_parameter("weight"))
    for module in sources:
        for key, tensor in module.state_dict(keep_vars=True).items():
            if tensor.dim():  # BatchNorm also has a scalar counter.
                _replace_tensor(module, key, tensor[kept])
    weight = consumer.get_parameter("weight")
    # After a flattened convolution, each unit has one column per position.
    by_unit = weight.reshape(len(weight), width, -1)
    if mixing is None:
        selected = by_unit[:, kept]
    else:
        selected = (mixing.mT @ by_unit.to(mixing.dtype)).to(weight.dtype)
    _replace_tensor(consumer, "weight", selected.reshape(len(weight), -1, *weight.shape[2:]))
    for module in (*sources, consumer):
        _update_sizes(module, len(kept))


def _replace_tensor(module: nn.Module, key: str, value: Tensor) -> None:
    is_parameter = isinstance(getattr(module, key), nn.Parameter)
    setattr(module, key, nn.Parameter(value.contiguous()) if is_parameter else value)


def _update_sizes(module: nn.Module, width: int) -> None:
    if isinstance(module, nn.Linear):
        module.out_features, module.in_features = module.weight.shape
    elif isinstance(module, _Conv):
        module.groups = width if _is_depthwise(module) else 1
        module.out_channels = len(module.weight)
        module.in_channels = module.weight.shape[1] * module.groups
    elif isinstance(module, nn.PReLU):
        module.num_parameters = width
    elif isinstance(module, _BatchNorm):
        module.num_features = width


def _is_depthwise(module: nn.Module) -> bool:
    return (
        isinstance(module, _Conv) and 1 < module.groups == module.in_channels == module.out_channels
    )


def _mixes_units(module: nn.Module) -> bool:
    return isinstance(module, LinearOrConv) and not _is_depthwise(module)


def _list_calls(network: nn.Module, inputs: Tensor) -> list[str]:
    """Return the layers that can be part of a `UnitGroup`, once per call, in call order."""
    calls: list[str] = []
    with ExitStack() as hooks:
        for name, module in network.named_modules():
            has_unit_slopes = isinstance(module, nn.PReLU) and module.num_parameters > 1
            if isinstance(module, LinearOrConv | _BatchNorm) or has_unit_slopes:
                hook = partial(lambda name, *_: calls.append(name), name)
                hooks.enter_context(module.register_forward_hook(hook))
        network(inputs)
    return calls


def _is_prunable(network: nn.Module, group: UnitGroup, inputs: Tensor) -> bool:
    """Return whether removing units equals zeroing the consumer's weights for them.

    That holds only if nothing else reads the units or their count, whatever code lies between.
    """
    for kept in _generate_trial_subsets(group.width):
        pruned, masked = _copy_structure(network), _copy_structure(network)
        mask = torch.zeros(group.width, 1).index_fill_(0, kept, 1)
        try:
            select_units(pruned, group.layers, kept)
            consumer = masked.get_submodule(group.consumer)
            weight = consumer.get_parameter("weight")
            by_unit = weight.reshape(len(weight), group.width, -1) * mask.to(weight.dtype)
            _replace_tensor(consumer, "weight", by_unit.view_as(weight))
            actual, expected = pruned(inputs), masked(inputs)
            max_error = _TOLERANCE * expected.abs().max().item()
            torch.testing.assert_close(actual, expected, rtol=0, atol=max_error)
        except Exception:  # A custom model can raise anything on an unexpected shape.
            return False
    return True


def _generate_trial_subsets(width: int) -> Iterator[Tensor]:
    """Removing one unit shifts all indices, and breaks any division into heads."""
    yield torch.arange(1, width)
    yield torch.arange(1, width, 2)
    yield torch.tensor([width - 1])


def _copy_structure(network: nn.Module) -> nn.Module:
    """The copy shares the parameters, which `select_units` replaces and never modifies."""
    return deepcopy(network, {id(weight): weight for weight in network.parameters()})
