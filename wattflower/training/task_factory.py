"""Creates the `Task` of an experiment, with the constants that it takes from the training data."""

import numpy as np

from wattflower.config.experiment import Experiment
from wattflower.data.samples import FederatedDataset, Scaling
from wattflower.training.causal_lm import CausalLanguageModeling
from wattflower.training.metrics import Array
from wattflower.training.multilabel import Multilabel
from wattflower.training.regression import Regression
from wattflower.training.task import Classification, Task


def create_task(experiment: Experiment, dataset: FederatedDataset | None = None) -> Task:
    """A real client has no `dataset`. Its task only trains, and has no class weights."""
    metric, name = experiment.metric, experiment.task.name
    if name == "regression":
        return Regression(metric, (dataset and dataset.target_scaling) or Scaling.create_identity())
    if name == "causal-lm":
        return CausalLanguageModeling(metric)
    if dataset is None or experiment.task.class_weights == "none":
        return Multilabel(metric) if name == "multilabel" else Classification(metric)
    targets = np.concatenate([shard.y for shard in dataset.shards])
    if name == "multilabel":
        positive_counts = np.count_nonzero(targets, axis=0)
        weights = _compute_balanced_weights(
            np.stack([len(targets) - positive_counts, positive_counts])
        )
        return Multilabel(metric, *map(tuple, weights.tolist()))
    counts = np.bincount(targets, minlength=len(dataset.labels))
    return Classification(metric, tuple(_compute_balanced_weights(counts).tolist()))


def _compute_balanced_weights(counts: Array) -> Array:
    """Give each class on the first axis that has samples an equal total. The mean weight is 1."""
    weights: Array = counts.sum(0) / (np.count_nonzero(counts, axis=0) * np.maximum(counts, 1))
    return weights
