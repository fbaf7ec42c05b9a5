import torch
from torch import nn

from wattflower.data.samples import Samples
from wattflower.inference.factorization import get_uniform_ranks
from wattflower.inference.fidelity import FIDELITIES
from wattflower.inference.layers import Layer
from wattflower.inference.search import CandidateSearch
from wattflower.inference.techniques import LowRank


def test_uniform_rank_applies_only_below_the_break_even_rank():
    # 8x8 has 64 weights, as has rank 4. leaf-cnn's second convolution: 51,200 / 864 = 59.3.
    square, convolution = Layer("a", 1, 8, 8, 1), Layer("b", 1, 64, 800, 196)
    assert get_uniform_ranks([square, convolution], 3) == {"a": 3, "b": 3}
    assert get_uniform_ranks([square, convolution], 4) == {"b": 4}
    assert get_uniform_ranks([square, convolution], 59) == {"b": 59}
    assert get_uniform_ranks([square, convolution], 60) == {}


def test_search_finds_the_true_rank_of_each_layer():
    network = nn.Sequential(nn.Linear(30, 30), nn.Tanh(), nn.Linear(30, 30))
    for layer, rank in ((network[0], 7), (network[2], 3)):
        layer.weight.data = torch.randn(30, rank) @ torch.randn(rank, 30) / 10
    inputs, x = torch.randn(2, 500, 30)
    low_rank = LowRank(network.eval(), inputs, FIDELITIES["classification"])
    search = CandidateSearch(network, None, Samples(x.numpy(), network(x).argmax(1).numpy()))
    assert search.find_smallest(low_rank, 0).sizes == {"0": 7, "2": 3}
    assert search.find_smallest(low_rank, 0.99).sizes == {"0": 1, "2": 1}
