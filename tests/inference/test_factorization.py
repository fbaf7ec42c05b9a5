import numpy as np
import pytest
import torch
from torch import nn

from wattflower.inference.factorization import apply_factors
from wattflower.models.profiler import profile_network


def test_svd_factors_equal_the_truncated_svd(fit_factors):
    network = nn.Sequential(nn.Linear(20, 12))
    first, second = apply_factors(
        network, fit_factors(network, torch.randn(50, 20), True), {"0": 3}
    )[0]
    u, s, vt = np.linalg.svd(network[0].weight.detach().numpy())
    product = (second.weight @ first.weight).detach()
    np.testing.assert_allclose(product, u[:, :3] * s[:3] @ vt[:3], atol=1e-5)
    torch.testing.assert_close(second.bias, network[0].bias)


@pytest.mark.parametrize("is_svd", [True, False])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(12, 16, bias=False), (5, 12)),
        (nn.Conv1d(4, 16, 3, padding="same", padding_mode="circular"), (4, 9)),
        (nn.Conv2d(4, 16, (3, 2), stride=2, padding=1, dilation=2), (4, 9, 9)),
        (nn.Conv2d(8, 16, 3, groups=2, bias=False), (8, 5, 5)),
        (nn.Conv3d(2, 16, 2), (2, 3, 3, 3)),
    ],
)
def test_rank_two_layer_is_reproduced_exactly_at_the_predicted_flops(
    layer, shape, is_svd, fit_factors
):
    groups, inputs = getattr(layer, "groups", 1), torch.randn(64, *shape) + 1
    low_rank_weight = torch.randn(groups, 16 // groups, 2) @ torch.randn(
        groups, 2, layer.weight[0].numel()
    )
    layer.weight.data = low_rank_weight.reshape_as(layer.weight) / 4
    network = nn.Sequential(layer, nn.LeakyReLU(inplace=True), nn.Flatten())
    factors = fit_factors(network, inputs, is_svd)
    factorized, test_inputs = apply_factors(network, factors, {"0": 2}), torch.randn(8, *shape)
    torch.testing.assert_close(factorized(test_inputs), network(test_inputs), atol=1e-4, rtol=1e-4)
    assert profile_network(factorized, shape).forward_flops == factors["0"].layer.count_flops(2)
    assert profile_network(network, shape).forward_flops == factors["0"].layer.count_flops()


def test_fitted_factors_are_exact_on_low_rank_inputs(fit_factors):
    network, inputs = nn.Sequential(nn.Linear(20, 12)), torch.randn(99, 2) @ torch.randn(2, 20) + 3
    errors = [
        (
            apply_factors(network, fit_factors(network, inputs, is_svd), {"0": 2})(inputs)
            - network(inputs)
        )
        for is_svd in (False, True)
    ]
    assert errors[0].abs().max() < 1e-3
    assert errors[1].abs().max() > 0.5
