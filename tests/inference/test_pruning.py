import numpy as np
import torch
from torch import nn

from wattflower.data.samples import Samples
from wattflower.inference.fidelity import FIDELITIES
from wattflower.inference.search import CandidateSearch
from wattflower.inference.techniques import Pruning
from wattflower.models.profiler import profile_network

CLASSIFICATION = FIDELITIES["classification"]


def repeat_units(layer, count):
    """Make every unit of `layer` a positive multiple of one of its first `count` units."""
    indices = torch.arange(len(layer.weight)) % count
    scales = 1 + torch.rand(len(indices))
    layer.weight.data = (layer.weight.data[indices].movedim(0, -1) * scales).movedim(-1, 0) * 3
    layer.bias.data = layer.bias.data[indices] * scales / 10


def test_search_removes_exactly_the_redundant_channels_and_units():
    convolution = [nn.Conv2d(2, 12, 3, padding=1), nn.ReLU(), nn.Flatten()]
    network = nn.Sequential(*convolution, nn.Linear(12 * 9, 20), nn.ReLU(), nn.Linear(20, 5)).eval()
    repeat_units(network[0], 3)
    repeat_units(network[3], 4)
    inputs, x = torch.randn(2, 300, 2, 3, 3)
    validation = Samples(x.numpy(), network(x).argmax(1).numpy())
    pruning = Pruning(network, inputs, CLASSIFICATION)
    result = CandidateSearch(network, None, validation).find_smallest(pruning, 0)
    assert result.sizes == {"0": 3, "3": 4}
    torch.testing.assert_close(result.network(x), network(x), atol=2e-3, rtol=0)
    profile = profile_network(result.network, (2, 3, 3))
    assert profile.forward_flops / 2 == 9 * 3 * 18 + 27 * 4 + 4 * 5
    assert profile.parameter_count == 3 * (18 + 1) + 4 * (27 + 1) + 5 * (4 + 1)
    assert list(pruning.generate_candidates())[-1] == {"0": 1, "3": 1}


def test_consumer_is_the_least_squares_fit_on_the_kept_units():
    network = nn.Sequential(nn.Linear(8, 10), nn.Tanh(), nn.Linear(10, 3, bias=False)).eval()
    inputs = torch.randn(200, 8)
    pruned = Pruning(network, inputs, CLASSIFICATION).build_network({"0": 4})
    with torch.no_grad():
        expected, *_ = np.linalg.lstsq(pruned[:2](inputs).numpy(), network(inputs).numpy())
    np.testing.assert_allclose(pruned[2].weight.detach(), expected.T, atol=1e-4)


def test_large_unit_that_no_output_reads_is_removed_first():
    network = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 1)).eval()
    network[0].weight.data = torch.diag(torch.tensor([1.0, 10, 2]))
    network[1].weight.data = torch.tensor([[1.0, 0, 1]])
    pruned = Pruning(network, torch.randn(100, 3), FIDELITIES["regression"]).build_network({"0": 2})
    assert pruned[0].weight.tolist() == [[0, 0, 2], [1, 0, 0]]
