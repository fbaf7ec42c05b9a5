"""Rejects a measurement that other processes distorted."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from wattflower.errors import InputError
from wattflower.meters.sampler import get_idle_core_limit

_MAX_BUSY_CORES = 0.5
_LOAD_SAMPLE_SECONDS = 0.5  # The kernel counts CPU time in 10 ms ticks, too coarse for less.


def validate_idle_host() -> None:
    with require_idle_host():
        time.sleep(_LOAD_SAMPLE_SECONDS)


@contextmanager
def require_idle_host() -> Iterator[None]:
    """Raise `InputError` if other processes load the CPUs while the block runs."""
    psutil.cpu_percent(percpu=True)  # The next call returns the mean since this one.
    start_time, start_cpu_seconds = time.monotonic(), time.process_time()
    yield
    seconds = time.monotonic() - start_time
    host_cpu_seconds = sum(psutil.cpu_percent(percpu=True)) / 100 * seconds
    process_cpu_seconds = time.process_time() - start_cpu_seconds
    busy_cores = (host_cpu_seconds - process_cpu_seconds) / max(seconds, _LOAD_SAMPLE_SECONDS)
    if busy_cores > (limit := max(_MAX_BUSY_CORES, get_idle_core_limit())):
        raise InputError(
            f"Other processes keep {busy_cores:.1f} cores busy (the limit is {limit:.1f}), which "
            "would distort the measured speed and watts. No device file was written. Stop them, "
            "then calibrate again."
        )
