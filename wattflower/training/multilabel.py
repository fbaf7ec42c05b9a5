"""The multilabel task."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from wattflower.config.task import TaskName
from wattflower.training.metrics import Array
from wattflower.training.sample_results import MultilabelResults
from wattflower.training.task import MIN_PROBABILITY, Task, get_constant_tensor, to_numpy


@dataclass(frozen=True)
class Multilabel(Task):
    """Binary cross-entropy for each label, which is predicted if its probability exceeds 0.5."""

    name: ClassVar[TaskName] = "multilabel"
    negative_weights: tuple[float, ...] = ()
    """For each label, the loss weight of a sample without it. Empty if there are no weights."""
    positive_weights: tuple[float, ...] = ()

    def compute_loss(self, outputs: Tensor, targets: Tensor, label_smoothing: float = 0) -> Tensor:
        weights = None
        if self.positive_weights:
            negative = get_constant_tensor(self.negative_weights, outputs.device)
            positive = get_constant_tensor(self.positive_weights, outputs.device)
            weights = torch.where(targets > 0.5, positive, negative)
        if label_smoothing:
            targets = targets * (1 - label_smoothing) + label_smoothing / 2
        return binary_cross_entropy_with_logits(outputs, targets, weights)

    def compute_results(
        self, outputs: Tensor, targets: Tensor, is_final: bool
    ) -> MultilabelResults:
        losses = binary_cross_entropy_with_logits(outputs, targets, reduction="none").mean(1)
        probabilities = to_numpy(outputs.sigmoid()) if self.needs_probabilities(is_final) else None
        return MultilabelResults(
            to_numpy(losses), to_numpy(targets > 0.5), to_numpy(outputs > 0), probabilities
        )

    def compute_constant_results(self, training: Array, targets: Array) -> MultilabelResults:
        """Predict each label's frequency."""
        frequencies = np.broadcast_to(training.mean(0, dtype=np.float64), targets.shape)
        likelihoods = np.where(targets > 0.5, frequencies, 1 - frequencies)
        losses = -np.log(likelihoods.clip(min=MIN_PROBABILITY)).mean(1)
        return MultilabelResults(losses, targets > 0.5, frequencies > 0.5, frequencies)
