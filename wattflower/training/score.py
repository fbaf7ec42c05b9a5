"""What an evaluation returns. It has no arrays, so that a replay log can store it as JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import isfinite
from typing import Any, Self

import numpy as np

from wattflower.config.task import Metric, MetricName
from wattflower.training.metrics import Array
from wattflower.training.sample_results import (
    ClassResults,
    MultilabelResults,
    RegressionResults,
    SampleResults,
)

# These limits keep the size of the diagnostics independent of the data's.
_MAX_PLOTTED_SAMPLES, _MAX_PLOTTED_OUTPUTS = 2000, 4
_MAX_WRITERS = 1000


@dataclass(frozen=True)
class Diagnostics:
    """Where the saved model errs on test data. The field names are stored."""

    labels: list[str] = field(default_factory=list)
    """The name of each class or output."""
    confusion: list[list[int]] = field(default_factory=list)
    """For classification: the actual class, predicted class and count of each non-zero cell."""
    label_counts: list[list[int]] = field(default_factory=list)
    """For multilabel: the true, actual and predicted positives of each label."""
    targets: list[list[float]] = field(default_factory=list)
    """For regression: a random subset of the samples, with one list per output."""
    predictions: list[list[float]] = field(default_factory=list)
    writer_values: list[float] = field(default_factory=list)
    """The run's metric on the samples of each writer, where it is defined."""

    @classmethod
    def from_results(
        cls, results: SampleResults, labels: Sequence[str], writers: Array | None, metric: Metric
    ) -> Self:
        """`results` must be in random order. `writers` has the writer of each of its rows."""
        fields: dict[str, Any] = {}
        match results:
            case ClassResults(targets=targets, predictions=predictions):
                cells, counts = np.unique(targets * len(labels) + predictions, return_counts=True)
                rows = np.column_stack([*np.divmod(cells, len(labels)), counts])
                fields = {"labels": list(labels), "confusion": rows.tolist()}
            case MultilabelResults():
                fields = {"labels": list(labels), "label_counts": results.count_labels().T.tolist()}
            case RegressionResults():
                subset = np.s_[:_MAX_PLOTTED_SAMPLES, :_MAX_PLOTTED_OUTPUTS]
                fields = {
                    "labels": list(labels),
                    "targets": results.targets[subset].T.tolist(),
                    "predictions": results.predictions[subset].T.tolist(),
                }
        if writers is not None:
            order = np.argsort(writers, kind="stable")
            groups = np.split(order, np.flatnonzero(np.diff(writers[order])) + 1)
            groups = groups[:: -(-len(groups) // _MAX_WRITERS)]
            values = (results[rows].compute_metric(metric.name) for rows in groups)
            fields["writer_values"] = list(filter(isfinite, values))
        return cls(**fields)


@dataclass(frozen=True)
class Score:
    value: float
    """Of `evaluate.metric`. NaN if that is undefined on the evaluated samples."""
    metrics: dict[str, float]
    """After the last round, every metric of the task. Before it, `value`, loss and accuracy."""
    diagnostics: Diagnostics | None = None
    """Only after the last round."""

    @property
    def accuracy(self) -> float:
        return self.metrics["accuracy"]

    @property
    def loss(self) -> float:
        return self.metrics["loss"]

    @classmethod
    def from_fields(cls, fields: list[Any]) -> Self:
        """Decode the JSON of a replay log, in which a dataclass is the list of its fields."""
        value, metrics, diagnostics = fields
        return cls(value, metrics, diagnostics and Diagnostics(*diagnostics))


@dataclass(frozen=True)
class ConstantScores:
    """Of a predictor that ignores its inputs."""

    validation_value: float
    """The run's metric on the validation samples of one evaluation."""
    validation_accuracy: float | None
    """For classification: that of the most frequent validation label."""
    test_metrics: dict[str, float]


def compute_metrics(results: SampleResults, names: Iterable[MetricName]) -> dict[str, float]:
    with np.errstate(all="ignore"):  # The caller reports a diverged model by its loss.
        return {name: results.compute_metric(name) for name in names}
