"""Next-token prediction at every position of a window."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from wattflower.config.task import TaskName
from wattflower.data.samples import Samples
from wattflower.training.metrics import Array
from wattflower.training.sample_results import SampleResults, TokenResults
from wattflower.training.task import Normalizer, Task, TensorBatch, to_numpy


@dataclass(frozen=True)
class CausalLanguageModeling(Task):
    """A stored label is the token after its window. Outputs are (samples, positions, tokens)."""

    name: ClassVar[TaskName] = "causal-lm"

    def collate_batch(self, x: Tensor, y: Tensor, normalize: Normalizer) -> TensorBatch:
        tokens = normalize(x)
        return TensorBatch(tokens, torch.column_stack([tokens[:, 1:], y]))

    def get_targets(self, samples: Samples) -> Array:
        return np.column_stack([samples.x[:, 1:], samples.y])

    def compute_loss(self, outputs: Tensor, targets: Tensor, label_smoothing: float = 0) -> Tensor:
        logits = outputs.flatten(0, 1)
        return cross_entropy(logits, targets.flatten(), label_smoothing=label_smoothing)

    def compute_results(self, outputs: Tensor, targets: Tensor, is_final: bool) -> TokenResults:
        losses = cross_entropy(outputs.flatten(0, 1), targets.flatten(), reduction="none")
        is_correct = outputs.argmax(2) == targets
        return _sum_positions(to_numpy(losses.view_as(targets)), to_numpy(is_correct))

    def evaluate_batches(
        self, outputs_and_targets: Iterable[tuple[Tensor, Tensor]], is_final: bool
    ) -> SampleResults:
        return SampleResults.concatenate(
            [self.compute_results(*pair, is_final) for pair in outputs_and_targets]
        )

    def compute_constant_results(self, training: Array, targets: Array) -> TokenResults:
        """Predict each token's frequency, with add-one smoothing over the tokens that occur."""
        counts = np.bincount(training.ravel(), minlength=targets.max() + 1)
        counts[np.union1d(training, targets)] += 1
        return _sum_positions(-np.log(counts[targets] / counts.sum()), targets == counts.argmax())


def _sum_positions(losses: Array, is_correct: Array) -> TokenResults:
    return TokenResults(losses.sum(1), np.full(len(losses), losses.shape[1]), is_correct.sum(1))
