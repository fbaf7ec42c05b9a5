"""Low-rank factors, which project a layer's output onto a few directions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from wattflower.inference.fidelity import Fidelity
from wattflower.inference.layers import MIN_FLOP_REDUCTION, Layer, LinearOrConv, Ranks, split_layer
from wattflower.inference.moments import Moments, collect_moments

_DAMPING = 0.01  # Relative to the mean sensitivity, for directions that no sample excites.


@dataclass(frozen=True)
class Factors:
    """A layer's factors up to `layer.max_rank`. Axis 0 is the group; the top direction is first."""

    layer: Layer
    first: Tensor
    second: Tensor
    hidden_mean: Tensor
    """The output of `first` for the mean input."""
    output_mean: Tensor
    errors: Tensor
    """The estimated error in the model's output at each rank, from rank 0."""

    @staticmethod
    def from_moments(layer: Layer, module: nn.Module, moments: Moments, is_svd: bool) -> "Factors":
        assert isinstance(module, LinearOrConv)
        weight = module.weight.detach().double().reshape(layer.group_count, layer.row_count, -1)
        bias = torch.zeros_like(moments.mean)
        if module.bias is not None:
            bias += module.bias.detach().view_as(bias)
        if is_svd:  # The left singular vectors: Pidugu and Strauss 2025, algorithm 5.
            decoder = _compute_eigenvectors(weight @ weight.mT)
            encoder, mean = decoder.mT, bias
        else:
            (encoder, decoder), mean = _compute_weighted_components(moments), moments.mean
        offset = moments.mean - mean
        power = (encoder @ (moments.covariance + offset @ offset.mT) * encoder).sum(2)
        importance = (moments.sensitivity @ decoder * decoder).sum(1)
        errors = (power * importance).sum(0).clamp(min=0).flip(0).cumsum(0).flip(0)
        encoder, decoder = encoder[:, : layer.max_rank], decoder[..., : layer.max_rank].clone()
        return Factors(layer, encoder @ weight, decoder, encoder @ (mean - bias), mean, errors)

    @torch.no_grad()
    def copy_weights(self, first: LinearOrConv, second: LinearOrConv, rank: int) -> None:
        assert second.bias is not None
        first.weight.copy_(self.first[:, :rank].reshape_as(first.weight))
        second.weight.copy_(self.second[..., :rank].reshape_as(second.weight))
        bias = self.output_mean - self.second[..., :rank] @ self.hidden_mean[:, :rank]
        second.bias.copy_(bias.flatten())


def compute_factors(
    network: nn.Module, layers: Sequence[Layer], inputs: Tensor, fidelity: Fidelity, is_svd: bool
) -> dict[str, Factors]:
    """Factorize `layers` by the SVD of their weights if `is_svd`, or else fit them to `inputs`."""
    shapes = {layer.name: (layer.group_count, layer.row_count) for layer in layers}
    moments, factors = collect_moments(network, shapes, "output", inputs, fidelity), {}
    for layer in layers:
        module = network.get_submodule(layer.name)
        factors[layer.name] = Factors.from_moments(layer, module, moments.pop(layer.name), is_svd)
    return factors


def apply_factors(network: nn.Module, factors: Mapping[str, Factors], ranks: Ranks) -> nn.Module:
    """Return a copy of `network` in which each layer in `ranks` is replaced by its factors."""
    network = deepcopy(network)
    for name, rank in ranks.items():
        factors[name].copy_weights(*split_layer(network, name, rank), rank)
    return network


def get_uniform_ranks(layers: Iterable[Layer], rank: int) -> Ranks:
    return {layer.name: rank for layer in layers if rank <= layer.max_rank}


def generate_candidate_ranks(factors: Mapping[str, Factors]) -> Iterator[Ranks]:
    """Yield ranks with decreasing FLOPs, down to 1, taking the least error per FLOP first."""
    steps = sorted(step for name in factors for step in _generate_steps(factors[name]))
    flops = {name: factors[name].layer.count_flops() for name in factors}
    ranks, previous = {}, sum(flops.values())
    for count, (_, negative_rank, name) in enumerate(steps, 1):
        ranks[name], flops[name] = -negative_rank, factors[name].layer.count_flops(-negative_rank)
        total = sum(flops.values())
        if total <= (1 - MIN_FLOP_REDUCTION) * previous or count == len(steps):
            yield {name: ranks[name] for name in factors if name in ranks}
            previous = total


def _generate_steps(factors: Factors) -> Iterator[tuple[float, int, str]]:
    """Yield (error per saved FLOP, -rank, layer name) along the convex hull of error and FLOPs."""
    layer, slope, index = factors.layer, 0.0, factors.layer.max_rank
    ranks = range(1, layer.max_rank + 1)
    flops = np.array([*map(layer.count_flops, ranks), layer.count_flops()])
    errors = np.append(factors.errors[ranks].numpy(), 0)
    while index:
        slopes = (errors[:index] - errors[index]) / (flops[index] - flops[:index])
        index = int(slopes.argmin())
        slope = max(slope, slopes[index])
        yield slope, -ranks[index], layer.name


def _compute_weighted_components(moments: Moments) -> tuple[Tensor, Tensor]:
    """Return the encoder and decoder of the output's PCA, with errors weighted by sensitivity.

    This equals the SVD of the weights, whitened by the input covariance on one side and by the
    sensitivity on the other. Computing it from the outputs needs no matrix as wide as the inputs.
    """
    sensitivity = moments.sensitivity
    scale = sensitivity.diagonal(dim1=1, dim2=2).mean(1).clamp(min=1e-30)[:, None, None]
    root = torch.linalg.cholesky(sensitivity / scale + _DAMPING * torch.eye(sensitivity.shape[1]))
    basis = _compute_eigenvectors(root.mT @ moments.covariance @ root)
    decoder = torch.linalg.solve_triangular(root.mT, basis, upper=True)
    norms = decoder.norm(dim=1, keepdim=True)
    return (root @ basis * norms).mT, decoder / norms


def _compute_eigenvectors(symmetric: Tensor) -> Tensor:
    """Return the eigenvectors as columns, in descending order of eigenvalue."""
    vectors: Tensor = torch.linalg.eigh(symmetric).eigenvectors
    return vectors.flip(-1)
