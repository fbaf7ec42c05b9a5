"""Measure how gossip scales with nodes and Ray workers: python benchmarks/scaling.py

Strong scaling fixes the node count as workers are added. Weak scaling fixes the nodes per worker.
Each worker has one core of this host. Peak memory is read from /proc, so Linux is required.
"""

import re
from argparse import ArgumentParser
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import joblib
import psutil
from matplotlib.figure import Figure

import wattflower
from wattflower.runtime.ray_cluster import connect_cluster
from wattflower.runtime.ray_pool import ActorPool
from wattflower.training.gossip_worker import GossipWorker

ROUND_COUNT, SAMPLES_PER_NODE, HELD_OUT_COUNT, DEGREE = 6, 32, 50, 6
# From Paul Tol's colour-blind safe "high-contrast" scheme. Markers differ too.
STYLES = [("#004488", "o"), ("#BB5566", "s"), ("#DDAA33", "^")]


@dataclass
class Measurement:
    node_count: int
    worker_count: int
    seconds: float = 0
    """The median round, excluding the first (warm-up) and the last (evaluation)."""
    exchanged_bytes: float = 0
    """The bytes that actors exchange per round."""
    memory_bytes: int = 0
    """The peak resident memory of the largest worker."""


type SeriesByLabel = dict[str, list[Measurement]]


def measure_scaling(node_count: int, worker_count: int) -> Measurement:
    measurement = Measurement(node_count, worker_count)
    submit, close = ActorPool.submit, ActorPool.close
    imported_row_counts = []

    def submit_and_count_rows(pool, index, method, *arguments, **keywords):
        if method is GossipWorker.prepare_mix:
            [plan] = arguments
            imported_row_counts.append(plan.weights.shape[1] - len(plan.sources))
        return submit(pool, index, method, *arguments, **keywords)

    def record_memory_and_close(pool):
        measurement.memory_bytes = max(
            map(read_peak_bytes, psutil.Process().children(recursive=True))
        )
        close(pool)

    sample_count = node_count * SAMPLES_PER_NODE + 2 * HELD_OUT_COUNT
    experiment = {
        "rounds": ROUND_COUNT,
        "strategy": {"name": "dpsgd"},
        "topology": {"name": "regular", "degree": DEGREE},
        "data": {
            "name": "synthetic",
            "shape": [1, 28, 28],
            "samples": sample_count,
            "clients": node_count,
            "test-fraction": HELD_OUT_COUNT / sample_count,
            "validation-fraction": HELD_OUT_COUNT / sample_count,
        },
        "model": {"name": "small-cnn"},
        "train": {"epochs": 1, "batch-size": 32},
        "evaluate": {"every": 0},
        "energy": {"measure": False},
        "runtime": {"backend": "ray", "workers": worker_count, "device": "cpu"},
    }
    with (
        TemporaryDirectory() as directory,
        patch.multiple(ActorPool, submit=submit_and_count_rows, close=record_memory_and_close),
    ):
        result = wattflower.run(experiment, out=directory, progress=False)
        measurement.seconds = result.rounds.wall_seconds.diff().iloc[1:-1].median()
        sent_bytes = result.ledger.query("activity == 'send'").bytes.sum()
    model_bytes = sent_bytes / (DEGREE * node_count * ROUND_COUNT)
    measurement.exchanged_bytes = sum(imported_row_counts) * model_bytes / ROUND_COUNT
    return measurement


def read_peak_bytes(process: psutil.Process) -> int:
    """Return the peak resident memory of a wattflower actor, or 0 for any other process."""
    try:
        status = Path(f"/proc/{process.pid}/status").read_text()
    except OSError:
        return 0
    match = re.search(r"ray::Process.*VmHWM:\s+(\d+)", status, re.DOTALL)
    return int(match[1]) * 1024 if match else 0


def print_table(series_by_scaling: dict[str, SeriesByLabel]) -> None:
    print("| Scaling | Nodes | Workers | Round | Efficiency | Between actors | Largest worker |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for scaling_type, series in series_by_scaling.items():
        for measurements in series.values():
            costs = [
                measurement.seconds * measurement.worker_count / measurement.node_count
                for measurement in measurements
            ]
            for measurement, cost in zip(measurements, costs, strict=True):
                print(
                    f"| {scaling_type} | {measurement.node_count:,} | {measurement.worker_count} "
                    f"| {measurement.seconds:.2f} s "
                    f"| {costs[0] / cost:.0%} | {measurement.exchanged_bytes / 1e6:,.1f} MB "
                    f"| {measurement.memory_bytes / 1e6:,.0f} MB |"
                )


def plot_scaling(
    series_by_scaling: dict[str, SeriesByLabel], worker_counts: list[int], path: Path
) -> None:
    columns = {
        "Seconds per round": lambda measurement: measurement.seconds,
        "MB between actors, per round": lambda measurement: measurement.exchanged_bytes / 1e6,
        "Peak MB of the largest worker": lambda measurement: measurement.memory_bytes / 1e6,
    }
    figure = Figure((11, 6), layout="constrained")
    for row, (scaling_type, series) in zip(
        figure.subplots(2, 3), series_by_scaling.items(), strict=True
    ):
        for axes, (label, get_value) in zip(row, columns.items(), strict=True):
            for (name, measurements), (colour, marker) in zip(series.items(), STYLES, strict=False):
                x = [measurement.worker_count for measurement in measurements]
                y = list(map(get_value, measurements))
                axes.plot(x, y, color=colour, marker=marker, label=name)
            axes.set_xscale("log", base=2)
            axes.set_xticks(worker_counts, map(str, worker_counts))
            axes.set(xlabel="Workers", ylabel=label)
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
            axes.spines[["top", "right"]].set_visible(False)
        row[0].set_title(f"{scaling_type} scaling", loc="left")
        row[0].legend(frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "--nodes",
        dest="min_node_count",
        metavar="NODES",
        type=int,
        default=32,
        help="the smallest node count (32)",
    )
    parser.add_argument("--plot", type=Path, default=Path(__file__).parents[1] / "docs/scaling.png")
    options, cpu_count = parser.parse_args(), joblib.cpu_count()
    worker_counts = sorted({2**power for power in range(cpu_count.bit_length())} | {cpu_count})
    sizes = [options.min_node_count * factor for factor in (1, 4, 16)]
    measure_once = cache(measure_scaling)
    with connect_cluster("local", num_cpus=cpu_count, include_dashboard=False):
        series_by_scaling = {
            "Strong": {
                f"{n:,} nodes": [measure_once(n, w) for w in worker_counts if w <= n] for n in sizes
            },
            "Weak": {
                f"{n:,} nodes per worker": [measure_once(n * w, w) for w in worker_counts]
                for n in sizes[:2]
            },
        }
    print_table(series_by_scaling)
    plot_scaling(series_by_scaling, worker_counts, options.plot)


if __name__ == "__main__":
    main()
