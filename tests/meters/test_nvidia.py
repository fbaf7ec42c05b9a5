"""These tests run pyJoules against a stub of NVML."""

import sys
from types import SimpleNamespace

import pynvml
import pytest

from wattflower.meters.discovery import discover_zones
from wattflower.meters.sampler import Sampler


def test_microjoules_and_millijoules_are_summed_as_joules(host, measure_interval):
    host.add_rapl_zones({"package-0": 0})
    host.add_gpu("GPU-a")
    assert measure_interval({"package-0": 50, "GPU-a": 200}).joules == pytest.approx(250)


@pytest.mark.parametrize(
    ("visible", "joules"),
    [("1", 50), ("0,1", 350), ("GPU-b2", 50), ("1,-1,0", 50), ("1,1", 50), ("", None), ("7", None)],
)
def test_only_visible_gpus_count(host, measure_interval, monkeypatch, visible, joules):
    host.add_gpu("GPU-a1f0")
    host.add_gpu("GPU-b2e9")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert measure_interval({"GPU-a1f0": 300, "GPU-b2e9": 50}).joules == pytest.approx(joules)


def test_heterogeneous_gpus_require_pci_order(host, monkeypatch):
    host.add_gpu("GPU-a", "T400")
    host.add_gpu("GPU-b", "A100")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert discover_zones().zones == []
    assert "CUDA_DEVICE_ORDER=PCI_BUS_ID" in discover_zones().missing[-1]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert [zone.name for zone in discover_zones().zones] == ["GPU-a"]


def test_mig_slice_is_not_measured(host, measure_interval, monkeypatch):
    host.add_gpu("GPU-a")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-c3")
    assert "MIG slice" in measure_interval({"GPU-a": 300}).reason


def test_gpu_without_energy_counter_is_sampled(host, collect_steps):
    host.add_gpu("GPU-a", joules=None, watts=150)
    with Sampler() as sampler:
        host.consume_energy({}, seconds=10)
        measured, rows = collect_steps(("train", [sampler.end_interval()], {}))
    assert (measured.joules, measured.kind) == (pytest.approx(1500), "sampled")
    assert rows[["source", "owner", "kind"]].values.tolist() == [["GPU-a", "all", "sampled"]]


def test_gpu_without_energy_or_power_is_reported_missing(host, measure_interval):
    host.add_rapl_zones({"package-0": 0})
    host.add_gpu("GPU-a", joules=None)
    measured = measure_interval({"package-0": 50})
    assert (measured.joules, measured.reason) == (pytest.approx(50), None)
    assert "GPU 0 reports neither energy nor power" in measured.missing[0]


def deny_access(monkeypatch, function_name, denied_argument):
    function = getattr(pynvml, function_name)

    def call_or_deny(argument):
        if argument == denied_argument:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        return function(argument)

    monkeypatch.setattr(pynvml, function_name, call_or_deny)


@pytest.mark.parametrize("query", ["HandleByIndex", "UUID", "Name", "TotalEnergyConsumption"])
def test_gpu_without_permission_does_not_disable_other_gpus(
    host, measure_interval, monkeypatch, query
):
    for uuid in ("GPU-a", "GPU-b", "GPU-c"):
        host.add_gpu(uuid)
    denied_argument = 1 if query == "HandleByIndex" else host.gpus[1]
    deny_access(monkeypatch, f"nvmlDeviceGet{query}", denied_argument)
    measured = measure_interval({"GPU-a": 300, "GPU-b": 7, "GPU-c": 50})
    assert measured.joules == pytest.approx(350)
    assert measured.missing[-1].startswith("GPU 1 ")


@pytest.mark.parametrize(("visible", "joules"), [("0", 300), ("0,1,2", 350), ("GPU-c", 50)])
def test_cuda_ordinals_skip_gpu_without_permission(
    host, measure_interval, monkeypatch, visible, joules
):
    for uuid in ("GPU-a", "GPU-b", "GPU-c"):
        host.add_gpu(uuid)
    deny_access(monkeypatch, "nvmlDeviceGetHandleByIndex", 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert measure_interval({"GPU-a": 7, "GPU-b": 300, "GPU-c": 50}).joules == pytest.approx(joules)


def test_driver_error_is_reported_unless_driver_is_absent(host, monkeypatch):
    def raise_version_mismatch():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    host.add_rapl_zones({"package-0": 0})
    assert discover_zones().missing == ()
    monkeypatch.setattr(pynvml, "nvmlInit", raise_version_mismatch)
    assert "nvidia-smi" in discover_zones().missing[0]


@pytest.mark.parametrize(("initialized", "joules"), [(True, 70), (False, 30)])
def test_queued_gpu_work_counts_in_current_interval(host, monkeypatch, initialized, joules):
    host.add_gpu("GPU-a")
    with Sampler() as sampler:
        host.consume_energy({"GPU-a": 30})
        cuda = SimpleNamespace(
            is_initialized=lambda: initialized,
            synchronize=lambda: host.consume_energy({"GPU-a": 40}),
        )
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
        assert list(sampler.end_interval().joules.values()) == pytest.approx([joules])


def test_skipped_reads_lose_no_energy(host):
    host.add_gpu("GPU-a")
    with Sampler() as sampler:
        interval_joules = []
        for _ in range(9):  # The first interval reads the counter, and then every fourth.
            host.consume_energy({"GPU-a": 3}, seconds=0.03)
            interval_joules += sampler.end_interval().joules.values()
    assert (interval_joules[0], sum(interval_joules)) == pytest.approx((3, 27))
