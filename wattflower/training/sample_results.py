"""A model's results on held-out samples, one row per sample, from which every metric follows.

Most metrics are not sums over samples. So threads and workers return rows, and the evaluator
concatenates them before it computes a metric.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp
from typing import Self

import numpy as np

from wattflower.config.task import MetricName
from wattflower.training import metrics
from wattflower.training.metrics import Array, compute_mean

_MAX_EXPONENT = 700  # `exp` overflows above 709.


@dataclass(frozen=True)
class SampleResults:
    """Every field is an array with one row per sample, or None."""

    losses: Array
    """Without class weights or label smoothing."""

    def __len__(self) -> int:
        return len(self.losses)

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(*(None if array is None else array[rows] for array in self._columns))  # type: ignore[arg-type]

    @property
    def _columns(self) -> list[Array | None]:
        return list(vars(self).values())

    @staticmethod
    def concatenate[T: SampleResults](parts: Sequence[T]) -> T:
        """A field is None unless every part has it."""
        columns = zip(*(part._columns for part in parts), strict=True)
        arrays = [None if any(a is None for a in c) else np.concatenate(c) for c in columns]
        return type(parts[0])(*arrays)  # type: ignore[arg-type]

    def compute_metric(self, name: MetricName) -> float:
        """Return NaN if the metric is undefined on these samples."""
        if name != "loss":
            raise ValueError(f"{type(self).__name__} has no metric {name!r}.")
        return compute_mean(self.losses)


@dataclass(frozen=True)
class ClassResults(SampleResults):
    targets: Array
    predictions: Array
    probabilities: Array | None = None
    """One column per class. Only AUROC reads them."""

    def compute_metric(self, name: MetricName) -> float:
        match name:
            case "accuracy":
                return compute_mean(self.predictions == self.targets)
            case "balanced-accuracy":
                correct, actual, _ = self._count_classes()
                return compute_mean(correct[actual > 0] / actual[actual > 0])
            case "macro-f1":
                counts = self._count_classes()
                return compute_mean(metrics.compute_f1(*counts[:, counts.any(0)]))
            case "auroc":
                assert self.probabilities is not None
                class_count = self.probabilities.shape[1]
                first = int(class_count == 2)  # Two classes have one curve.
                masks = (self.targets == index for index in range(first, class_count))
                return metrics.compute_macro_auroc(self.probabilities[:, first:], masks)
        return super().compute_metric(name)

    def _count_classes(self) -> Array:
        """Return three rows: each class's correct, actual and predicted samples."""
        class_count = max(self.targets.max(), self.predictions.max()) + 1
        subsets = self.targets[self.predictions == self.targets], self.targets, self.predictions
        return np.stack([np.bincount(subset, minlength=class_count) for subset in subsets])


@dataclass(frozen=True)
class MultilabelResults(SampleResults):
    """`targets` and `predictions` are Boolean, with one column per label."""

    targets: Array
    predictions: Array
    probabilities: Array | None = None

    def compute_metric(self, name: MetricName) -> float:
        match name:
            case "accuracy":
                return compute_mean((self.predictions == self.targets).all(1))
            case "macro-f1":
                return compute_mean(metrics.compute_f1(*self.count_labels()))
            case "auroc":
                assert self.probabilities is not None
                return metrics.compute_macro_auroc(self.probabilities, self.targets.T)
        return super().compute_metric(name)

    def count_labels(self) -> Array:
        """Return three rows: each label's true, actual and predicted positives."""
        masks = self.targets & self.predictions, self.targets, self.predictions
        return np.stack([mask.sum(0) for mask in masks])


@dataclass(frozen=True)
class RegressionResults(SampleResults):
    """All values are in the user's units, with one column per output."""

    targets: Array
    predictions: Array

    @classmethod
    def from_predictions(cls, targets: Array, predictions: Array) -> Self:
        return cls(np.square(predictions - targets).mean(1), targets, predictions)

    def compute_metric(self, name: MetricName) -> float:
        errors = self.predictions - self.targets
        match name:
            case "mae":
                return compute_mean(np.abs(errors))
            case "rmse":
                return compute_mean(np.sqrt(np.square(errors).mean(0)))
            case "r2":
                return metrics.compute_r2(np.square(errors), self.targets)
        return super().compute_metric(name)


@dataclass(frozen=True)
class TokenResults(SampleResults):
    """A sample is a sequence. Each field, including `losses`, sums over its unmasked tokens."""

    token_counts: Array
    correct_counts: Array

    def compute_metric(self, name: MetricName) -> float:
        token_count = max(1, int(self.token_counts.sum()))
        loss = float(self.losses.sum(dtype=np.float64)) / token_count
        match name:
            case "accuracy":
                return int(self.correct_counts.sum()) / token_count
            case "perplexity":
                return exp(min(loss, _MAX_EXPONENT))
            case "loss":
                return loss
        return super().compute_metric(name)
