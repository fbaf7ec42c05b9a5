from itertools import count

import pandas as pd
import pytest
from fake_host import install_fake_host

from wattflower.meters.collector import Collector
from wattflower.meters.sampler import Sampler


@pytest.fixture
def host(tmp_path, monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    return install_fake_host(tmp_path / "powercap", monkeypatch)


@pytest.fixture
def collect_steps(tmp_path):
    """Collect one `(phase, intervals, cpu_seconds)` per round, and return the summary and rows."""
    file_indices = count()

    def collect_steps(*steps, parallel=False):
        path = tmp_path / f"measured-{next(file_indices)}.parquet"
        collector = Collector(path, parallel=parallel)
        for round_index, step in enumerate(steps):
            collector.add_step(round_index, *step)
        return collector.close(), pd.read_parquet(path) if path.exists() else None

    return collect_steps


@pytest.fixture
def measure_interval(host, collect_steps):
    """Return the summary of one interval, in which the host consumes `joules`."""

    def measure_interval(joules, seconds=1, baseline=None):
        with Sampler(baseline) as sampler:
            host.consume_energy(joules, seconds)
            return collect_steps(("train", [sampler.end_interval()], {}))[0]

    return measure_interval


@pytest.fixture
def rapl_host(tmp_path, monkeypatch):
    """A host whose package has an idle power of 20 W."""
    host = install_fake_host(tmp_path / "powercap", monkeypatch)
    host.add_rapl_zones({"package-0": 0, "psys": 0})
    host.idle = {"joules": {"package-0": 20, "psys": 30}}
    return host
