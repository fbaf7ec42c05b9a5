"""These tests run pyJoules against a fake powercap tree."""

import powercap
import pytest
from pyfakefs import helpers

from wattflower.meters.discovery import discover_zones
from wattflower.meters.sampler import Sampler


def test_wraparound_is_corrected(host, measure_interval):
    host.add_rapl_zones({"package-0": 262_100})
    assert measure_interval({"package-0": 100}).joules == pytest.approx(100)


def test_dram_wraps_at_separate_range(host, measure_interval):
    host.add_rapl_zones({"package-0": 1000, "package-0/dram": 65_710}, {"package-0/dram": 65_712})
    assert measure_interval({"package-0": 50, "package-0/dram": 5}).joules == pytest.approx(55)


def test_core_and_uncore_are_excluded(host, measure_interval):
    deltas = {"package-0": 100, "package-0/core": 70, "package-0/uncore": 10, "package-0/dram": 15}
    host.add_rapl_zones(dict.fromkeys(deltas, 7))
    measured = measure_interval(deltas)
    (totals,) = measured.hosts.values()
    assert (measured.joules, measured.kind) == (pytest.approx(115), "measured")
    assert totals.apart_joules == pytest.approx({"package-0/core": 70, "package-0/uncore": 10})


def test_psys_between_two_sockets_is_excluded(host, measure_interval):
    host.add_rapl_zones({"package-0": 0, "psys": 0, "package-1": 0})
    measured = measure_interval({"package-0": 100, "psys": 260, "package-1": 100})
    (totals,) = measured.hosts.values()
    assert (measured.joules, totals.apart_joules) == (pytest.approx(200), {"psys": 260})


def test_mmio_duplicate_is_ignored(host, measure_interval):
    host.add_rapl_zones({"package-0": 0})
    powercap.Tree(host.root, {"package-0": 0}, control_type="intel-rapl-mmio")
    assert [zone.name for zone in discover_zones().zones] == ["package-0"]


@pytest.mark.parametrize(
    ("initial_joules", "joules"),
    [
        ({"package-0-die-0": 5000}, 68),
        ({"package-0-die-0": 5000, "package-0-die-1": 5000}, 68),
        ({"package-0-die-0": 5000, "package-0-die-1": 5000.2}, 68),
        ({"package-0-die-0": 262_143.2, "package-0-die-1": 0.1}, 68),
        ({"package-0-die-0": 5000, "package-0-die-1": 9000}, 136),
        ({"package-0": 5000, "package-1": 5000}, 136),
        ({"package-0-die-0": 5000, "package-1-die-0": 5000}, 136),
    ],
)
def test_only_mirrored_dies_count_once(host, measure_interval, initial_joules, joules):
    host.add_rapl_zones(initial_joules)
    assert measure_interval(dict.fromkeys(initial_joules, 68)).joules == pytest.approx(joules)


def test_stalled_counter_is_unavailable(host, measure_interval):
    host.add_rapl_zones({"package-0": 1234})
    measured = measure_interval({})
    assert (measured.joules, measured.above_idle_joules, measured.seconds) == (None, None, None)
    assert "package-0 does not advance" in measured.reason


def test_permission_error_reports_chmod_command(host, fs, monkeypatch):
    monkeypatch.delenv("WATTFLOWER_POWERCAP")
    zone = "/sys/class/powercap/intel-rapl/intel-rapl:0"
    fs.create_file(f"{zone}/name", contents="package-0\n")
    fs.create_file(f"{zone}/max_energy_range_uj", contents="262143328850\n")
    fs.create_file(f"{zone}/energy_uj", st_mode=0o100400, contents="5\n")
    helpers.set_uid(helpers.get_uid() + 1000)
    with Sampler() as sampler:
        assert sampler.zones == []
        assert sampler.missing == (
            "Only root can read the CPU counters. Grant access with: sudo find "
            "/sys/class/powercap/intel-rapl/ -name energy_uj -exec chmod a+r {} +",
        )


@pytest.mark.parametrize(("file", "text"), [("energy_uj", ""), ("max_energy_range_uj", "0")])
def test_invalid_tree_is_reported_without_exception(host, measure_interval, file, text):
    host.add_rapl_zones({"package-0": 0})
    (host.tree.directories["package-0"] / file).write_text(text)
    assert "WATTFLOWER_POWERCAP" in measure_interval({}).reason
