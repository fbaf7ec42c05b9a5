import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from wattflower.errors import RunError
from wattflower.meters.discovery import get_host_id
from wattflower.meters.readings import Baseline, MeasurementInterval
from wattflower.meters.sampler import _POLL_SECONDS, Sampler


def test_thousand_intervals_sum_to_total_energy(host, collect_steps):
    host.add_rapl_zones({"package-0": 0})
    steps = []
    with Sampler() as sampler:
        for _ in range(1000):
            host.consume_energy({"package-0": 360}, seconds=3.6)
            steps.append(("train", [sampler.end_interval()], {}))
    measured, _ = collect_steps(*steps)
    assert (measured.joules, measured.seconds) == pytest.approx((360_000, 3600))


def test_polling_tracks_several_wraparounds_in_one_interval(host, monkeypatch):
    """Each wait of the thread takes its full timeout at 100 W. The counter wraps at 150 J."""

    def wait(timeout):
        if host.seconds == 110:
            finished.set()
            return True
        host.consume_energy({"package-0": 100 * timeout}, timeout)
        return False

    finished, event = threading.Event(), SimpleNamespace(wait=wait, set=lambda: None)
    host.add_rapl_zones({"package-0": 0}, {"package-0": 150})
    monkeypatch.setattr("wattflower.meters.sampler.Event", lambda: event)
    monkeypatch.setattr("wattflower.meters.sampler._POLL_SECONDS", _POLL_SECONDS)
    with Sampler() as sampler:
        finished.wait(60)
        interval = sampler.end_interval()
    assert (sum(interval.joules.values()), interval.seconds) == pytest.approx((1000, 10))


def test_host_without_counters_has_no_thread_or_file_and_reports_reason(host, collect_steps):
    threads = set(threading.enumerate())
    with Sampler() as sampler:
        assert set(threading.enumerate()) <= threads
        measured, rows = collect_steps(
            ("train", [sampler.end_interval()], {get_host_id(): {0: 2, 1: 0.5}})
        )
    assert (measured.joules, measured.seconds, measured.kind, rows) == (None, None, None, None)
    assert measured.reason.startswith(f"There are no CPU counters under {host.root}.")
    assert measured.phases["train"].proxy_cpu_seconds == measured.proxy_cpu_seconds == 2.5


def test_close_stops_thread(host):
    host.add_rapl_zones({"package-0": 0})
    with Sampler():
        pass
    assert "wattflower-sampler" not in [thread.name for thread in threading.enumerate()]


def test_reset_is_distinguished_from_wraparound(host, measure_interval):
    host.add_rapl_zones({"package-0": 9000, "package-1": 0})
    measured = measure_interval({"package-0": -8999, "package-1": 40})
    assert measured.joules == pytest.approx(40)
    assert "package-0 was reset" in measured.missing[0]


def test_meter_failure_does_not_stop_sampling(host, collect_steps):
    host.add_gpu("GPU-a")
    host.add_rapl_zones({"package-0": 0})
    with Sampler() as sampler:
        host.consume_energy({"package-0": 10, "GPU-a": 200})
        first = sampler.end_interval()
        host.consume_energy({"package-0": 10})
        host.gpus[0].joules = None
        measured, _ = collect_steps(("train", [first], {}), ("train", [sampler.end_interval()], {}))
    assert measured.joules == pytest.approx(220)
    assert "GPU-a failed" in measured.missing[0]


def test_intervals_and_baselines_round_trip_through_json(host):
    host.add_rapl_zones({"package-0": 0})
    host.add_gpu("GPU-a")
    baseline = Baseline(get_host_id(), {"package-0": 20.0})
    with Sampler(Baseline.from_json(baseline.to_json())) as sampler:
        host.consume_energy({"package-0": 50}, seconds=2, busy_seconds=1.5)
        interval = sampler.end_interval()
    assert MeasurementInterval.from_json(interval.to_json()) == interval
    assert (interval.seconds, interval.busy_seconds, interval.baseline) == (2, 1.5, baseline)
    with pytest.raises(RunError, match="same version"):
        MeasurementInterval.from_json("{}")


def test_subprocess_without_nvml_is_silent_and_imports_no_frameworks():
    script = """
import logging, sys
sys.modules["pynvml"] = None
from wattflower.meters import collector
from wattflower.meters.sampler import Sampler
assert "pyJoules" not in sys.modules
with Sampler() as sampler:
    print(sampler.end_interval().host)
assert not logging.getLogger().handlers and not {"torch", "flwr", "ray"} & set(sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == (f"{get_host_id()}\n", "")
