"""The FLOPs of one call of a torch operator. Only products count, and a multiply-add is two."""

import re
from math import prod
from typing import Any

from torch import Tensor

#: Matches the other aten operators for which torch has a formula.
_PRODUCT_NAME = re.compile(r"mm$|conv|attention")


def count_operator_flops(operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> int:
    """Count the common operators directly, since torch's table of formulas imports Triton."""
    packet = operator.overloadpacket
    match str(packet):
        case "aten.mm" | "aten.bmm":
            return int(2 * result.numel() * args[0].shape[-1])
        case "aten.addmm" | "aten.baddbmm":
            return int(2 * result.numel() * args[1].shape[-1])
        case "aten.convolution":
            return _count_convolution_flops(args[0], args[1], result, is_transposed=args[6])
        case "aten.convolution_backward":
            return _count_convolution_backward_flops(*args)
        case name if name.startswith("aten.") and not _PRODUCT_NAME.search(name):
            return 0
    from torch.utils.flop_counter import flop_registry

    formula = flop_registry.get(packet)
    return int(formula(*args, **kwargs, out_val=result)) if formula else 0


def _count_convolution_flops(
    inputs: Tensor, weight: Tensor, output: Tensor, is_transposed: bool
) -> int:
    return 2 * (inputs if is_transposed else output).numel() * prod(weight.shape[1:])


def _count_convolution_backward_flops(
    output: Tensor, inputs: Tensor, weight: Tensor, *args: Any
) -> int:
    """Count one forward pass per requested gradient. torch's formula ignores groups."""
    is_transposed, (needs_input_gradient, needs_weight_gradient, _) = args[4], args[7]
    forward_flops = _count_convolution_flops(inputs, weight, output, is_transposed)
    return forward_flops * int(needs_input_gradient + needs_weight_gradient)
