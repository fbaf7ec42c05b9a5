"""Knowledge distillation: fine-tunes the compressed layers to match the original network's outputs.

Each layer's fit is optimal for that layer alone. Truncation attenuates the signal, and later
layers can compensate for much of that.
"""

from collections.abc import Iterable
from copy import deepcopy

import torch
from torch import Tensor, nn

from wattflower.inference.fidelity import Fidelity

_BATCH_SIZE, _WARMUP_STEP_COUNT = 32, 5
_LEARNING_RATE = 0.02  # Relative to a tensor's RMS value, at a divergence of 1 or more.


class Distiller:
    """Needs no labels. An eighth of `inputs` is held out to validate the result."""

    def __init__(self, teacher: nn.Module, inputs: Tensor, fidelity: Fidelity) -> None:
        self._fidelity = fidelity
        with torch.no_grad():
            batches = [(x, teacher(x)) for x in inputs.split(_BATCH_SIZE)]
        boundary = -(-len(batches) // 8)
        self._validation, self._training = batches[:boundary], batches[boundary:]

    def distill(self, network: nn.Module, layer_names: Iterable[str]) -> nn.Module:
        """Return a copy with `layer_names` trained for one epoch, or `network` if it is better."""
        initial_loss, student = self._evaluate_loss(network), deepcopy(network)
        layers = (student.get_submodule(name).requires_grad_() for name in layer_names)
        weights = [weight for layer in layers for weight in layer.parameters()]
        # Adam's step size does not shrink with the loss, and would degrade nearly exact factors.
        relative_rate = _LEARNING_RATE * min(max(initial_loss, 0), 1) ** 0.5
        optimizer = torch.optim.Adam([{"params": [weight]} for weight in weights], fused=True)
        peak_rates = [relative_rate * w.detach().square().mean().sqrt().item() for w in weights]
        for step, (inputs, targets) in enumerate(self._training):
            multiplier = min((step + 1) / _WARMUP_STEP_COUNT, 1 - step / len(self._training))
            for group, peak_rate in zip(optimizer.param_groups, peak_rates, strict=True):
                group["lr"] = peak_rate * multiplier
            with torch.enable_grad():
                self._fidelity.compute_divergence(student(inputs), targets).backward(inputs=weights)
            optimizer.step()
            optimizer.zero_grad()
        return student if self._evaluate_loss(student) < initial_loss else network

    @torch.no_grad()
    def _evaluate_loss(self, network: nn.Module) -> float:
        losses = [self._fidelity.compute_divergence(network(x), y) for x, y in self._validation]
        return torch.stack(losses).mean().item()
