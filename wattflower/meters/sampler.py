"""Polling of this host's energy counters, and measurement of its idle and current power."""

import os
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Lock, Thread
from time import monotonic, sleep

from wattflower.errors import format_error
from wattflower.meters.discovery import BUSY_METER, discover_zones, get_host_id, get_powercap_root
from wattflower.meters.readings import Baseline, MeasurementInterval, Meter, Reading, Zone

_MAX_WATTS = 5000  # No package reaches this, so a wraparound that implies more is a reset.
_POLL_SECONDS = 1.0  # The fastest counters wrap around after minutes.
_POWER_POLL_SECONDS = 0.1  # Integrating power requires frequent samples.
_MEASUREMENT_SECONDS = 1.0  # Ten updates of a GPU counter.

_baseline_cache: dict[tuple[Path, str | None], Baseline] = {}


class _CounterAccumulator:
    def __init__(self, meter: Meter, now: float) -> None:
        self.meter, self.read_time = meter, now
        self.missing: tuple[str, ...] = ()
        self._deltas = [0.0] * len(meter.zones)
        self._counters = self._read_counters()

    def update_deltas(self, now: float) -> None:
        counters = self._read_counters() if self._counters else []
        for index, counter in enumerate(counters):
            delta = counter - self._counters[index]
            self._deltas[index] += delta if delta >= 0 else self._unwrap_delta(index, delta, now)
        self._counters, self.read_time = counters, now

    def take_readings(self) -> list[Reading]:
        """Return the deltas since the previous call, or none after the meter has failed."""
        deltas, self._deltas = self._deltas, [0.0] * len(self._deltas)
        return list(map(Reading, self.meter.zones, deltas, self._counters))

    def _read_counters(self) -> list[float]:
        try:
            return [count * self.meter.units_per_count for count in self.meter.read_counts()]
        except Exception as error:  # No failure of a meter may stop the run.
            for zone in self.meter.zones:
                self._report_gap(zone, f"failed ({format_error(error)}), so its later energy")
            return []

    def _unwrap_delta(self, index: int, negative_delta: float, now: float) -> float:
        zone = self.meter.zones[index]
        delta = negative_delta + (zone.range_joules or 0)
        if 0 <= delta <= _MAX_WATTS * max(now - self.read_time, 1):
            return delta
        self._report_gap(zone, "was reset, so its energy between two samples")
        return 0

    def _report_gap(self, zone: Zone, description: str) -> None:
        reason = f"The counter of {zone.name} {description} is omitted."
        if zone.counted and reason not in self.missing:
            self.missing += (reason,)


class Sampler(AbstractContextManager["Sampler"]):
    """Measures from its creation until `close`. A `baseline` of another host is ignored."""

    def __init__(
        self, baseline: Baseline | None = None, environment: Mapping[str, str] = os.environ
    ) -> None:
        self._baseline = baseline if baseline and baseline.host == get_host_id() else None
        idle_watts = self._baseline.watts if self._baseline else {}
        discovered = discover_zones(environment)
        counted = [zone for zone in discovered.zones if zone.counted]
        stalled = [zone for zone in counted if idle_watts.get(zone.name) == 0]
        self.zones = [zone for zone in counted if zone not in stalled]
        """The zones that are included in the total. If there are none, nothing is measured."""
        self.missing = discovered.missing + tuple(zone.stalled_message for zone in stalled)
        self._has_gpu = any(zone.role == "gpu" for zone in self.zones)
        self._start_time = self._interval_start = self._get_synchronized_time()
        meters = (*discovered.meters, BUSY_METER) if self.zones else ()
        self._accumulators = [_CounterAccumulator(meter, self._start_time) for meter in meters]
        self._lock, self._closed = Lock(), Event()
        self._thread = Thread(target=self._poll_counters, name="wattflower-sampler", daemon=True)
        if self.zones:
            self._thread.start()

    def end_interval(self) -> MeasurementInterval:
        """Return the interval since the previous call or the start. Intervals are contiguous."""
        start, end = self._interval_start, self._get_synchronized_time()
        readings: tuple[Reading, ...] = ()
        missing, is_first = self.missing, start == self._start_time
        with self._lock:
            for accumulator in self._accumulators:
                # Skipping a read defers energy to a later interval, but the first may have none.
                if is_first or end - accumulator.read_time >= accumulator.meter.refresh_seconds:
                    accumulator.update_deltas(end)
                readings += tuple(accumulator.take_readings())
                missing += accumulator.missing
        self._interval_start = end
        return MeasurementInterval(get_host_id(), start, end, readings, self._baseline, missing)

    def close(self) -> None:
        self._closed.set()
        if self.zones:
            self._thread.join()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _poll_counters(self) -> None:
        sampled = any(zone.sampled for zone in self.zones)
        while not self._closed.wait(_POWER_POLL_SECONDS if sampled else _POLL_SECONDS):
            with self._lock:
                for accumulator in self._accumulators:
                    accumulator.update_deltas(monotonic())

    def _get_synchronized_time(self) -> float:
        """Wait for queued GPU work first, which would otherwise count in the next interval."""
        if self._has_gpu and (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return monotonic()


@dataclass(frozen=True)
class LivePower:
    watts: dict[Zone, float]
    missing: tuple[str, ...]


def measure_live_power() -> LivePower:
    watts, interval = _measure_power(os.environ)
    stalled = [zone for zone in watts if zone.counted and not watts[zone]]
    missing = [*interval.missing, *(zone.stalled_message for zone in stalled)]
    if not any(zone.role == "gpu" for zone in watts):
        missing.append("No NVIDIA GPU is measured. It needs a driver, and must be visible to CUDA.")
    return LivePower({zone: power for zone, power in watts.items() if power}, tuple(missing))


def measure_idle_baseline(environment: Mapping[str, str] = os.environ) -> Baseline:
    """Measure while the run is idle. A valid baseline is cached for this process's later runs."""
    key = get_powercap_root(), environment.get("CUDA_VISIBLE_DEVICES")
    if (cached := _baseline_cache.get(key)) and cached.watts and not cached.invalid_reason:
        return cached
    watts, interval = _measure_power(environment)
    invalid_reason = None
    if interval.busy_seconds > get_idle_core_limit() * interval.seconds:
        invalid_reason = (
            f"Other processes kept {interval.busy_seconds / interval.seconds:.1f} cores busy while "
            "idle power was measured. Run again on an idle host."
        )
    watts_by_name = {zone.name: power for zone, power in watts.items()}
    _baseline_cache[key] = Baseline(get_host_id(), watts_by_name, invalid_reason)
    return _baseline_cache[key]


def get_idle_core_limit() -> float:
    """Return the highest load, in cores, at which this host counts as idle."""
    # One busy core can double the power of a desktop, whereas a large server always has some load.
    return max(0.3, 0.02 * (os.cpu_count() or 1))


def _measure_power(environment: Mapping[str, str]) -> tuple[dict[Zone, float], MeasurementInterval]:
    with Sampler(environment=environment) as sampler:
        if sampler.zones:
            sleep(_MEASUREMENT_SECONDS)
        interval = sampler.end_interval()
    return {zone: joules / interval.seconds for zone, joules in interval.joules.items()}, interval
