"""Measures the workload profile of a network, operator by operator."""

from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from wattflower.models.adapters import find_tensors
from wattflower.models.inputs import Shape, create_example_input
from wattflower.models.operator_flops import count_operator_flops
from wattflower.models.profile import LayerProfile, OperatorClass, WorkloadProfile
from wattflower.models.weights import WeightLayout

_BATCH_SIZE = 2  # The minimum for BatchNorm in training mode.
# Below both limits a real pass is faster than importing the kernels of the meta device.
_MAX_REAL_PARAMETERS, _MAX_REAL_INPUT_VALUES = 20_000_000, 200_000
_SPATIAL_CLASSES = {"convolution", "pointwise", "depthwise", "normalization", "pooling"}
#: They only return another view of their operand, but their schemas do not say so.
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_chunk"}
#: They read only the indexed entries of their first operand.
_LOOKUPS = {
    *("embedding", "embedding_renorm_", "_embedding_bag", "_embedding_bag_forward_only"),
    *("index", "index_select", "gather"),
}


def profile_network(network: nn.Module, input_shape: Shape) -> WorkloadProfile:
    """Profile one training step. A large network is traced on shapes alone, with no arithmetic."""
    layout = WeightLayout.from_network(network)
    if layout.size > _MAX_REAL_PARAMETERS or prod(input_shape) > _MAX_REAL_INPUT_VALUES:
        with suppress(Exception):  # Control flow that depends on values needs a real pass.
            return _trace_step(_copy_to_meta_device(network), input_shape, layout, "meta")
    return _trace_step(deepcopy(network).cpu(), input_shape, layout, "cpu")


def _copy_to_meta_device(network: nn.Module) -> nn.Module:
    copies: dict[int, Any] = {id(buffer): buffer.to("meta") for buffer in network.buffers()}
    for parameter in network.parameters():
        copies[id(parameter)] = nn.Parameter(parameter.to("meta"), parameter.requires_grad)
    return deepcopy(network, copies)


def _trace_step(
    network: nn.Module, input_shape: Shape, layout: WeightLayout, device: str
) -> WorkloadProfile:
    with torch.device(device):
        inputs = create_example_input(input_shape, _BATCH_SIZE)
    if inputs.is_floating_point():
        dtypes = (p.dtype for p in network.parameters() if p.is_floating_point())
        inputs = inputs.to(next(dtypes, inputs.dtype))
    with (
        torch.random.fork_rng(devices=[]),
        # Fused LSTM and attention kernels would hide their matrix products.
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        sdpa_kernel(SDPBackend.MATH),
        torch.enable_grad(),
        (profiler := _OperatorProfiler(network, inputs)),
    ):
        outputs = find_tensors(network.train()(inputs), recursive=True)
        profiler.is_backward = True
        if not (losses := [tensor.sum() for tensor in outputs if tensor.requires_grad]):
            raise ValueError("its output contains no tensor that depends on a trainable parameter")
        saved_bytes = profiler.mark_backward_layers(losses)
        torch.autograd.backward(losses)
    trainable_bytes = _count_bytes(p for p in network.parameters() if p.requires_grad)
    sizes = layout.payload_bytes, trainable_bytes, saved_bytes // _BATCH_SIZE
    return WorkloadProfile(tuple(profiler.layers), layout.size, *sizes, inputs[0].nbytes)


