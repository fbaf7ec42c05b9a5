"""Counters, and the measurements that processes and hosts exchange."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, Self, cast

from pydantic import TypeAdapter, ValidationError

from wattflower.errors import RunError

_get_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class Zone(NamedTuple):
    """One counter. Its unit is joules, except for `BUSY`."""

    name: str
    role: Literal["cpu", "gpu", "excluded", "busy"]
    """An `excluded` zone is part of, contains or duplicates a counted zone."""
    range_joules: float | None = None
    """The value at which the counter wraps around."""
    sampled: bool = False
    """Whether it is integrated from power samples, in which case it is local to a process."""

    @property
    def counted(self) -> bool:
        return self.role in ("cpu", "gpu")

    @property
    def stalled_message(self) -> str:
        return f"The counter of {self.name} does not advance. On a virtual machine, use bare metal."


BUSY = Zone("busy", "busy")  # Counts the CPU seconds of all processes on the host.


@dataclass(frozen=True)
class Meter:
    """Zones that are read together."""

    zones: tuple[Zone, ...]
    read_counts: Callable[[], list[float]]
    units_per_count: float = 1
    refresh_seconds: float = 0
    """The minimum time between reads. More frequent reads add overhead but little information."""


@dataclass(frozen=True)
class DiscoveryResult:
    meters: tuple[Meter, ...] = ()
    missing: tuple[str, ...] = ()
    """A message with the cause and the fix for each source that cannot be read."""

    @property
    def zones(self) -> list[Zone]:
        return [zone for meter in self.meters for zone in meter.zones]


class _JsonSerializable:
    def to_json(self) -> str:
        return _get_adapter(type(self)).dump_json(self).decode()

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            return cast(Self, _get_adapter(cls).validate_json(text))
        except ValidationError as error:
            raise RunError(
                f"Cannot parse a {cls.__name__}. Install the same version of wattflower everywhere."
            ) from error


@dataclass(frozen=True)
class Baseline(_JsonSerializable):
    """The idle power of a host."""

    host: str
    watts: dict[str, float]
    """By zone name. It is 0 for a stalled counter."""
    invalid_reason: str | None = None
    """Why the host was not idle. If it is set, no energy above idle is reported."""


class Reading(NamedTuple):
    zone: Zone
    delta: float
    counter: float
    """The final value. All processes read the same counter, so overlaps are resolved exactly."""


@dataclass(frozen=True)
class MeasurementInterval(_JsonSerializable):
    """The counter deltas of one host between two times on its monotonic clock."""

    host: str
    start_seconds: float
    end_seconds: float
    readings: tuple[Reading, ...] = ()
    baseline: Baseline | None = None
    missing: tuple[str, ...] = ()

    @property
    def seconds(self) -> float:
        return self.end_seconds - self.start_seconds

    @property
    def joules(self) -> dict[Zone, float]:
        """The energy by zone. Only `counted` zones may be summed."""
        return {zone: delta for zone, delta, _ in self.readings if zone != BUSY}

    @property
    def busy_seconds(self) -> float:
        return sum(delta for zone, delta, _ in self.readings if zone == BUSY)

    def interpolate_range(self, start_seconds: float, end_seconds: float) -> "MeasurementInterval":
        """Return a subinterval, assuming that the counters advanced at a constant rate."""
        fraction = (end_seconds - start_seconds) / self.seconds
        fraction_after = (self.end_seconds - end_seconds) / self.seconds
        readings = tuple(
            Reading(zone, delta * fraction, counter - delta * fraction_after)
            for zone, delta, counter in self.readings
        )
        return MeasurementInterval(
            self.host, start_seconds, end_seconds, readings, self.baseline, self.missing
        )
