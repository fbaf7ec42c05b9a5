"""Finds the layers of a network that can be factorized, and replaces such a layer by two."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from wattflower.models.builder import has_forward_hooks

LinearOrConv = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d
#: The rank by layer name. Other layers are not factorized.
type Ranks = dict[str, int]
#: Between the candidates of a search. Validation data cannot resolve smaller steps.
MIN_FLOP_REDUCTION = 0.03


@dataclass(frozen=True)
class Layer:
    """One weight matrix per group, applied at `position_count` positions of a sample."""

    name: str
    group_count: int
    row_count: int
    column_count: int
    position_count: float

    @property
    def max_rank(self) -> int:
        """The highest rank at which two factors need fewer FLOPs than the matrix."""
        return (self.row_count * self.column_count - 1) // (self.row_count + self.column_count)

    def count_flops(self, rank: int | None = None) -> float:
        m, n = self.row_count, self.column_count
        return 2 * self.group_count * self.position_count * (rank * (m + n) if rank else m * n)


@dataclass(frozen=True)
class LayerInventory:
    layers: list[Layer]
    skipped: dict[str, str]
    """The reason why each other layer with a weight matrix cannot be factorized."""


def inspect_layers(network: nn.Module, inputs: Tensor) -> LayerInventory:
    layers, skipped = [], find_unsupported_layers(network, inputs)
    for name, layer in measure_layers(network, inputs).items():
        if name in skipped:
            continue
        if not layer.max_rank:
            skipped[name] = "no rank would reduce its FLOPs"
        elif not _is_replaceable(network, name, inputs):
            skipped[name] = "the model reads its weights or shape directly"
        else:
            layers.append(layer)
    return LayerInventory(layers, skipped)


def find_unsupported_layers(network: nn.Module, inputs: Tensor) -> dict[str, str]:
    """Return the layers with a weight matrix that cannot be compressed, each with the reason."""
    layers, reasons = measure_layers(network, inputs), {}
    use_counts = Counter(weight for _, weight in network.named_parameters(remove_duplicate=False))
    for name, module in network.named_modules():
        if not isinstance(module, LinearOrConv):
            if any(weight.dim() > 1 for weight in module.parameters(recurse=False)):
                reasons[name] = f"{type(module).__name__} is neither linear nor a convolution"
        elif not layers[name].position_count:
            reasons[name] = "the model does not call it as a layer"
        elif type(module) not in LinearOrConv.__args__ or has_forward_hooks(module):
            reasons[name] = "it is a subclass, or has hooks"
        elif any(use_counts[weight] > 1 for weight in module.parameters()):
            reasons[name] = "its weights are tied to another layer's"
    return reasons


def measure_layers(network: nn.Module, inputs: Tensor) -> dict[str, Layer]:
    """Return every linear layer and convolution of `network`, by name."""
    modules = {n: m for n, m in network.named_modules() if isinstance(m, LinearOrConv)}
    output_sizes = dict.fromkeys(modules, 0.0)

    def count_outputs(name: str, _: nn.Module, __: object, output: Tensor) -> None:
        output_sizes[name] += output.numel() / len(inputs)

    with ExitStack() as hooks, torch.no_grad():
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_hook(partial(count_outputs, name)))
        network(inputs)
    return {name: _create_layer(name, modules[name], size) for name, size in output_sizes.items()}


def split_layer(network: nn.Module, name: str, rank: int) -> tuple[LinearOrConv, LinearOrConv]:
    """Replace the layer `name` by two uninitialized layers. The second is linear or 1x1."""
    module = network.get_submodule(name)
    assert isinstance(module, LinearOrConv)
    create = partial(nn.utils.skip_init, type(module), dtype=module.weight.dtype)
    if isinstance(module, nn.Linear):
        first = create(module.in_features, rank, bias=False)
        second = create(rank, module.out_features)
    else:
        keys = ("kernel_size", "stride", "padding", "dilation", "groups", "padding_mode")
        geometry, width = {key: getattr(module, key) for key in keys}, rank * module.groups
        first = create(module.in_channels, width, bias=False, **geometry)
        second = create(width, module.out_channels, 1, groups=module.groups)
    _replace_module(network, name, nn.Sequential(first, second).eval())
    return first, second


def _replace_module(network: nn.Module, name: str, module: nn.Module) -> None:
    network.set_submodule(name, module)
    parent = network.get_submodule(name.rpartition(".")[0])
    if isinstance(parent, nn.TransformerEncoderLayer):
        parent.activation_relu_or_gelu = 0  # Disables the fused kernel, which reads the weights.


def _is_replaceable(network: nn.Module, name: str, inputs: Tensor) -> bool:
    module, parent = network.get_submodule(name), network.get_submodule(name.rpartition(".")[0])
    attributes = vars(parent).copy()
    _replace_module(network, name, nn.Sequential(module))
    try:
        with torch.no_grad():
            network(inputs)
    except (AttributeError, TypeError, AssertionError):
        return False
    finally:
        network.set_submodule(name, module)
        vars(parent).update(attributes)
    return True


def _create_layer(name: str, module: LinearOrConv, output_size: float) -> Layer:
    group_count, width = getattr(module, "groups", 1), len(module.weight)
    column_count = module.weight[0].numel()
    return Layer(name, group_count, width // group_count, column_count, output_size / width)
