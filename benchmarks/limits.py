"""Measure the time per round and the peak memory of large runs, each in a new process.

python benchmarks/limits.py [NAME ...]
"""

import re
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import wattflower

SMALL = {"model.hidden": 32, "train.epochs": 1, "rounds": 6}
LEAF = {"model.name": "leaf-cnn", "data.shape": [1, 28, 28], "data.classes": 62, "train.epochs": 1}
GOSSIP = {"strategy.name": "dpsgd"}


def create_size_settings(client_count: int, samples_per_client: int) -> dict[str, object]:
    return {
        "data.clients": client_count,
        "data.samples": round(client_count * samples_per_client / 0.7),
    }


RUNS = {
    "gossip-1k": GOSSIP | SMALL | create_size_settings(1000, 50),
    "gossip-10k": GOSSIP | SMALL | create_size_settings(10_000, 50),
    "clients-10k": SMALL
    | create_size_settings(10_000, 20)
    | {"strategy.clients-per-round": 100, "rounds": 50},
    "clients-100k": SMALL
    | create_size_settings(100_000, 20)
    | {"strategy.clients-per-round": 100, "rounds": 50},
    "cohort-10": LEAF
    | create_size_settings(500, 8)
    | {"strategy.clients-per-round": 10, "rounds": 3},
    "cohort-500": LEAF
    | create_size_settings(500, 8)
    | {"strategy.clients-per-round": 500, "rounds": 3},
    "leaf-cnn-1k": GOSSIP
    | LEAF
    | create_size_settings(1000, 8)
    | {"rounds": 3, "runtime.checkpoint-seconds": 0},
}


def measure_run(name: str) -> str:
    settings = {"data.name": "synthetic", "evaluate.final-samples": 100_000} | RUNS[name]
    start_time = perf_counter()
    with TemporaryDirectory() as directory:
        rounds = wattflower.run("demo", settings, out=directory, progress=False).rounds
    round_seconds, total_seconds = (
        rounds.wall_seconds.diff().iloc[1:-1].median(),
        perf_counter() - start_time,
    )
    kilobytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    timings = f"{round_seconds:9.4f} s per round{total_seconds:7.1f} s in total"
    return f"{name:<14}{timings}{kilobytes * 1024 / 1e9:7.2f} GB"


if __name__ == "__main__":
    for name in sys.argv[1:] or RUNS:
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            print(executor.submit(measure_run, name).result(), flush=True)
