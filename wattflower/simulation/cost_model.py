"""Converts compute work into seconds and joules."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from wattflower.config.network import CloudConfig
from wattflower.config.train import Train
from wattflower.models.profile import INFERENCE_BATCH_SIZE, WorkloadProfile
from wattflower.simulation.devices import DeviceArrays
from wattflower.simulation.hardware.catalog import load_cloud_device
from wattflower.simulation.hardware.device import REFERENCE_PROFILE, MeasuredDevice
from wattflower.simulation.hardware.step_time import Coefficients, StepWork
from wattflower.simulation.ledger import CLOUD_NODE, Counts, Floats, Nodes


class TrainingWork(NamedTuple):
    """The local training of some nodes. Each field is a scalar or has one value per node."""

    sample_counts: Counts
    step_counts: Counts = 1
    update_pass_counts: Counts = 1
    """The optimizer's elementwise passes over the trainable parameters in each step."""
    augmentation_counts: Counts = 0
    """The transforms of each sample. Each is priced as one pass over its input."""
    by_length: Mapping[int, "TrainingWork"] | None = None
    """For a model whose cost depends on it, this work split by the token count of a batch."""

    @classmethod
    def from_trainings(cls, trains: Iterable[Train], shard_sizes: Iterable[int]) -> Self:
        rows = [
            (t.samples(size), t.count_steps(size), t.count_update_passes(), len(t.augment))
            for t, size in zip(trains, shard_sizes, strict=True)
        ]
        return cls(*np.array(rows, np.float64).reshape(-1, 4).T)


class Cost(NamedTuple):
    seconds: Floats
    joules: Floats


class CostModel(Protocol):
    """Stateless and vectorized over `nodes`, which may include CLOUD_NODE.

    Counts are scalars or have one value per node.
    """

    def price_training(
        self, profile: WorkloadProfile, nodes: Nodes, work: TrainingWork
    ) -> Cost: ...

    def price_inference(
        self, profile: WorkloadProfile, nodes: Nodes, sample_counts: Counts
    ) -> Cost: ...

    def price_aggregation(
        self, profile: WorkloadProfile, nodes: Nodes, model_counts: Counts
    ) -> Cost: ...


@dataclass(frozen=True)
class FlopCostModel:
    """Time is proportional to FLOPs at constant power, whatever the batch size."""

    devices: DeviceArrays
    cloud: CloudConfig

    def price_training(self, profile: WorkloadProfile, nodes: Nodes, work: TrainingWork) -> Cost:
        return self._price_samples(nodes, work.sample_counts, profile.train_flops)

    def price_inference(
        self, profile: WorkloadProfile, nodes: Nodes, sample_counts: Counts
    ) -> Cost:
        return self._price_samples(nodes, sample_counts, profile.forward_flops)

    def price_aggregation(
        self, profile: WorkloadProfile, nodes: Nodes, model_counts: Counts
    ) -> Cost:
        scale = profile.parameter_count / REFERENCE_PROFILE.parameter_count
        cloud = scale, self.cloud.models_per_second, self.cloud.aggregate_watts
        # One multiply-add per parameter.
        return self._price(nodes, model_counts, 2 * profile.parameter_count, cloud)

    def _price_samples(self, nodes: Nodes, counts: Counts, flops: float) -> Cost:
        scale = flops / REFERENCE_PROFILE.train_flops
        cloud = scale, self.cloud.samples_per_second, self.cloud.train_watts
        return self._price(nodes, counts, flops, cloud)

    def _price(self, nodes: Nodes, counts: Counts, flops: float, cloud: tuple[float, ...]) -> Cost:
        """Price `counts` items of `flops`. `cloud` has work, rate and watts in reference MLPs."""
        rate, watts = self.devices.flops_per_second[nodes], self.devices.watts[nodes]
        work: Counts = float(flops)  # An int64 product would overflow.
        if (is_cloud := nodes == CLOUD_NODE).any():
            pairs = zip(cloud, (work, rate, watts), strict=True)
            work, rate, watts = (np.where(is_cloud, *pair) for pair in pairs)
        seconds = np.multiply(counts, work) / rate
        return Cost(seconds, seconds * watts)


