"""Collection of a run's measurement intervals and CPU time from all hosts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from wattflower.meters.host_energy import HostEnergy
from wattflower.meters.parquet_writer import MeasurementWriter
from wattflower.meters.readings import MeasurementInterval
from wattflower.meters.summary import Measured, summarize_hosts


class Collector:
    """Writes rows to `path`. Set `parallel` if other runs use the same hosts."""

    def __init__(self, path: Path, *, parallel: bool = False) -> None:
        self._writer, self._parallel = MeasurementWriter(path), parallel
        self._hosts: dict[str, HostEnergy] = {}
        self._phase_cpu_seconds: dict[str, float] = defaultdict(float)

    def add_step(
        self,
        round_index: int,
        phase: str,
        intervals: Iterable[MeasurementInterval],
        cpu_seconds: Mapping[str, Mapping[int, float]],
    ) -> None:
        """Add a phase, with `cpu_seconds` by host and then by client index, `CLOUD` or `OVERHEAD`.

        Time that several intervals cover is assigned to the first step that includes one of them.
        """
        by_host: dict[str, list[MeasurementInterval]] = {host: [] for host in cpu_seconds}
        for interval in intervals:
            by_host.setdefault(interval.host, []).append(interval)
        for host, host_intervals in by_host.items():
            if host not in self._hosts:
                self._hosts[host] = HostEnergy(host, self._writer, self._parallel)
            by_owner = cpu_seconds.get(host, {})
            self._hosts[host].add_step(round_index, phase, host_intervals, by_owner)
        self._phase_cpu_seconds[phase] += sum(sum(times.values()) for times in cpu_seconds.values())

    def close(self) -> Measured:
        for energy in self._hosts.values():
            energy.flush_steps()
        self._writer.close()
        return summarize_hosts(self._hosts, self._phase_cpu_seconds, self._parallel)
