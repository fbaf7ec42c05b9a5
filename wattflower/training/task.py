"""The learning task: its batches, its loss, and the results from which its metrics follow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from wattflower.config.task import ACCURACY, METRIC_NAMES_BY_TASK, Metric, MetricName, TaskName
from wattflower.data.samples import Samples
from wattflower.models.inputs import create_example_input
from wattflower.training.metrics import Array
from wattflower.training.sample_results import ClassResults, SampleResults

type Normalizer = Callable[[Tensor], Tensor]
type Loss = Callable[[Batch], Tensor]

CUSTOM_TASK = frozenset({"custom_task"})
#: Keeps a constant predictor's loss finite on a class that the training data lack.
MIN_PROBABILITY = float(np.finfo(np.float64).eps)


class TensorBatch(NamedTuple):
    inputs: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Task(ABC):
    name: ClassVar[TaskName]
    metric: Metric = ACCURACY
    """The run's `evaluate.metric`."""

    @property
    def metric_names(self) -> tuple[MetricName, ...]:
        return METRIC_NAMES_BY_TASK[self.name]

    @property
    def required_features(self) -> frozenset[str]:
        """What a trainer must support. Without `custom_task`, it may use `compute_gradient`."""
        return CUSTOM_TASK

    def build_example_batch(self, input_shape: tuple[int, ...], batch_size: int) -> TensorBatch:
        """Return placeholders for a trial pass. The targets are class indices."""
        labels = torch.zeros(batch_size, dtype=torch.int64)
        return TensorBatch(create_example_input(input_shape, batch_size), labels)

    def collate_batch(self, x: Tensor, y: Tensor, normalize: Normalizer) -> TensorBatch:
        """Convert the stored samples `x` and `y`. The loader may split the result by rows."""
        return TensorBatch(normalize(x), y)

    def get_targets(self, samples: Samples) -> Array:
        """Return the targets that `collate_batch` gives `samples`."""
        return samples.y

    def compute_outputs(self, network: nn.Module, batch: TensorBatch) -> Tensor:
        outputs: Tensor = network(batch.inputs)
        return outputs

    @abstractmethod
    def compute_loss(self, outputs: Tensor, targets: Tensor, label_smoothing: float = 0) -> Tensor:
        """Return the mean training loss per sample."""

    @staticmethod
    def compute_gradient(
        outputs: Tensor, targets: Tensor, sample_weights: Tensor | float, label_smoothing: float = 0
    ) -> tuple[Tensor, Tensor]:
        """Return the loss gradient at `outputs` (last axis), and each sample's negated loss."""
        raise NotImplementedError

    @abstractmethod
    def compute_results(self, outputs: Tensor, targets: Tensor, is_final: bool) -> SampleResults:
        """The results must give `metric`, the loss and any accuracy; if `is_final`, all metrics."""

    def evaluate_batches(
        self, outputs_and_targets: Iterable[tuple[Tensor, Tensor]], is_final: bool
    ) -> SampleResults:
        """A task with large outputs overrides this, to concatenate results instead of outputs."""
        outputs, targets = map(torch.cat, zip(*outputs_and_targets, strict=True))
        return self.compute_results(outputs, targets, is_final)

    @abstractmethod
    def compute_constant_results(self, training: Array, targets: Array) -> SampleResults:
        """Evaluate on `targets` a predictor without inputs, fitted to the `training` targets."""

    def needs_probabilities(self, is_final: bool) -> bool:
        return is_final or self.metric.name == "auroc"


def to_numpy(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy()


@lru_cache(maxsize=16)
def get_constant_tensor(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Copy `values` to `device` only once, instead of in each step."""
    return torch.tensor(values, device=device)


@dataclass(frozen=True)
class Classification(Task):
    """Single-label classification with cross-entropy loss."""

    name: ClassVar[TaskName] = "classification"
    class_weights: tuple[float, ...] = ()

    @property
    def required_features(self) -> frozenset[str]:
        is_plain = type(self) is Classification and not self.class_weights
        return frozenset() if is_plain else CUSTOM_TASK

    def compute_loss(self, outputs: Tensor, targets: Tensor, label_smoothing: float = 0) -> Tensor:
        if not self.class_weights:
            return cross_entropy(outputs, targets, label_smoothing=label_smoothing)
        # `weight=` divides by the batch's total weight, which cancels on a client with one class.
        losses = cross_entropy(outputs, targets, reduction="none", label_smoothing=label_smoothing)
        return (losses * get_constant_tensor(self.class_weights, outputs.device)[targets]).mean()

    def compute_results(self, outputs: Tensor, targets: Tensor, is_final: bool) -> ClassResults:
        losses = cross_entropy(outputs, targets, reduction="none")
        probabilities = to_numpy(outputs.softmax(1)) if self.needs_probabilities(is_final) else None
        predictions = to_numpy(outputs.argmax(1))
        return ClassResults(to_numpy(losses), to_numpy(targets), predictions, probabilities)

    def compute_constant_results(self, training: Array, targets: Array) -> ClassResults:
        """Predict each class's frequency."""
        frequencies = np.bincount(training, minlength=targets.max() + 1) / len(training)
        losses = -np.log(frequencies.clip(min=MIN_PROBABILITY))[targets]
        probabilities = np.broadcast_to(frequencies, (len(targets), len(frequencies)))
        predictions = np.full_like(targets, frequencies.argmax())
        return ClassResults(losses, targets, predictions, probabilities)

    @staticmethod
    def compute_gradient(
        outputs: Tensor, targets: Tensor, sample_weights: Tensor | float, label_smoothing: float = 0
    ) -> tuple[Tensor, Tensor]:
        log_probabilities = outputs.log_softmax(-1)
        log_likelihoods = log_probabilities.gather(-1, targets)
        errors = log_likelihoods.expm1()
        if label_smoothing:
            log_likelihoods.lerp_(log_probabilities.mean(-1, keepdim=True), label_smoothing)
            errors += label_smoothing
        gradient = log_probabilities.exp_().scatter_(-1, targets, errors)
        if label_smoothing:
            gradient -= label_smoothing / outputs.shape[-1]
        return gradient.mul_(sample_weights), log_likelihoods


DEFAULT_TASK = Classification()


@dataclass(frozen=True)
class Batch:
    """The inputs of one step of local training."""

    network: nn.Module
    inputs: Tensor
    labels: Tensor
    parameters: Sequence[Tensor]
    """The trainable parameters."""
    start: Sequence[Tensor]
    """The values of `parameters` at the start of local training."""
    task: Task = DEFAULT_TASK
    label_smoothing: float = 0


class Objective:
    def loss(self, batch: Batch) -> Tensor:
        """Return the mean loss of `batch`. This runs in workers: it may read state, not set it."""
        outputs = batch.task.compute_outputs(batch.network, TensorBatch(batch.inputs, batch.labels))
        return batch.task.compute_loss(outputs, batch.labels, batch.label_smoothing)

    @classmethod
    def has_custom_loss(cls) -> bool:
        return cls.loss is not Objective.loss
