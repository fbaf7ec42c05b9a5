import powercap
import pytest
import torch

from wattflower.inference import benchmark
from wattflower.meters.discovery import get_host_id
from wattflower.meters.readings import Baseline


def test_measured_joules_are_the_counter_delta_per_call(tmp_path, monkeypatch):
    """Each call advances the counters by a known amount, so the result is exact."""
    tree = powercap.Tree(tmp_path, {"package-0": 0, "package-0/dram": 0, "package-0/core": 0})
    monkeypatch.setenv("WATTFLOWER_POWERCAP", str(tmp_path))
    idle = {"package-0": 1e-3, "package-0/dram": 1e-3}
    monkeypatch.setattr(benchmark, "measure_idle_baseline", lambda: Baseline(get_host_id(), idle))
    networks = [
        lambda _, joules=joules: tree.advance_counters(dict.fromkeys(tree.directories, joules))
        for joules in (3, 1)
    ]
    energies, reason = benchmark.measure_energy(networks, torch.zeros(1), 0.04)
    assert reason is None
    assert [energy.measured_joules for energy in energies] == pytest.approx([6, 2])
    for energy in energies:
        assert 0.99 < energy.measured_above_idle_joules / energy.measured_joules < 1


def test_latency_is_the_minimum_over_round_robin_repeats(monkeypatch):
    clock, order = [0], []

    def create_network(seconds):
        def run_network(_):
            order.append(seconds)
            clock[0] += seconds * (50 if len(order) < 40 else 1)  # The host is busy at first.

        return run_network

    monkeypatch.setattr(benchmark, "perf_counter", lambda: clock[0])
    networks = [create_network(3), create_network(1)]
    assert benchmark.measure_latencies(networks, torch.zeros(1), seconds=1) == [3, 1]
    assert order == [3, 1] * 26
