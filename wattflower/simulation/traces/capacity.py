"""Reads FedScale's capacity trace: the inference latency and the link rate of each device."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from wattflower.errors import prefix_errors, require_path
from wattflower.simulation.ledger import Floats
from wattflower.simulation.traces.fedscale import Record, get_number, read_devices

_BYTES_PER_KILOBIT = 125


@dataclass(frozen=True)
class DeviceCapacities:
    """One positive value for each device, in the order of their ids."""

    inference_seconds_per_sample: Floats
    """FedScale does not state the model, so only the ratios between devices are meaningful."""
    bytes_per_second: Floats


def load_capacities(path: Path, key: str = "device.path") -> DeviceCapacities:
    """Read `path`, unless it is unchanged since the last call. Errors name the config `key`."""
    stat = require_path(path, key).stat()
    with prefix_errors(f"{key}: {path}"):
        return _read_capacities(path, cache_key=(stat.st_size, stat.st_mtime_ns))


@lru_cache(maxsize=1)
def _read_capacities(path: Path, cache_key: object) -> DeviceCapacities:
    values = np.array(read_devices(path, ("computation", "communication"), _parse_record))
    values.flags.writeable = False
    return DeviceCapacities(*values.T)


def _parse_record(record: Record) -> tuple[float, float]:
    milliseconds_per_sample = get_number(record, "computation", 1e-6, 1e9)
    kilobits_per_second = get_number(record, "communication", 1e-6, 1e12)
    return milliseconds_per_sample / 1000, kilobits_per_second * _BYTES_PER_KILOBIT
