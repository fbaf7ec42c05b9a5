"""The devices that `device.name` selects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveFloat

from wattflower.config.limits import Rate, Watts
from wattflower.config.options import normalize_key
from wattflower.errors import InputError, format_suggestion
from wattflower.simulation.hardware.device import (
    REFERENCE_PROFILE,
    Device,
    FlopDevice,
    MeasuredDevice,
    read_device,
)
from wattflower.simulation.ledger import Floats
from wattflower.simulation.traces.capacity import load_capacities

MEASURED_DIRECTORY = Path(__file__).with_name("measured")
#: SkipTrain's FEMNIST round: 7 steps of 16 samples on leaf-cnn.
_SKIPTRAIN_ROUND_FLOPS = 7 * 16 * 72_544_256
#: MobileNet V2 on one sample, as measured on the Meizu 16T.
_MEIZU_INFERENCE_SECONDS = 0.0371

Speed = Annotated[Rate, Field(description="The training speed on the reference MLP.")]
Power = Annotated[Watts, Field(description="The power while computing.")]
PowerAboveIdle = Annotated[Watts, Field(description="The power above idle while computing.")]
Battery = Annotated[PositiveFloat | None, Field(description="The capacity. Unset: mains power.")]
Memory = Annotated[PositiveFloat | None, Field(description="The memory size. Unset: no limit.")]


@dataclass(frozen=True)
class DevicePopulation:
    """Copies of one device that differ in speed and in link rate."""

    device: MeasuredDevice
    slowdowns: Floats
    link_bytes_per_second: Floats


@cache
def load_measured_device(name: str) -> MeasuredDevice:
    device = read_device(MEASURED_DIRECTORY / f"{name}.toml")
    assert isinstance(device, MeasuredDevice)
    return device


def load_cloud_device(name_or_path: str | Path | None) -> MeasuredDevice | None:
    """Add the idle power to that of computing, since `energy.idle` applies only to clients."""
    if name_or_path is None:
        return None
    if isinstance(name_or_path, str):
        device = load_measured_device(name_or_path)
    elif not name_or_path.exists():
        raise InputError(
            f"cloud.device: {name_or_path} does not exist. Set v100, or a file from `calibrate`."
        )
    elif isinstance(read := read_device(name_or_path, "cloud.device"), MeasuredDevice):
        device = read
    else:
        raise InputError(
            f"cloud.device: {name_or_path} was not written by `wattflower calibrate`. Give its "
            "values as cloud.samples-per-second and cloud.train-watts."
        )
    keys, idle_watts = ("watts", "overhead_watts"), device.idle_watts or 0
    return device.model_copy(update={key: getattr(device, key) + idle_watts for key in keys})


def _create_measured_preset(name: str) -> Callable[..., Device]:
    device = load_measured_device(name)

    def build_device(
        watts: PowerAboveIdle = device.watts,
        battery_joules: Battery = device.battery_joules,
        memory_bytes: Memory = device.memory_bytes,
    ) -> Device:
        sizes = {"battery_joules": battery_joules, "memory_bytes": memory_bytes}
        overhead_watts = device.overhead_watts * (watts / device.watts)
        return device.model_copy(update={"watts": watts, "overhead_watts": overhead_watts, **sizes})

    build_device.__doc__ = device.source
    return build_device


def _create_flop_preset(description: str, *defaults: float) -> Callable[..., Device]:
    """No source gives these phones' idle power, so it is assumed to be the Meizu 16T's."""

    def build_device(
        samples_per_second: Speed = defaults[0],
        watts: Power = defaults[1],
        battery_joules: Battery = defaults[2],
        memory_bytes: Memory = None,
    ) -> Device:
        return FlopDevice(
            samples_per_second=samples_per_second,
            watts=watts,
            idle_watts=load_measured_device("meizu-16t").idle_watts,
            battery_joules=battery_joules,
            memory_bytes=memory_bytes,
        )

    build_device.__doc__ = description
    return build_device


def _create_skiptrain_phone(
    name: str, watts: float, battery_wh: float, round_mwh: float
) -> Callable[..., Device]:
    round_seconds = round_mwh * 3.6 / watts
    speed = _SKIPTRAIN_ROUND_FLOPS / REFERENCE_PROFILE.train_flops / round_seconds
    description = f"The {name}, as modelled by Dhasade et al. 2024."
    return _create_flop_preset(description, speed, watts, float(round(battery_wh * 3600)))


MEASURED_NAMES = (
    *("meizu-16t", "nexus-6", "redmi-note-8", "galaxy-note-10"),
    *("raspberry-pi-4", "raspberry-pi-5", "v100"),
)
_SKIPTRAIN_PHONES = {
    "xiaomi-12-pro": _create_skiptrain_phone("Xiaomi 12 Pro", 17.7, 17.8, 21.508),
    "galaxy-s22-ultra": _create_skiptrain_phone("Galaxy S22 Ultra", 15.1, 19.4, 19.708),
    "oneplus-nord-2": _create_skiptrain_phone("OnePlus Nord 2 5G", 11.0, 17.41, 8.416),
    "poco-x3": _create_skiptrain_phone("Poco X3", 8.2, 23.2, 28.047),
}
_AVERAGE_PHONE = "The average phone of Drainakis et al. 2023, sections 3.4, 3.5 and 4.3."
_PRESETS = {
    **{name: _create_measured_preset(name) for name in MEASURED_NAMES},
    "phone": _create_flop_preset(_AVERAGE_PHONE, 125.0, 2.0, 32_800.0),
    **_SKIPTRAIN_PHONES,
}


def _build_phones() -> list[Device]:
    """SkipTrain's four phones: node i has phone i mod 4."""
    return [build_phone() for build_phone in _SKIPTRAIN_PHONES.values()]


