"""The energy of a run on a real GPU, against two readings by other processes."""

import subprocess
import sys
import time
from datetime import datetime

import numpy as np
import pytest
import torch
from training.support import requires_gpu

from wattflower.meters.sampler import Sampler

COUNTER_PROGRAM = """
import sys, time, pynvml
pynvml.nvmlInit()
handle = pynvml.nvmlDeviceGetHandleByUUID(sys.argv[1])
while True:
    print(time.time(), pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000, flush=True)
    time.sleep(0.02)
"""
SETTINGS = {
    "rounds": 60,
    "data.name": "synthetic",
    "data.shape": [1, 28, 28],
    "data.clients": 20,
    "model.name": "leaf-cnn",
    "runtime.device": "cuda",
    "runtime.cuda-graphs": False,
}


def integrate_power(csv_text):
    """Return the times of nvidia-smi's samples, and the energy up to each."""
    rows = [line.split(", ") for line in csv_text.splitlines()[:-1]]
    times = np.array([datetime.strptime(t, "%Y/%m/%d %H:%M:%S.%f").timestamp() for t, _ in rows])
    watts = np.array([float(value) for _, value in rows])
    return times, np.r_[0, np.cumsum((watts[1:] + watts[:-1]) / 2 * np.diff(times))]


@requires_gpu
def test_measured_joules_match_other_processes(run_experiment, monkeypatch, tmp_path):
    uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
    query = "--query-gpu=timestamp,power.draw.instant", "--format=csv,noheader,nounits"
    commands = {
        "power": ["nvidia-smi", "-i", uuid, *query, "-lms", "20"],
        "counter": [sys.executable, "-c", COUNTER_PROGRAM, uuid],
    }
    intervals, end_interval = [], Sampler.end_interval

    def record_interval(sampler):
        intervals.append(interval := end_interval(sampler))
        return interval

    monkeypatch.setattr(Sampler, "end_interval", record_interval)
    processes = []
    try:
        for name, command in commands.items():
            with (tmp_path / name).open("w") as file:
                processes.append(subprocess.Popen(command, stdout=file))
        measured = run_experiment("dpsgd", SETTINGS).summary.measured
        time.sleep(0.5)
    finally:
        for process in processes:
            process.terminate()
            process.wait()

    end = intervals[-1].end_seconds + time.time() - time.monotonic()
    readings = {
        "power": integrate_power((tmp_path / "power").read_text()),
        "counter": np.loadtxt(tmp_path / "counter", unpack=True),
    }
    [host] = measured.hosts.values()
    print(f"\nwattflower: {host.joules[uuid]:.1f} J in {measured.seconds:.1f} s; {host.idle_watts}")
    assert measured.kind == "measured"
    for name, (times, joules) in readings.items():
        [expected] = np.diff(np.interp([end - measured.seconds, end], times, joules))
        print(f"{name}: {expected:.1f} J from {len(times)} samples")
        assert host.joules[uuid] == pytest.approx(expected, rel=0.05)
