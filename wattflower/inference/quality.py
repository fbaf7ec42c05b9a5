"""How much worse a compressed network is than the original, in the run's metric."""

import numpy as np
from torch import nn

from wattflower.config.task import Metric
from wattflower.data.samples import Samples
from wattflower.inference.predictor import compute_outputs
from wattflower.training.batching import wrap_as_tensor
from wattflower.training.sample_results import ClassResults, SampleResults
from wattflower.training.task import Task

_Z_SCORE = 1.645  # One-sided, at 95% confidence.
_JACKKNIFE_GROUP_COUNT = 50


def evaluate_network(network: nn.Module, samples: Samples, task: Task) -> SampleResults:
    outputs = compute_outputs(network, samples.x)
    return task.compute_results(outputs, wrap_as_tensor(samples.y), is_final=False)


def compute_degradation(metric: Metric, before: float, after: float) -> float:
    """Return the drop of a score, or the relative growth of an error, which has no fixed scale."""
    return before - after if metric.is_maximized else (after - before) / max(before, 1e-300)


def bound_degradation(metric: Metric, before: SampleResults, after: SampleResults) -> float:
    """Return the upper confidence bound of `compute_degradation`, from paired results."""
    if metric.name == "accuracy" and isinstance(before, ClassResults):
        assert isinstance(after, ClassResults)
        losses = (before.predictions == before.targets) * 1.0 - (after.predictions == after.targets)
        return float(losses.mean() + _Z_SCORE * losses.std() / np.sqrt(len(losses)))

    def evaluate_rows(mask: np.ndarray) -> float:
        values = (results[mask].compute_metric(metric.name) for results in (before, after))
        return compute_degradation(metric, *values)

    # The other metrics are no means over samples, so a delete-a-group jackknife gives their error.
    group_count = min(_JACKKNIFE_GROUP_COUNT, len(before))
    groups = np.arange(len(before)) % group_count
    estimates = [evaluate_rows(groups != group) for group in range(group_count)]
    standard_error = np.std(estimates) * np.sqrt(group_count - 1)
    return evaluate_rows(groups >= 0) + _Z_SCORE * float(standard_error)