def _build_from_file(
    path: Annotated[Path, Field(description="The path of a TOML file.")],
) -> Device:
    """A custom device: a file from `calibrate`, or one with samples-per-second and watts."""
    return read_device(path)


def _build_mix(
    of: Annotated[list[str], Field(description="The names of built-in devices.")] = [],  # noqa: B006
    files: Annotated[list[Path], Field(description="The paths of device files.")] = [],  # noqa: B006
    counts: Annotated[
        list[Annotated[int, Field(gt=0, le=10**6)]] | None,
        Field(description="Consecutive clients per device, `of` before `files`. Unset: 1 each."),
    ] = None,
) -> list[Device]:
    """Several devices, assigned to the clients round-robin."""
    for name in of:
        if normalize_key(name) not in _PRESETS:
            raise InputError(f"device.of: {name!r} is unknown. {format_suggestion(name, _PRESETS)}")
    presets = [_PRESETS[normalize_key(name)]() for name in of]
    if not (devices := [*presets, *map(read_device, files)]):
        raise InputError("device: a mix requires device.of or device.files.")
    if len(counts := counts or [1] * len(devices)) != len(devices):
        raise InputError(f"device.counts: expected {len(devices)}, one per device, not {counts}.")
    return [device for device, count in zip(devices, counts, strict=True) for _ in range(count)]


def _build_fedscale(
    path: Annotated[Path, Field(description="The path of the capacity trace, as JSON.")],
) -> DevicePopulation:
    """FedScale's devices: a Meizu 16T with each record's relative speed, and its link rate."""
    capacities = load_capacities(path)
    slowdowns = capacities.inference_seconds_per_sample / _MEIZU_INFERENCE_SECONDS
    device = load_measured_device("meizu-16t")
    return DevicePopulation(device, slowdowns, capacities.bytes_per_second)


BUILT_IN: dict[str, Callable[..., Any]] = {
    **_PRESETS,
    "skiptrain-phones": _build_phones,
    "mix": _build_mix,
    "fedscale": _build_fedscale,
    "file": _build_from_file,
}
