"""The `calibrate` command, on fake clocks and counters."""

import re
from itertools import islice

import pytest

import wattflower
from wattflower.experiments.calibration import host_load, suite, timing
from wattflower.models.profile import OPERATOR_CLASSES
from wattflower.models.profiler import profile_network


class FakeLoad:
    """Replaces the clocks and the CPU load that `calibrate` reads, for a host of four cores."""

    def __init__(self):
        self.seconds, self.process_cores, self.other_cores = 0, 0, 0
        self._process_seconds = 0

    def sleep(self, seconds):
        self.seconds += seconds
        self._process_seconds += seconds * self.process_cores

    def monotonic(self):
        return self.seconds

    perf_counter = monotonic

    def process_time(self):
        return self._process_seconds

    def cpu_percent(self, percpu):
        return [25 * (self.process_cores + self.other_cores)] * 4


@pytest.fixture
def load(monkeypatch):
    """Also shorten the suite to its first four stacks, and to the two MLPs that test the fit."""
    load, stacks = FakeLoad(), list(islice(suite._build_stacks(), 4))
    monkeypatch.setattr(suite, "_build_stacks", lambda: stacks)
    monkeypatch.setattr(suite, "_TEST_STEPS", suite._TEST_STEPS[:2])
    for module, name in ((host_load, "time"), (host_load, "psutil"), (timing, "time")):
        monkeypatch.setattr(module, name, load)
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    monkeypatch.setattr(timing.Sampler, "_get_synchronized_time", lambda _: load.seconds)
    return load


def patch_steps(monkeypatch, callback):
    """Call `callback` with the step, after each step that `calibrate` runs."""
    prepare_step = timing._prepare_step

    def prepare_patched_step(step, device):
        run_step = prepare_step(step, device)
        return lambda: run_step() or callback(step)

    monkeypatch.setattr(timing, "_prepare_step", prepare_patched_step)


def test_calibration_measures_power_above_idle(rapl_host, load, tmp_path, monkeypatch):
    def consume_energy(joules):
        rapl_host.consume_energy({"package-0": joules, "psys": 2 * joules})
        load.sleep(2)

    patch_steps(monkeypatch, lambda _: consume_energy(100))
    monkeypatch.setattr("wattflower.meters.sampler.sleep", lambda _: consume_energy(20))
    device = wattflower.calibrate(out=tmp_path / "a.toml", seconds=0)
    assert (device.idle_watts, device.watts) == pytest.approx((10, 40))


def test_calibrated_device_simulates_the_timed_host(run_experiment, load, tmp_path, monkeypatch):
    """On this clock a step takes 1 ns for each FLOP, and for each of its weights' bytes."""

    def advance_clock(step):
        profile = step.model.profile
        flops = profile.train_flops if step.is_training else profile.forward_flops
        load.sleep(1e-9 * (step.batch_size * flops + step.is_training * profile.payload_bytes))

    patch_steps(monkeypatch, advance_clock)
    wattflower.calibrate(out=(path := tmp_path / "pi.toml"), seconds=0, watts=5, idle_watts=1)
    assert float(re.search(r"Time: median error (.*?)x", path.read_text())[1]) < 1.1
    settings = {"device.name": "file", "device.path": path, "model.hidden": 700, "train.steps": 1}
    ledger = run_experiment("flw", settings, estimate=True).ledger
    flops, size_bytes = 2 * 700 * (2 * 64 + 3 * 10), 4 * (65 * 700 + 701 * 10)
    expected_joules = 4 * 1e-9 * (16 * flops + size_bytes)
    assert ledger.query("activity == 'train'").joules.max() == pytest.approx(
        expected_joules, rel=0.1
    )


@pytest.mark.parametrize(("cores_before", "cores_during"), [(1.5, 0), (0, 1.5)])
def test_calibration_writes_no_file_on_busy_host(
    load, tmp_path, monkeypatch, cores_before, cores_during
):
    def train(_):
        load.process_cores, load.other_cores = 2, cores_during
        load.sleep(1)

    load.other_cores = cores_before
    patch_steps(monkeypatch, train)
    with pytest.raises(wattflower.InputError, match=r"keep 1.5 cores busy \(the limit is 0.5\)"):
        wattflower.calibrate(out=tmp_path / "busy.toml", seconds=2, watts=5)
    assert not (tmp_path / "busy.toml").exists()


def test_calibration_excludes_process_load(load, tmp_path, monkeypatch):
    load.process_cores, load.other_cores = 3.5, 0.4
    patch_steps(monkeypatch, lambda _: load.sleep(1))
    wattflower.calibrate(out=tmp_path / "idle.toml", seconds=2, watts=5)
    assert (tmp_path / "idle.toml").exists()


def test_calibration_requires_watts_and_new_file(tmp_path):
    with pytest.raises(wattflower.InputError, match="--watts"):
        wattflower.calibrate(out=tmp_path / "pi.toml")
    (tmp_path / "pi.toml").touch()
    with pytest.raises(wattflower.InputError, match="never overwritten"):
        wattflower.calibrate(out=tmp_path / "pi.toml", watts=3)


def test_suite_covers_every_operator_class():
    profiles = [profile_network(network, shape) for _, shape, network in suite._build_stacks()]
    operators = {layer.operator for profile in profiles for layer in profile.layers}
    assert operators == set(OPERATOR_CLASSES)
