"""The identifier, energy counters and CPU load of this host."""

import os
import platform
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import psutil

from wattflower.meters.readings import BUSY, DiscoveryResult, Meter

_TICK_SECONDS = 0.01


@cache
def get_host_id() -> str:
    """Identify the kernel, since all its processes and containers share counters and a clock."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:13]
    except OSError:
        return platform.node()


def get_powercap_root() -> Path:
    return Path(os.environ.get("WATTFLOWER_POWERCAP") or "/sys/class/powercap")


def discover_zones(environment: Mapping[str, str] = os.environ) -> DiscoveryResult:
    """Find the readable counters, even stalled ones. `environment` selects the CUDA devices."""
    from wattflower.meters.rapl import discover_rapl

    cpu = discover_rapl(get_powercap_root())
    if not find_spec("pynvml"):
        return cpu
    from wattflower.meters.nvidia import discover_nvidia

    gpu = discover_nvidia(environment)
    return DiscoveryResult(cpu.meters + gpu.meters, cpu.missing + gpu.missing)


def _read_busy_seconds() -> list[float]:
    times = psutil.cpu_times()
    return [sum(getattr(times, state, 0) for state in ("user", "nice", "system", "irq", "softirq"))]


BUSY_METER = Meter((BUSY,), _read_busy_seconds, refresh_seconds=_TICK_SECONDS)
