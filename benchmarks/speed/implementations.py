"""Launches each implementation, and reads its round timings and final model."""

import os
import shutil
import socket
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tomli_w
from safetensors.torch import load_file

from wattflower.reporting.result import Result

from .baselines.measurement import Measurement
from .benchmark import Benchmark, group_training_rows
from .processes import Command, ImplementationError, read_log_tail, run_commands

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent
_BIN_DIRECTORY = Path(sys.executable).parent
PFL_PYTHON = _PACKAGE_DIRECTORY.parents[1] / ".venv-pfl" / "bin" / "python"


@dataclass(frozen=True)
class Implementation:
    name: str
    launch: Callable[[Benchmark, Path], int]
    """Runs to completion in a separate directory, and returns the peak memory in bytes."""
    strategies: tuple[str, ...]
    is_baseline: bool
    uses_flower: bool = False

    def format_label(self, benchmark: Benchmark) -> str:
        return self.name.format(core_count=benchmark.plan.core_count)

    def run(self, benchmark: Benchmark) -> tuple[Measurement, int]:
        directory = benchmark.directory / f"run-{len(list(benchmark.directory.iterdir()))}"
        (directory / "out").mkdir(parents=True)
        memory_bytes = self.launch(benchmark, directory)
        # `flwr run` exits with 0 even when the run fails.
        if not (directory / "out" / "model.safetensors").exists():
            raise ImplementationError(read_log_tail(directory))
        read_measurement = Measurement.load if self.is_baseline else _read_run_directory
        return read_measurement(directory / "out"), memory_bytes


def _read_run_directory(directory: Path) -> Measurement:
    result = Result(directory)
    return Measurement(
        seconds=np.diff(result.rounds.wall_seconds, prepend=0).tolist(),
        samples=group_training_rows(result.ledger).samples.sum().tolist(),
        state=load_file(directory / "model.safetensors"),
    )


def _run_wattflower(benchmark: Benchmark, directory: Path, backend: str) -> int:
    arguments = [
        sys.executable,
        "-m",
        "wattflower",
        "run",
        benchmark.config_path,
        "--out",
        directory / "out",
    ]
    return run_commands(directory, Command([*arguments, "--set", f"runtime.backend={backend}"]))


def _run_wattflower_app(benchmark: Benchmark, directory: Path) -> int:
    config = f'config="{benchmark.config_path}" out="{directory / "out"}"'
    return _run_flower_app(_PACKAGE_DIRECTORY.parents[1], directory, "--run-config", config)


def _run_stock_flower(benchmark: Benchmark, directory: Path) -> int:
    app, module = directory / "app", "speed.baselines.stock_flower"
    shutil.copytree(_PACKAGE_DIRECTORY, app / "speed", ignore=shutil.ignore_patterns("__pycache__"))
    table = {
        "publisher": "wattflower",
        "components": {"serverapp": f"{module}:server", "clientapp": f"{module}:client"},
        "config": {"task": str(benchmark.directory), "out": str(directory / "out")},
    }
    project = {
        "name": "stock",
        "version": "1.0.0",
        "description": "FedAvg",
        "license": "Apache-2.0",
    }
    text = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": table}}})
    (app / "pyproject.toml").write_text(text, encoding="utf-8")
    federation = (
        f"num-supernodes={len(benchmark.plan.sizes)} client-resources-num-cpus=1 "
        f"init-args-num-cpus={benchmark.plan.core_count}"
    )
    return _run_flower_app(app, directory, "--federation-config", federation)


def _run_flower_app(app: Path, directory: Path, *arguments: str) -> int:
    """Use a separate SuperLink, so that the user's is neither used nor terminated."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        environment = {
            "FLWR_HOME": str(directory / "home"),
            # Otherwise Flower connects to the most recently started Ray cluster on this host.
            "RAY_TMPDIR": str(directory.parent),
            "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(listener.getsockname()[1]),
        }
    return run_commands(
        directory,
        Command([_BIN_DIRECTORY / "flwr", "run", app, "--stream", *arguments], environment),
    )


def _run_baseline(
    module: str, process_count: int, thread_count: int, benchmark: Benchmark, directory: Path
) -> int:
    """The plain loop starts its own workers, and pfl needs one command per rank."""
    variables = {"OMP_NUM_THREADS": thread_count, "WORLD_SIZE": process_count}
    commands = [
        _create_baseline_command(module, benchmark, directory, RANK=rank, **variables)
        for rank in range(process_count if module == "pfl_research" else 1)
    ]
    return run_commands(directory, *commands)


def _create_baseline_command(
    module: str, benchmark: Benchmark, directory: Path, **variables: int
) -> Command:
    python = PFL_PYTHON if module == "pfl_research" else sys.executable
    arguments = [python, "-m", f"speed.baselines.{module}", benchmark.directory, directory / "out"]
    # pfl's environment imports wattflower.seeds from the checkout.
    paths = [*_PACKAGE_DIRECTORY.parents[:2], os.environ.get("PYTHONPATH")]
    path = os.pathsep.join(str(entry) for entry in paths if entry)
    return Command(
        arguments, {name: str(value) for name, value in variables.items()} | {"PYTHONPATH": path}
    )


_SERVER, _GOSSIP = ("flw",), ("dpsgd",)
_FIXED_IMPLEMENTATIONS = {
    "wattflower": Implementation(
        "`wattflower run`",
        partial(_run_wattflower, backend="auto"),
        _SERVER + _GOSSIP,
        is_baseline=False,
    ),
    "flwr-run": Implementation(
        "wattflower, `flwr run`", _run_wattflower_app, _SERVER, is_baseline=False, uses_flower=True
    ),
    "ray": Implementation(
        "wattflower, {core_count} Ray actors",
        partial(_run_wattflower, backend="ray"),
        _GOSSIP,
        is_baseline=False,
    ),
    "flower": Implementation(
        "Stock Flower, {core_count} actors",
        _run_stock_flower,
        _SERVER,
        is_baseline=True,
        uses_flower=True,
    ),
}
#: The baselines that run as several processes, or as one process with several threads.
_SCALABLE_BASELINES = {
    "pfl": ("pfl-research", "pfl_research", _SERVER),
    "plain": ("Plain loop", "plain_loop", _SERVER + _GOSSIP),
}
KEYS = [
    *_FIXED_IMPLEMENTATIONS,
    *(f"{key}-{mode}" for key in _SCALABLE_BASELINES for mode in ("threads", "processes")),
]


def create_implementations(
    key: str, core_count: int, process_counts: Iterable[int]
) -> list[Implementation]:
    """Return the implementation `key`, once for each of `process_counts` if it has processes."""
    if key in _FIXED_IMPLEMENTATIONS:
        return [_FIXED_IMPLEMENTATIONS[key]]
    baseline, mode = key.split("-")
    name, module, strategies = _SCALABLE_BASELINES[baseline]
    counts = [(1, core_count)] if mode == "threads" else [(count, 1) for count in process_counts]
    return [
        Implementation(
            f"{name}, {max(pair)} {mode}",
            partial(_run_baseline, module, *pair),
            strategies,
            is_baseline=True,
        )
        for pair in counts
    ]
