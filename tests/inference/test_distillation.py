import torch
from torch import nn

from wattflower.inference.distillation import Distiller
from wattflower.inference.factorization import apply_factors
from wattflower.inference.fidelity import FIDELITIES


def test_distillation_updates_only_the_factors_and_reduces_the_loss(fit_factors):
    network = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 4))
    network[3].weight.data *= 20
    inputs, test_inputs = torch.randn(2, 2048, 16)
    factorized = apply_factors(network, fit_factors(network, inputs), {"0": 3})
    distilled = Distiller(network, inputs, FIDELITIES["classification"]).distill(factorized, ["0"])
    targets = network(test_inputs).softmax(1)
    before, after = (
        nn.functional.cross_entropy(model(test_inputs), targets)
        for model in (factorized, distilled)
    )
    assert after < before
    torch.testing.assert_close(distilled[1:].state_dict(), network[1:].state_dict(), atol=0, rtol=0)
