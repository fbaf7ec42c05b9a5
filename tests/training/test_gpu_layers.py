"""The GPU's replacement layers equal torch's own. They also run on a CPU."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from training.support import requires_gpu

from wattflower.training.compute_device import initialize_device
from wattflower.training.gpu_layers import enable_gpu_layers

CASES = {
    "thin": (lambda: nn.Conv2d(3, 4, (3, 2), stride=(2, 1), padding=(1, 2)), (2, 3, 12, 9)),
    "small": (lambda: nn.Conv2d(20, 4, 3, stride=2, padding=1, bias=False), (2, 20, 4, 5)),
    "thin and small": (lambda: nn.Conv2d(2, 3, 3), (2, 2, 3, 3)),
    "wide and large": (lambda: nn.Conv2d(20, 4, 3), (2, 20, 9, 9)),
    "unbatched": (lambda: nn.Conv2d(2, 3, 3), (2, 5, 5)),
    "fft": (lambda: nn.Conv2d(32, 64, 5, padding=2), (8, 32, 14, 14)),
    "overlapping windows": (lambda: nn.AdaptiveAvgPool2d((6, 3)), (2, 3, 4, 7)),
    "one pooled axis": (lambda: nn.AdaptiveAvgPool2d((None, 2)), (2, 3, 4, 7)),
    "square windows": (lambda: nn.AdaptiveAvgPool2d(2), (2, 3, 5, 5)),
    "pooling first": (lambda: nn.Sequential(nn.ReLU(), nn.MaxPool2d(2)), (2, 3, 4, 4)),
}


def compute_derivatives(layer, inputs):
    """Return the outputs, the gradients of a loss, and the gradients of a penalty on those."""
    leaves = [inputs.requires_grad_(), *layer.parameters()]
    outputs = layer(inputs)
    first = torch.autograd.grad(outputs.sin().sum(), leaves, retain_graph=True)
    [differentiable] = torch.autograd.grad(outputs.sin().sum(), inputs, create_graph=True)
    return outputs, *first, *torch.autograd.grad(differentiable.square().sum(), leaves)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])
@pytest.mark.parametrize(("build_layer", "shape"), CASES.values(), ids=CASES)
def test_layer_equals_torch_in_float64(build_layer, shape, device):
    initialize_device(device)
    reference, inputs = build_layer(), torch.randn(shape)
    enable_gpu_layers(layer := deepcopy(reference).to(device))
    assert type(layer) is not type(reference)
    expected = compute_derivatives(reference.double(), inputs.double())
    for actual, value in zip(compute_derivatives(layer, inputs.to(device)), expected, strict=True):
        assert (actual.cpu() - value).norm() < 1e-5 * value.norm()
