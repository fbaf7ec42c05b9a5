"""Time each command as a process and as a Python call, and the loading of each data format.

python benchmarks/commands.py [--startup]

The data are synthetic 28x28 images. A small run has 10 clients and 2,000 samples, and a large run
has 300 clients and 60,000 samples. `--startup` only times one round of the demo against
`import torch`.
"""

import io
import json
import os
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from scipy.io import savemat

import wattflower
from wattflower.config.loading import format_toml
from wattflower.data.federation import federate

SAMPLE_COUNT_BY_CLIENT_COUNT = {10: 2000, 300: 60_000}
BASE_SETTINGS = {
    "data.name": "synthetic",
    "data.shape": [1, 28, 28],
    "model.name": "small-cnn",
    "train.epochs": 1,
    "train.batch-size": 32,
    "train.learning-rate": 0.05,
    "evaluate.every": 1,
    "rounds": 5,
}
DENSE_SETTINGS = {"strategy.name": "dpsgd", "topology.name": "complete"}
STARTUP_ARGUMENTS = {
    "import torch": ["-c", "import torch"],
    "run --set rounds=1": ["-m", "wattflower", "run", "--set", "rounds=1"],
}
STARTUP_PAIR_COUNT = 9

type Timing = tuple[str, float]


def time_call(function: Callable[[], object]) -> float:
    start_time = perf_counter()
    function()
    return perf_counter() - start_time


def time_interpreter(arguments: list[str]) -> tuple[float, float]:
    """Return the wall-clock and CPU seconds of a Python process."""
    start = os.times()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    elapsed = os.times_result(np.subtract(os.times(), start))
    return elapsed.elapsed, elapsed.children_user + elapsed.children_system


def time_command(command_line: str) -> float:
    return time_interpreter(["-m", "wattflower", *command_line.split()])[0]


def print_startup_times() -> None:
    """Alternate the two commands, so that a change in the host's speed affects both."""
    pairs = [
        [*map(time_interpreter, STARTUP_ARGUMENTS.values())] for _ in range(1 + STARTUP_PAIR_COUNT)
    ]
    baseline, run = np.swapaxes(pairs[1:], 0, 1)  # The first pair fills the file cache.
    print(f"Medians of {STARTUP_PAIR_COUNT} pairs, at a load average of {os.getloadavg()[0]:.1f}")
    names = [*STARTUP_ARGUMENTS, "difference"]
    for name, seconds in zip(names, (baseline, run, run - baseline), strict=True):
        wall_seconds, cpu_seconds = np.median(seconds, axis=0)
        print(f"{name:<60}{wall_seconds:7.2f} s{cpu_seconds:7.2f} CPU s", flush=True)


def time_commands(client_count: int, sample_count: int) -> Iterator[tuple[str, float, float]]:
    settings = BASE_SETTINGS | {"data.clients": client_count, "data.samples": sample_count}
    for name, overrides in (("flw", {}), ("dense", DENSE_SETTINGS)):
        Path(f"{name}.toml").write_text(format_toml(wattflower.load("demo", settings | overrides)))
    sweep = {"strategy.name": ["cl", "flw"]}
    calls: dict[str, Callable[[], object]] = {
        "run flw.toml --out flw": partial(wattflower.run, "flw.toml", progress=False),
        "run dense.toml": partial(wattflower.run, "dense.toml", progress=False),
        "estimate dense.toml": partial(wattflower.estimate, "dense.toml", progress=False),
        "compare flw.toml --over strategy.name=cl,flw --out both": partial(
            wattflower.compare, "flw.toml", over=sweep, progress=False
        ),
        "report both": partial(wattflower.report, "both"),
        "resume flw": partial(wattflower.resume, "flw", progress=False),
        "compress flw": partial(wattflower.compress, "flw", progress=False),
    }
    for command_line, call in calls.items():
        yield command_line, time_command(command_line), time_call(call)


def write_formats(x: NDArray[np.uint8], y: NDArray[np.int64]) -> Iterator[str]:
    np.savez("data.npz", x=x, y=y)
    savemat("data.mat", {"X": np.stack([x.transpose(1, 2, 0)] * 3, 2), "y": y[:, None] + 1})
    rows = x.reshape(len(x), -1)
    table = pd.DataFrame(rows).add_prefix("pixel").assign(label=y)
    table.to_csv("data.csv", index=False)
    table.to_parquet("table.parquet")
    writers = {str(n): {"x": rows[n::10].tolist(), "y": y[n::10].tolist()} for n in range(10)}
    Path("data.json").write_text(json.dumps({"users": list(writers), "user_data": writers}))
    images = []
    for index, (pixels, label) in enumerate(zip(x, y, strict=True)):
        Image.fromarray(pixels).save(png := io.BytesIO(), "png")
        images.append({"bytes": png.getvalue(), "path": None})
        Path(f"images/{label}").mkdir(parents=True, exist_ok=True)
        Path(f"images/{label}/{index}.png").write_bytes(png.getvalue())
    pd.DataFrame({"image": images, "label": y}).to_parquet("images.parquet")
    yield from ("data.npz", "data.mat", "data.csv", "table.parquet", "data.json")
    yield from ("images.parquet", "images")


def time_formats(sample_count: int) -> Iterator[Timing]:
    """Time reading, scaling and partitioning."""
    x = np.random.default_rng(0).integers(256, size=(sample_count, 28, 28), dtype=np.uint8)
    for path in write_formats(x, np.arange(sample_count) % 10):
        data = wattflower.load({}, {"data.path": path, "data.clients": 10}).data
        yield path, time_call(partial(federate, data, 0, 32))


if __name__ == "__main__":
    parser = ArgumentParser()
    parser.add_argument("--startup", action="store_true")
    is_startup_only = parser.parse_args().startup
    with TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        print_startup_times()
        if is_startup_only:
            sys.exit()
        for command_line in (
            "--help",
            "list",
            "new mine",
            "meters",
            "calibrate --seconds 1 --watts 5",
        ):
            print(f"{command_line:<60}{time_command(command_line):7.2f} s", flush=True)
        wattflower.run("demo", progress=False)  # Warm-up: later calls exclude import time.
        for client_count, sample_count in SAMPLE_COUNT_BY_CLIENT_COUNT.items():
            print(f"\n{client_count} clients, {sample_count:,} samples")
            with TemporaryDirectory() as working_directory, chdir(working_directory):
                for command_line, shell_seconds, python_seconds in time_commands(
                    client_count, sample_count
                ):
                    timings = f"{shell_seconds:7.2f} s{python_seconds:7.2f} s from Python"
                    print(f"{command_line:<60}{timings}", flush=True)
                for path, seconds in time_formats(sample_count):
                    print(f"{path:<60}{seconds:7.2f} s", flush=True)
