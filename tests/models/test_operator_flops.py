import pytest
import torch
from torch.utils import flop_counter

from wattflower.models.operator_flops import count_operator_flops

aten = torch.ops.aten


@pytest.mark.parametrize(
    ("operator", "shapes", "expected_multiply_adds"),
    [
        (aten.mm, [(2, 3), (3, 5)], 2 * 3 * 5),
        (aten.addmm, [(5,), (2, 3), (3, 5)], 2 * 3 * 5),
        (aten.bmm, [(7, 2, 3), (7, 3, 5)], 7 * 2 * 3 * 5),
        (aten.baddbmm, [(7, 2, 5), (7, 2, 3), (7, 3, 5)], 7 * 2 * 3 * 5),
        (aten.relu, [(2, 3)], 0),
    ],
    ids=str,
)
def test_multiply_add_counts_as_two_flops(operator, shapes, expected_multiply_adds):
    args = [torch.ones(shape) for shape in shapes]
    flops = count_operator_flops(operator.default, args, {}, operator(*args))
    assert flops == 2 * expected_multiply_adds


def test_every_other_formula_of_torch_is_used(monkeypatch):
    direct = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm}
    direct |= {aten.convolution, aten.convolution_backward}
    packets = [p for p in flop_counter.flop_registry.keys() - direct if hasattr(p, "default")]
    monkeypatch.setattr(flop_counter, "flop_registry", dict.fromkeys(packets, lambda out_val: 7))
    assert {count_operator_flops(packet.default, (), {}, None) for packet in packets} == {7}
