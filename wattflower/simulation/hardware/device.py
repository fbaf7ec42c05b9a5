"""The two types of device, and the TOML files that hold them."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import tomli_w
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from wattflower.config.limits import Rate, Watts
from wattflower.config.loading import read_toml
from wattflower.config.options import Options, normalize_key
from wattflower.config.validation import validate_options
from wattflower.errors import InputError, require_path
from wattflower.models.profile import OPERATOR_CLASSES, LayerProfile, OperatorClass, WorkloadProfile
from wattflower.simulation.hardware.step_time import Coefficients, StepWork

#: The MLP 3072-512-10, for which the speeds of a `FlopDevice` and of the cloud are specified.
REFERENCE_PROFILE = WorkloadProfile(
    layers=(
        LayerProfile("dense", 3_145_728, 3_145_728, 6_293_504, activation_bytes=14_336),
        LayerProfile("elementwise", 0, 0, 0, activation_bytes=4096),
        LayerProfile("dense", 10_240, 20_480, 20_520, activation_bytes=2088),
    ),
    parameter_count=1_578_506,
    payload_bytes=6_314_024,
    trainable_bytes=6_314_024,
    saved_bytes=14_336,
    input_bytes=12_288,
)
_REFERENCE_BATCH_SIZE = 32

Seconds = Annotated[float, Field(ge=0, le=1e6)]


class Device(Options, ABC):
    watts: Watts
    """The power while computing."""
    idle_watts: Watts | None = None
    """The power of the device while it is on and has no work."""
    battery_joules: PositiveFloat | None = None
    """The battery capacity. Unset: the device is on mains power."""
    memory_bytes: PositiveFloat | None = None
    """The size of the memory. Unset: every model fits."""

    @property
    @abstractmethod
    def flops_per_second(self) -> float:
        """The speed of training the reference MLP."""


class FlopDevice(Device):
    """Its time is proportional to FLOPs, and `watts` includes its idle power."""

    samples_per_second: Rate
    """The training speed on the reference MLP."""

    @property
    def flops_per_second(self) -> float:
        return self.samples_per_second * REFERENCE_PROFILE.train_flops


class OperatorSeconds(Options):
    """The seconds for one unit of each of `QUANTITIES`."""

    call: Seconds
    weight_byte: Seconds
    flop: Seconds
    activation_byte: Seconds
    channel: Seconds


class ValidatedRange(Options):
    """What the measurements covered. Anything else is an extrapolation."""

    batch_size: tuple[PositiveInt, PositiveInt]
    train_flops: tuple[NonNegativeFloat, NonNegativeFloat]
    """Per sample."""
    operators: list[OperatorClass]

    def list_extrapolations(self, profile: WorkloadProfile, batch_size: int) -> list[str]:
        (min_size, max_size), (min_flops, max_flops) = self.batch_size, self.train_flops
        operators = dict.fromkeys(layer.operator for layer in profile.layers)
        found = [f"{name} layers" for name in operators if name not in self.operators]
        if not min_size <= batch_size <= max_size:
            measured = min_size if min_size == max_size else f"{min_size} to {max_size}"
            found.append(f"batch size {batch_size:,} (measured: {measured})")
        if not min_flops <= profile.train_flops <= max_flops:
            measured = f"{min_flops:.3g} to {max_flops:.3g}"
            found.append(f"{profile.train_flops:.3g} FLOPs a sample (measured: {measured})")
        return found


class MeasuredDevice(Device):
    """Hardware and framework together, fitted to measured steps. Its power is stated above idle."""

    source: str = ""
    """What was measured, and what is assumed."""
    overhead_watts: Watts
    """The power during the framework's overhead."""
    step_seconds: Annotated[Seconds, Field(gt=0)]
    """The fixed overhead of a training step."""
    update_byte_seconds: Seconds
    """One elementwise pass of the optimizer, for each byte of trainable parameters."""
    asynchronous: bool = False
    """Whether the overhead overlaps the computation, as on a GPU."""
    validated: ValidatedRange
    forward: dict[OperatorClass, OperatorSeconds]
    backward: dict[OperatorClass, OperatorSeconds]

    @cached_property
    def coefficients(self) -> Coefficients:
        tables = self.forward, self.backward
        rows = [[list(dict(table[name]).values()) for name in OPERATOR_CLASSES] for table in tables]
        scalars = self.step_seconds, self.update_byte_seconds, self.asynchronous
        return Coefficients._make(map(np.array, (rows, *scalars)))

    @property
    def flops_per_second(self) -> float:
        work = StepWork.from_profile(REFERENCE_PROFILE, _REFERENCE_BATCH_SIZE, update_pass_counts=1)
        seconds = float(self.coefficients.predict_time(work).seconds)
        return _REFERENCE_BATCH_SIZE * REFERENCE_PROFILE.train_flops / seconds

    @model_validator(mode="after")
    def _validate_operator_classes(self) -> Self:
        for name, table in (("forward", self.forward), ("backward", self.backward)):
            if missing := [key for key in OPERATOR_CLASSES if key not in table]:
                raise ValueError(f"the table [{name}.{missing[0]}] is missing")
        return self


def format_device(device: Device) -> str:
    return tomli_w.dumps(device.dump_table())


def read_device(path: Path, key: str = "device") -> FlopDevice | MeasuredDevice:
    table = read_toml(require_path(path, key))
    is_measured = not {"step-seconds", "forward", "backward"}.isdisjoint(map(normalize_key, table))
    try:
        if is_measured:
            return validate_options(MeasuredDevice, table, path.parent)
        return validate_options(FlopDevice, table, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
