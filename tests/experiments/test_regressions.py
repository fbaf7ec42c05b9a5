"""Bugs that users of similar tools have reported. Others are in their modules' tests."""

import os
import threading

import fault_injection
import numpy as np
import psutil
import pytest
from fault_injection import kills
from safetensors.torch import load_file

import wattflower
from wattflower import InputError
from wattflower.runtime import resources
from wattflower.runtime.input_cache import InputCache
from wattflower.storage import checkpoint

MEGABYTE_MODEL = {"model.hidden": 3500, "train.epochs": 1, "train.batch-size": 256}


def get_resident_bytes():
    return psutil.Process().memory_info().rss


@pytest.mark.parametrize("name", ["flw", "dpsgd"])
def test_worker_count_does_not_change_results(run_experiment, assert_runs_agree, name):
    """Each worker count must also be reproducible bit for bit."""
    results = []
    for worker_count in (1, resources.count_cores(wattflower.load().runtime)):
        settings = MEGABYTE_MODEL | {"runtime.workers": min(worker_count, 2), "data.zipf": 2}
        results += [run_experiment(name, settings), run_experiment(name, settings)]
        assert kills.are_runs_identical(results[-1].folder, results[-2].folder)
    assert_runs_agree(results[0], results[-1])


def test_killed_and_resumed_run_equals_uninterrupted_run(write_plugin, tmp_path, monkeypatch):
    source = """
import os
class SelfKilling(ServerStrategy):
    def update(self, r, mean):
        if r.index == 3 and "SKIP_KILL" not in os.environ:
            os.kill(os.getpid(), 9)
        return mean
"""
    settings = {
        "strategy.name": write_plugin("SelfKilling", source),
        "rounds": 6,
        "model.hidden": 8,
    }
    settings |= {"runtime.checkpoint-seconds": 0, "runtime.workers": 1}
    fault_injection.start_process(
        fault_injection.run_demo, settings, killed := tmp_path / "killed"
    ).join()
    assert checkpoint.load_checkpoint(killed).metadata.summary.rounds == 3
    monkeypatch.setenv("SKIP_KILL", "1")
    monkeypatch.setattr(wattflower.experiments.single_run, "write_report", lambda *_: None)
    uninterrupted = wattflower.run("demo", settings, out=tmp_path / "uninterrupted", progress=False)
    assert wattflower.resume(killed).summary.sim_seconds == uninterrupted.summary.sim_seconds
    assert kills.are_runs_identical(killed, uninterrupted.folder)


@pytest.mark.parametrize("base_class", ["ServerStrategy", "GossipStrategy"])
def test_memory_grows_less_than_10_percent_over_200_rounds(
    run_experiment, write_plugin, tmp_path, base_class
):
    """Leaking one model per round would add 190 MB."""
    method_name = "select" if base_class == "ServerStrategy" else "train"
    source = f"""
import psutil
class MemoryLogging({base_class}):
    def {method_name}(self, r):
        if r.index in (20, 199):
            with open({str(tmp_path / "bytes")!r}, "a") as file:
                print(psutil.Process().memory_info().rss, file=file)
        return super().{method_name}(r)
"""
    small = {"rounds": 200, "data.name": "synthetic", "data.samples": 30, "data.shape": [64]}
    run_experiment(
        write_plugin("MemoryLogging", source),
        MEGABYTE_MODEL | small | {"data.clients": 3, "runtime.workers": 1},
    )
    early_bytes, late_bytes = map(int, (tmp_path / "bytes").read_text().split())
    assert late_bytes < min(1.1 * early_bytes, early_bytes + 100e6)


def test_repeated_runs_leak_no_workers_or_memory(run_experiment):
    """The nodes of one run use 20 MB."""

    def list_workers():
        return set(threading.enumerate()), set(psutil.Process().children(recursive=True))

    settings, initial_workers = MEGABYTE_MODEL | {"data.clients": 20, "rounds": 1}, list_workers()
    settings |= {"data.name": "synthetic", "data.samples": 100, "data.shape": [64]}
    sizes = [run_experiment("dpsgd", settings) and get_resident_bytes() for _ in range(10)]
    assert all(
        current <= initial for current, initial in zip(list_workers(), initial_workers, strict=True)
    )
    assert sizes[-1] < sizes[2] + 70e6


def test_fedyogi_keeps_batch_norm_variance_nonnegative(run_experiment, write_plugin):
    source = """
def net(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64, momentum=0.9), nn.Linear(64, classes))
"""
    settings = {"model.name": write_plugin("net", source), "rounds": 3, "evaluate.every": 1}
    result = run_experiment("fedyogi", settings | {"strategy.eta": 1})
    assert load_file(result.folder / "model.safetensors")["1.running_var"].min() >= 0
    assert result.rounds.loss.between(0, 1e9).all()


@pytest.mark.parametrize("alpha", [0.01, 100])
def test_dirichlet_partition_terminates_and_uses_each_sample_once(tmp_path, alpha):
    np.savez(tmp_path / "data.npz", x=np.arange(100), y=np.arange(100) % 10)
    data = {"path": tmp_path / "data.npz", "clients": 2, "partition": "dirichlet", "alpha": alpha}
    dataset = InputCache().get_dataset(wattflower.load({"data": data}))
    used = [subset.x.ravel() for subset in (*dataset.shards, dataset.validation, dataset.test)]
    assert (len(dataset.shards), sorted(np.concatenate(used))) == (2, list(range(100)))


def test_more_workers_than_cpus_are_rejected(run_experiment, monkeypatch):
    monkeypatch.setattr(resources.joblib, "cpu_count", lambda **_: 2)
    with pytest.raises(InputError, match=r"runtime.workers: 8 were requested, .* only 2 CPUs"):
        run_experiment("flw", {"runtime.workers": 8, "runtime.backend": "ray"})


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_cpu_affinity_limits_thread_count(run_experiment, write_plugin):
    source = """
import threading, torch
class SingleThreaded(GossipStrategy):
    def loss(self, batch):
        assert threading.current_thread() is threading.main_thread()
        assert torch.get_num_threads() == 1
        return super().loss(batch)
"""
    affinity = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(affinity)])
    try:
        assert (
            run_experiment(write_plugin("SingleThreaded", source), MEGABYTE_MODEL).summary.rounds
            == 2
        )
        assert resources.count_cores(wattflower.load().runtime) == 1
    finally:
        os.sched_setaffinity(0, affinity)


def test_cgroup_quota_limits_core_count(fs):
    fs.create_file("/sys/fs/cgroup/cpu.max", contents="100000 100000\n")
    assert resources.count_cores(wattflower.Experiment().runtime) == 1
