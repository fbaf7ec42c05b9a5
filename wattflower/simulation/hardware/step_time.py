"""The duration of one training or inference step, from a workload's quantities."""

from types import EllipsisType
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wattflower.models.profile import WorkloadProfile
from wattflower.simulation.ledger import Counts, Floats, Nodes


class StepTime(NamedTuple):
    seconds: Floats
    work_seconds: Floats
    """The part in which the processor computes. The rest is the framework's overhead."""

    def compute_joules(self, watts: Counts, overhead_watts: Counts) -> Floats:
        overhead_seconds = self.seconds - self.work_seconds
        joules: Floats = self.work_seconds * watts + overhead_seconds * overhead_watts
        return joules


class StepWork(NamedTuple):
    """One step, or one for each index of the fields' leading axis."""

    quantities: Floats
    """As in `WorkloadProfile`."""
    batch_sizes: Counts
    update_bytes: Counts
    """What the optimizer passes over. It is 0 for inference."""

    @classmethod
    def from_profile(
        cls, profile: WorkloadProfile, batch_sizes: Counts, update_pass_counts: Counts
    ) -> Self:
        """`update_pass_counts` is 0 for inference, which has no backward pass."""
        if not np.any(update_pass_counts):
            return cls(profile.quantities * [[[1]], [[0]]], batch_sizes, 0)
        return cls(profile.quantities, batch_sizes, update_pass_counts * profile.trainable_bytes)


class Coefficients(NamedTuple):
    """Those of one device, or of one for each index of the fields' leading axis."""

    unit_seconds: Floats
    """For one unit of each of `WorkloadProfile.quantities`."""
    step_seconds: Floats
    update_byte_seconds: Floats
    is_asynchronous: NDArray[np.bool_]

    def predict_time(self, work: StepWork, indices: Nodes | EllipsisType = ...) -> StepTime:
        """`indices` selects the device of each step, if there are several."""
        sums = np.einsum("...dcq,...dcq->q...", self.unit_seconds, work.quantities)
        call_seconds, weight_seconds = sums[:2, indices]
        overhead = call_seconds + self.step_seconds[indices] * np.greater(work.update_bytes, 0)
        fixed_seconds = weight_seconds + self.update_byte_seconds[indices] * work.update_bytes
        busy = fixed_seconds + work.batch_sizes * sums[2:].sum(axis=0)[indices]
        # A GPU computes while its host launches further kernels, so the longer one dominates.
        seconds = np.where(self.is_asynchronous[indices], np.hypot(overhead, busy), overhead + busy)
        return StepTime(seconds, busy)
