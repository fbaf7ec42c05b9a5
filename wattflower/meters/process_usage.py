"""The usage that a process reports: its CPU time by owner, and optionally its host's counters."""

from collections import defaultdict
from dataclasses import dataclass
from time import process_time

from wattflower.meters.attribution import OVERHEAD
from wattflower.meters.discovery import get_host_id
from wattflower.meters.readings import MeasurementInterval
from wattflower.meters.sampler import Sampler


@dataclass(frozen=True)
class Usage:
    host: str
    cpu_seconds: dict[int, float]
    interval: MeasurementInterval | None = None


class _ProcessClock:
    def __init__(self) -> None:
        self._collection_time = process_time()
        self._by_owner: dict[int, float] = defaultdict(float)
        self._child_seconds: list[float] = []

    def add_child_time(self, cpu_seconds: float) -> None:
        """Count the CPU time of a child process as this process's own."""
        self._child_seconds.append(cpu_seconds)

    def attribute_cpu_time(self, owner: int, cpu_seconds: float) -> None:
        self._by_owner[owner] += cpu_seconds

    def collect_usage(self, sampler: Sampler | None = None) -> Usage:
        """Return the usage since the previous call. Unattributed CPU time is `OVERHEAD`."""
        by_owner, self._by_owner = self._by_owner, defaultdict(float)
        start_time, self._collection_time = self._collection_time, process_time()
        child_seconds, self._child_seconds = sum(self._child_seconds), []
        total = self._collection_time - start_time + child_seconds
        attributed = sum(by_owner.values())
        if attributed > total:
            by_owner = {owner: seconds * total / attributed for owner, seconds in by_owner.items()}
        cpu_seconds = {**by_owner, OVERHEAD: max(total - attributed, 0)}
        return Usage(get_host_id(), cpu_seconds, sampler.end_interval() if sampler else None)


PROCESS_CLOCK = _ProcessClock()  # A singleton, because a process has one CPU clock.