class _OperatorProfiler(TorchDispatchMode):
    """Replaces torch's FlopCounterMode, which takes seconds to import the compiler."""

    def __init__(self, network: nn.Module, inputs: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.layers: list[LayerProfile] = []
        self.is_backward = self._is_recurrent = False
        # An autograd node's sequence number links backward operators to their forward operator.
        self._index_by_node: dict[int, int] = {}
        #: The storages whose values depend on the input. All others count as weights.
        self._activations = _get_storages([inputs])
        #: They remain weights, even if an in-place operator writes input values to them.
        self._weights = _get_storages([*network.parameters(), *network.buffers()])
        for module in network.modules():
            if isinstance(module, nn.RNNBase):
                module.register_forward_pre_hook(lambda *_: setattr(self, "_is_recurrent", True))
                module.register_forward_hook(lambda *_: setattr(self, "_is_recurrent", False))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, operator = func(*args, **(kwargs or {})), func.overloadpacket
        flops = count_operator_flops(func, args, kwargs or {}, result)
        if self.is_backward:
            self._add_backward_flops(flops / _BATCH_SIZE)
        elif not (func.is_view or operator.__name__ in _UNDECLARED_VIEWS):
            self._add_layer(operator.__name__, flops / _BATCH_SIZE, args, result)
        return result

    def mark_backward_layers(self, losses: list[Tensor]) -> int:
        """Set `has_backward` on the layers that `losses` reach. Return the bytes that they save."""
        pending, visited, saved = [loss.grad_fn for loss in losses], set(), set()
        while pending:
            if (node := pending.pop()) is None or node in visited:
                continue
            visited.add(node)
            pending += [parent for parent, _ in node.next_functions]
            if (index := self._index_by_node.get(node._sequence_nr())) is not None:
                self.layers[index] = replace(self.layers[index], has_backward=True)
            names = (name for name in dir(node) if name.startswith("_raw_saved_"))
            saved |= self._find_activations(_unpack_saved(getattr(node, name) for name in names))
        return sum(storage.nbytes() for storage in saved)

    def _find_activations(self, tensors: Iterable[Tensor]) -> set[torch.UntypedStorage]:
        return _get_storages(tensors) & self._activations

    def _add_layer(self, name: str, flops: float, args: Any, result: object) -> None:
        operands, results = find_tensors(args), find_tensors(result)
        if not operands:  # It only allocates.
            return
        table_bytes = 0
        if name in _LOOKUPS and not self._find_activations(operands[:1]):
            table_bytes = _count_bytes([operands.pop(0)])
        activations = [tensor for tensor in operands if self._find_activations([tensor])]
        weight_bytes = _count_bytes(operands) - _count_bytes(activations)
        if activations:
            self._activations |= _get_storages(results) - self._weights
            activations += [tensor for tensor in results[:1] if self._find_activations([tensor])]
        node_number = torch._C._autograd._get_sequence_nr() - 1
        self._index_by_node.setdefault(node_number, len(self.layers))
        operator = "recurrent" if self._is_recurrent else _classify_operator(name, flops, args)
        sizes = weight_bytes, _count_bytes(activations) // _BATCH_SIZE
        unfolded_bytes = _count_unfolded_bytes(flops, args) if operator == "convolution" else 0
        has_channels = operator in _SPATIAL_CLASSES and results[0].dim() > 2
        maps = unfolded_bytes, results[0].shape[1] if has_channels else 0
        self.layers.append(LayerProfile(operator, flops, 0.0, *sizes, False, *maps, table_bytes))

    def _add_backward_flops(self, flops: float) -> None:
        if not flops:
            return
        node = torch._C._current_autograd_node()
        if not node or (index := self._index_by_node.get(node._sequence_nr())) is None:
            self.layers.append(LayerProfile("dense", 0.0, flops, 0, 0))
        else:
            layer = self.layers[index]
            self.layers[index] = replace(layer, backward_flops=layer.backward_flops + flops)


def _unpack_saved(entries: Iterable[Any]) -> list[Tensor]:
    """Read autograd's saved tensors without unpacking them, which would rerun a checkpoint."""
    groups = (entry if isinstance(entry, tuple) else [entry] for entry in entries)
    return find_tensors([saved.data for group in groups for saved in group])


def _classify_operator(name: str, flops: float, args: Any) -> OperatorClass:
    if name == "convolution":
        weight, group_count = args[1], args[8]
        if group_count > 1 and weight.shape[1] == 1:
            return "depthwise"
        return "pointwise" if prod(weight.shape[2:]) == 1 else "convolution"
    if flops:
        return "dense"
    if "batch_norm" in name:
        return "normalization"
    return "pooling" if "pool" in name else "elementwise"


def _count_unfolded_bytes(flops: float, args: Any) -> int:
    """Each value of a patch is multiplied by every output channel of its group."""
    weight, group_count = args[1], args[8]
    return int(flops / 2 * group_count / len(weight) * weight.element_size())


def _get_storages(tensors: Iterable[Tensor]) -> set[torch.UntypedStorage]:
    """A sparse tensor has no storage."""
    return {tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided}


def _count_bytes(tensors: Iterable[Tensor]) -> int:
    """Of a sparse tensor, count only the stored values."""
    return sum(
        (tensor.numel() if tensor.layout == torch.strided else tensor._nnz())
        * tensor.element_size()
        for tensor in tensors
    )
