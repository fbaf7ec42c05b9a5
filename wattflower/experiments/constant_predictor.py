"""The metrics of a predictor that ignores its inputs, which every trained model should beat."""

from math import isnan

import numpy as np

from wattflower.data.samples import FederatedDataset
from wattflower.errors import InputError
from wattflower.training.score import ConstantScores, compute_metrics
from wattflower.training.task import Task

_REQUIREMENT_BY_METRIC = {"auroc": "positive and negative samples", "r2": "2 or more samples"}


def evaluate_constant_predictor(
    task: Task, dataset: FederatedDataset, sample_count: int, has_training_targets: bool = True
) -> ConstantScores:
    """Fit to the training targets, or to the validation targets if real clients hold those."""
    fitted_subsets = dataset.shards if has_training_targets else [dataset.validation]
    training = np.concatenate(list(map(task.get_targets, fitted_subsets)))
    validation, name = dataset.validation[:sample_count], task.metric.name
    accuracy = validation.compute_majority_fraction() if task.name == "classification" else None
    value = task.compute_constant_results(training, task.get_targets(validation)).compute_metric(
        name
    )
    test_results = task.compute_constant_results(training, task.get_targets(dataset.test))
    return ConstantScores(
        accuracy if accuracy and name == "accuracy" else value,
        accuracy,
        compute_metrics(test_results, task.metric_names),
    )


def validate_metric_is_defined(task: Task, dataset: FederatedDataset, sample_count: int) -> None:
    """Raise InputError if no model has a value of the metric on `sample_count` held-out samples."""
    if not (requirement := _REQUIREMENT_BY_METRIC.get(name := task.metric.name)):
        return
    for split in ("validation", "test"):
        targets = getattr(dataset, split).y[:sample_count]
        if len(targets) and isnan(
            task.compute_constant_results(targets, targets).compute_metric(name)
        ):
            raise InputError(
                f"evaluate.metric: {name} needs {requirement}, which the {len(targets):,} {split} "
                f"samples of an evaluation lack. Raise data.{split}-fraction or evaluate.samples, "
                "or choose another metric."
            )
