"""For each task, how a compressed network's outputs are compared with the original's."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import kl_div, mse_loss


class Fidelity(NamedTuple):
    compute_margins: Callable[[Tensor], Tensor]
    """One value per sample, whose gradient shows which errors change the prediction."""
    compute_divergence: Callable[[Tensor, Tensor], Tensor]
    """The mean Kullback-Leibler divergence of outputs from the original's outputs."""


def _compute_top_two_margins(logits: Tensor) -> Tensor:
    best, second = logits.topk(2).values.unbind(1)
    return best - second


def _project_randomly(outputs: Tensor) -> Tensor:
    """With random signs, the expected squared gradient is the sum of those of all outputs."""
    bits = torch.randint(2, outputs.shape, generator=torch.Generator().manual_seed(0))
    return (outputs * (2 * bits - 1)).sum(1)


def _compute_categorical_divergence(logits: Tensor, original: Tensor) -> Tensor:
    pair = logits.log_softmax(-1), original.log_softmax(-1)
    return kl_div(*pair, reduction="batchmean", log_target=True)


def _compute_binary_divergence(logits: Tensor, original: Tensor) -> Tensor:
    pairs = (torch.stack([x, torch.zeros_like(x)], -1) for x in (logits, original))
    return _compute_categorical_divergence(*pairs)


def _compute_gaussian_divergence(outputs: Tensor, original: Tensor) -> Tensor:
    """The targets are standardized, so each output is the mean of a unit Gaussian."""
    return mse_loss(outputs, original, reduction="sum") / (2 * len(outputs))


#: The tasks that `compress` supports.
FIDELITIES = {
    "classification": Fidelity(_compute_top_two_margins, _compute_categorical_divergence),
    "multilabel": Fidelity(_project_randomly, _compute_binary_divergence),
    "regression": Fidelity(_project_randomly, _compute_gaussian_divergence),
}
