"""Attribution of measured energy to idle power, the run's owners and other processes.

Counters and CPU ticks are coarse relative to a short step, and clipping the noise of each step at
zero would accumulate a bias. Steps are therefore buffered, and only their sum is clipped.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from wattflower.meters.deduplication import Deltas
from wattflower.meters.readings import BUSY, Zone

type Floats = NDArray[np.float64]
type MeasurementType = Literal["measured", "sampled", "attributed"]

CLOUD, OVERHEAD, OTHERS, IDLE, ALL = -1, -2, -3, -4, -5  # Owners from 0 upward are clients.
_MIN_BUFFER_SECONDS = 1  # 100 CPU ticks.
_MAX_BUFFER_STEPS = 10_000


class StepBuffer:
    def __init__(self) -> None:
        self.round_indices: list[int] = []
        self.phases: list[str] = []
        self.owners: list[int] = []
        self.cpu_seconds: list[float] = []
        self.owner_counts: list[int] = []
        self._deltas: list[Deltas] = []
        self._seconds = 0.0

    def add_step(
        self, round_index: int, phase: str, deltas: Deltas, cpu_seconds: Mapping[int, float]
    ) -> None:
        self.round_indices.append(round_index)
        self.phases.append(phase)
        self.owners += cpu_seconds
        self.cpu_seconds += cpu_seconds.values()
        self.owner_counts.append(len(cpu_seconds))
        self._deltas.append(deltas)
        self._seconds += deltas.get(BUSY, (0, 0))[1]

    def is_full(self) -> bool:
        return self._seconds >= _MIN_BUFFER_SECONDS or len(self.phases) >= _MAX_BUFFER_STEPS

    @cached_property
    def by_zone(self) -> dict[Zone, Floats]:
        """Each zone's deltas and durations, as 2 x steps. Add no step after reading this."""
        zones = dict.fromkeys(chain([BUSY], *self._deltas))
        return {zone: self._stack_deltas(zone) for zone in zones}

    def _stack_deltas(self, zone: Zone) -> Floats:
        pairs = [deltas.get(zone, (0, 0)) for deltas in self._deltas]
        return np.fromiter(chain.from_iterable(pairs), float).reshape(-1, 2).T


@dataclass(frozen=True)
class Attribution:
    """The energy of one source: `owners[i]` consumed `joules[i]` in `steps[i]`."""

    source: str
    measurement_type: MeasurementType
    steps: NDArray[np.int64]
    owners: NDArray[np.int64]
    joules: Floats
    above_idle_joules_by_step: Floats


def attribute_gpu(buffer: StepBuffer, zone: Zone, idle_watts: Mapping[str, float]) -> Attribution:
    """Attribute all energy to the owner `ALL`, because CPU time does not indicate GPU use."""
    joules, above_idle = _compute_energy(buffer, [zone], idle_watts)
    steps, owners = np.arange(len(joules)), np.full(len(joules), ALL)
    measurement_type: MeasurementType = "sampled" if zone.sampled else "measured"
    return Attribution(zone.name, measurement_type, steps, owners, joules, above_idle)


def attribute_cpu(
    buffer: StepBuffer, zones: list[Zone], idle_watts: Mapping[str, float], parallel: bool
) -> Attribution:
    """Attribute by CPU time. A `parallel` run retains only its fraction, of idle energy too."""
    joules, above_idle = _compute_energy(buffer, zones, idle_watts)
    steps = np.arange(len(joules))
    owner_steps, cpu_seconds = steps.repeat(buffer.owner_counts), np.maximum(buffer.cpu_seconds, 0)
    run_cpu = np.bincount(owner_steps, cpu_seconds, len(steps)).astype(float)
    busy, seconds = buffer.by_zone[BUSY]
    host_cpu = run_cpu + max(busy.sum() - run_cpu.sum(), 0) * _divide(seconds, seconds.sum())
    run_fraction = _divide(run_cpu, host_cpu)
    retained = run_fraction if parallel else 1
    owner_joules = _divide(above_idle, host_cpu)[owner_steps] * cpu_seconds
    other_joules = (retained - run_fraction) * above_idle
    return Attribution(
        "cpu",
        "attributed",
        np.concatenate([owner_steps, steps, steps]),
        np.concatenate([np.array(buffer.owners, int), np.repeat([OTHERS, IDLE], len(steps))]),
        np.concatenate([owner_joules, other_joules, retained * (joules - above_idle)]),
        retained * above_idle,
    )


def _compute_energy(
    buffer: StepBuffer, zones: list[Zone], idle_watts: Mapping[str, float]
) -> tuple[Floats, Floats]:
    """Return total and above-idle joules by step. A deficit is deducted from the other steps."""
    zone_joules, seconds = np.stack([buffer.by_zone[zone] for zone in zones], axis=1)
    joules = zone_joules.sum(axis=0)
    excess = joules - np.array([idle_watts.get(zone.name, 0) for zone in zones]) @ seconds
    surplus = np.maximum(excess, 0)
    return joules, surplus * (max(excess.sum(), 0) / (surplus.sum() or 1))


def _divide(dividend: Floats, divisor: Floats | float) -> Floats:
    return np.divide(dividend, divisor, out=np.zeros_like(dividend), where=np.greater(divisor, 0))