class LayerCostModel:
    """Prices each step of a measured device by its operators, and all else by FLOPs."""

    def __init__(self, devices: DeviceArrays, cloud: CloudConfig) -> None:
        self._flop_model = FlopCostModel(devices, cloud)
        # The cloud comes last, so that CLOUD_NODE indexes it.
        candidates = [*devices.devices, load_cloud_device(cloud.device)]
        measured = [device for device in candidates if isinstance(device, MeasuredDevice)]
        is_measured = np.array([isinstance(device, MeasuredDevice) for device in candidates])
        indices = np.append(devices.device_indices, len(candidates) - 1)
        self._is_measured, self._indices = is_measured[indices], is_measured.cumsum()[indices] - 1
        self._slowdowns = np.append(devices.slowdowns, 1)
        columns = zip(*(device.coefficients for device in measured), strict=True)
        self._coefficients = Coefficients(*map(np.array, columns))
        self._watts = np.array([(device.watts, device.overhead_watts) for device in measured]).T

    def price_training(self, profile: WorkloadProfile, nodes: Nodes, work: TrainingWork) -> Cost:
        return self._select_cost(
            self._is_measured[nodes],
            lambda: self._price_steps(profile, nodes, work),
            lambda: self._flop_model.price_training(profile, nodes, work),
        )

    def price_inference(
        self, profile: WorkloadProfile, nodes: Nodes, sample_counts: Counts
    ) -> Cost:
        work = TrainingWork(sample_counts, np.ceil(sample_counts / INFERENCE_BATCH_SIZE), 0)
        return self._select_cost(
            self._is_measured[nodes],
            lambda: self._price_steps(profile, nodes, work),
            lambda: self._flop_model.price_inference(profile, nodes, sample_counts),
        )

    def price_aggregation(
        self, profile: WorkloadProfile, nodes: Nodes, model_counts: Counts
    ) -> Cost:
        """A client makes one elementwise pass over each model. The cloud aggregates on its CPU."""

        def price_passes() -> Cost:
            indices, size_bytes = self._indices[nodes], model_counts * float(profile.payload_bytes)
            byte_seconds = self._coefficients.update_byte_seconds[indices] * self._slowdowns[nodes]
            seconds = size_bytes * byte_seconds
            return Cost(seconds, seconds * self._watts[0, indices])

        return self._select_cost(
            self._is_measured[nodes] & (nodes != CLOUD_NODE),
            price_passes,
            lambda: self._flop_model.price_aggregation(profile, nodes, model_counts),
        )

    def _price_steps(self, profile: WorkloadProfile, nodes: Nodes, work: TrainingWork) -> Cost:
        indices, step_counts = self._indices[nodes], work.step_counts
        batch_sizes = work.sample_counts / np.where(step_counts, step_counts, 1)
        step_work = StepWork.from_profile(profile, batch_sizes, work.update_pass_counts)
        augmented_bytes = work.augmentation_counts * batch_sizes * profile.input_bytes
        step_work = step_work._replace(update_bytes=step_work.update_bytes + augmented_bytes)
        time = self._coefficients.predict_time(step_work, indices)
        factors = step_counts * self._slowdowns[nodes]
        return Cost(time.seconds * factors, time.compute_joules(*self._watts[:, indices]) * factors)

    @staticmethod
    def _select_cost(
        is_measured: NDArray[np.bool_],
        price_measured: Callable[[], Cost],
        price_others: Callable[[], Cost],
    ) -> Cost:
        if is_measured.all():
            return price_measured()
        if not is_measured.any():
            return price_others()
        return Cost(*np.where(is_measured, price_measured(), price_others()))


def create_cost_model(devices: DeviceArrays, cloud: CloudConfig) -> CostModel:
    has_measured_device = cloud.device or devices.is_above_idle.any()
    return LayerCostModel(devices, cloud) if has_measured_device else FlopCostModel(devices, cloud)
