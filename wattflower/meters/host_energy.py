"""Conversion of one host's measurement intervals into the rows and totals of a run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from wattflower.meters.attribution import Attribution, StepBuffer, attribute_cpu, attribute_gpu
from wattflower.meters.deduplication import IntervalDeduplicator, Intervals
from wattflower.meters.parquet_writer import MeasurementWriter
from wattflower.meters.readings import BUSY, Zone

_MIN_FRACTION_OF_IDLE = 0.9  # The baseline of a GPU can have an error of 10%.


class HostEnergy:
    def __init__(self, host: str, writer: MeasurementWriter, parallel: bool) -> None:
        self._host, self._writer, self._parallel = host, writer, parallel
        self._roles = ("cpu",) if parallel else ("cpu", "gpu")
        self._deduplicator, self._buffer = IntervalDeduplicator(), StepBuffer()
        self._missing: dict[str, None] = {}
        self._baseline_error, self._lacks_baseline = "Idle power was not measured.", False
        self._zone_seconds: dict[Zone, float] = defaultdict(float)
        self.zone_joules: dict[Zone, float] = defaultdict(float)
        self.idle_watts: dict[str, float] = {}
        self.phase_joules: dict[str, float] = defaultdict(float)
        self.phase_above_idle_joules: dict[str, float] = defaultdict(float)
        self.phase_seconds: dict[str, float] = defaultdict(float)

    def add_step(
        self, round_index: int, phase: str, intervals: Intervals, cpu_seconds: Mapping[int, float]
    ) -> None:
        for interval in intervals:
            self._missing |= dict.fromkeys(interval.missing)
            if (baseline := interval.baseline) and baseline.invalid_reason:
                self._baseline_error = baseline.invalid_reason
            elif baseline:
                self.idle_watts = baseline.watts | self.idle_watts
        if any(interval.readings for interval in intervals):
            deltas = self._deduplicator.add_intervals(intervals)
            self._buffer.add_step(round_index, phase, deltas, cpu_seconds)
            if self._buffer.is_full():
                self.flush_steps()

    def flush_steps(self) -> None:
        """Write the rows of the buffered steps, and add them to the totals."""
        buffer, idle_watts = self._buffer, self.idle_watts
        if not buffer.phases:
            return
        for zone, (deltas, seconds) in buffer.by_zone.items():
            if zone == BUSY:
                self._add_by_phase(self.phase_seconds, seconds.tolist())
            else:
                self.zone_joules[zone] += float(deltas.sum())
                self._zone_seconds[zone] += float(seconds.sum())
        zones = [zone for zone in buffer.by_zone if zone.role in self._roles]
        self._lacks_baseline |= any(zone.name not in idle_watts for zone in zones)
        if cpu_zones := [zone for zone in zones if zone.role == "cpu"]:
            self._record_attribution(attribute_cpu(buffer, cpu_zones, idle_watts, self._parallel))
        for zone in zones:
            if zone.role == "gpu":
                self._record_attribution(attribute_gpu(buffer, zone, idle_watts))
        self._buffer = StepBuffer()

    @property
    def zones(self) -> list[Zone]:
        """The zones whose energy is included in the totals."""
        return [z for z, joules in self.zone_joules.items() if joules and z.role in self._roles]

    @property
    def missing(self) -> list[str]:
        reasons = list(self._missing)
        for zone, joules in self.zone_joules.items():
            if zone.counted and not joules:
                reasons.append(zone.stalled_message)
            elif zone.counted and zone.role not in self._roles:
                reasons.append(f"{zone.name} cannot be attributed to parallel runs. Use --jobs 1.")
        return list(dict.fromkeys(reasons)) or ([] if self.zones else ["No readings received."])

    @property
    def idle_reasons(self) -> list[str]:
        """The reasons why the energy above idle is unavailable."""
        if self.zones and self._lacks_baseline:
            return [self._baseline_error]
        return [
            f"The mean power of {zone.name} was below its idle baseline. Run again on an idle host."
            for zone in self.zones
            if self.zone_joules[zone] / self._zone_seconds[zone]
            < _MIN_FRACTION_OF_IDLE * self.idle_watts[zone.name]
        ]

    def _record_attribution(self, energy: Attribution) -> None:
        self._writer.add_rows(self._host, self._buffer, energy)
        self._add_by_phase(self.phase_joules, np.bincount(energy.steps, energy.joules).tolist())
        self._add_by_phase(self.phase_above_idle_joules, energy.above_idle_joules_by_step.tolist())

    def _add_by_phase(self, totals: dict[str, float], step_values: Sequence[float]) -> None:
        for phase, value in zip(self._buffer.phases, step_values, strict=True):
            totals[phase] += value
