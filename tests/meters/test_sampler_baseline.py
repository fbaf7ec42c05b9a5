import pytest

from wattflower.meters.readings import Baseline
from wattflower.meters.sampler import Sampler, measure_idle_baseline, measure_live_power


@pytest.fixture
def idle_host(host):
    host.add_rapl_zones({"package-0": 0, "package-0/core": 0})
    host.idle = {"joules": {"package-0": 20, "package-0/core": 5}}
    return host


def test_baseline_is_cached(idle_host, measure_interval):
    baseline = measure_idle_baseline()
    assert measure_idle_baseline() is baseline
    measured = measure_interval({"package-0": 100}, seconds=2, baseline=baseline)
    assert (measured.joules, measured.above_idle_joules) == pytest.approx((100, 60))


def test_busy_host_has_no_energy_above_idle_and_baseline_is_retried(idle_host, measure_interval):
    idle_host.idle["busy_seconds"] = 64
    measured = measure_interval({"package-0": 100}, baseline=measure_idle_baseline())
    assert (measured.joules, measured.above_idle_joules) == (pytest.approx(100), None)
    assert "64.0 cores busy" in measured.idle_reason
    idle_host.idle["busy_seconds"] = 0
    assert measure_idle_baseline().invalid_reason is None


def test_power_below_baseline_is_reported(idle_host, measure_interval):
    measured = measure_interval({"package-0": 12}, baseline=measure_idle_baseline())
    assert (measured.joules, measured.above_idle_joules) == (pytest.approx(12), None)
    assert "package-0 was below its idle baseline" in measured.idle_reason


def test_baseline_of_another_host_is_ignored(idle_host, measure_interval):
    measured = measure_interval(
        {"package-0": 100}, baseline=Baseline("elsewhere", {"package-0": 20})
    )
    assert (measured.above_idle_joules, measured.idle_reason) == (
        None,
        "Idle power was not measured.",
    )


def test_baseline_detects_stalled_counter(host):
    host.add_rapl_zones({"package-0": 1234})
    with Sampler(measure_idle_baseline()) as sampler:
        assert (sampler.zones, sampler.end_interval().readings) == ([], ())
        assert "package-0 does not advance" in sampler.missing[0]


def test_host_without_counters_does_not_sleep(host):
    assert (measure_idle_baseline().watts, measure_live_power().watts, host.seconds) == (
        {},
        {},
        100,
    )


def test_live_power_lists_zones_and_missing_sources(idle_host):
    live = measure_live_power()
    watts = {(zone.name, zone.counted): power for zone, power in live.watts.items()}
    assert watts == pytest.approx({("package-0", True): 20, ("package-0/core", False): 5})
    assert [reason[:13] for reason in live.missing] == ["No NVIDIA GPU"]
