"""The regression task."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from torch import Tensor
from torch.nn.functional import mse_loss

from wattflower.config.task import TaskName
from wattflower.data.samples import Scaling
from wattflower.training.metrics import Array
from wattflower.training.sample_results import RegressionResults
from wattflower.training.task import CUSTOM_TASK, Task, to_numpy


@dataclass(frozen=True)
class Regression(Task):
    """Mean squared error on standardized targets. Results are in the user's units."""

    name: ClassVar[TaskName] = "regression"
    target_scaling: Scaling = field(default_factory=Scaling.create_identity)

    @property
    def required_features(self) -> frozenset[str]:
        return frozenset({"regression"}) if type(self) is Regression else CUSTOM_TASK

    def compute_loss(self, outputs: Tensor, targets: Tensor, label_smoothing: float = 0) -> Tensor:
        return mse_loss(outputs, targets)

    @staticmethod
    def compute_gradient(
        outputs: Tensor, targets: Tensor, sample_weights: Tensor | float, label_smoothing: float = 0
    ) -> tuple[Tensor, Tensor]:
        errors = outputs - targets
        negated_losses = errors.square().mean(-1, keepdim=True).neg_()
        return errors.mul_(sample_weights * (2 / outputs.shape[-1])), negated_losses

    def compute_results(
        self, outputs: Tensor, targets: Tensor, is_final: bool
    ) -> RegressionResults:
        return self._create_results(to_numpy(targets), to_numpy(outputs))

    def compute_constant_results(self, training: Array, targets: Array) -> RegressionResults:
        """Predict the mean."""
        mean = training.mean(0, dtype=np.float64)
        return self._create_results(targets, np.broadcast_to(mean, targets.shape))

    def _create_results(self, targets: Array, outputs: Array) -> RegressionResults:
        offset, scale = self.target_scaling.offset, self.target_scaling.scale
        unscaled = (array.astype(np.float64) * scale + offset for array in (targets, outputs))
        with np.errstate(all="ignore"):  # The outputs of a diverged model may be infinite.
            return RegressionResults.from_predictions(*unscaled)
