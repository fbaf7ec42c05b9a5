"""Time the estimate of Drainakis et al.'s section 4.3, and print our values of their metrics.

python benchmarks/paper_study.py
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

CLIENTS_KEY, NETWORK_KEY = "data.clients", "network.name"


def run_estimate(directory: Path, preset: str, *arguments: str) -> pd.DataFrame:
    """Time the whole command, including process start-up and the report."""
    output_directory = directory / str(len(list(directory.iterdir())))
    command = [
        sys.executable,
        "-m",
        "wattflower",
        "compare",
        preset,
        "--estimate",
        "--out",
        output_directory,
    ]
    start_time = time.perf_counter()
    subprocess.run([*command, *arguments], check=True, capture_output=True)
    table = pd.read_csv(output_directory / "comparison.csv")
    seconds = time.perf_counter() - start_time
    print(f"\n{preset} {' '.join(arguments)}")
    print(f"{len(table)} runs, {table.rounds.sum():,} rounds: {seconds:.1f} s")
    return table


def print_metrics(table: pd.DataFrame) -> None:
    means = table.groupby([NETWORK_KEY, "strategy", CLIENTS_KEY]).mean(numeric_only=True)
    for network in ("lte", "wlan"):
        cl, fl = means.loc[network, "cl"], means.loc[network, "fl"]
        ratio, saving = fl.data_to_model_ratio, 1 - cl.total_joules / fl.total_joules
        metrics = {
            "r at z = 400, 230, 15": ratio[[400, 230, 15]],
            "kJ per client, z = 400 and 15": (fl.client_joules / fl.index / 1e3)[[400, 15]],
            "% of client energy lost, z = 120 and 15": 100 * fl.energy_loss[[120, 15]],
            "r at which traffic is equal": [find_break_even_ratio(ratio, fl.bytes / cl.bytes)],
            "r at which core energy is equal": [
                find_break_even_ratio(ratio, fl.core_joules / cl.core_joules)
            ],
            "FL's client energy over CL's": [fl.client_joules.mean() / cl.client_joules.mean()],
            "CL's seconds, z = 120 and 30": cl.sim_seconds[[120, 30]],
            "FL's seconds, z = 120 and 30": fl.sim_seconds[[120, 30]],
            "CL's cloud kJ": [cl.cloud_joules.mean() / 1e3],
            "% of cloud energy saved, z = 400 and 15": (
                100 * (1 - fl.cloud_joules / cl.cloud_joules)[[400, 15]]
            ),
            "% of total that CL saves, z = 230 and 15": 100 * saving[[230, 15]],
        }
        for name, values in metrics.items():
            print(f"  {network:<5}{name:<42}{', '.join(f'{value:,.5g}' for value in values)}")


def find_break_even_ratio(ratio: pd.Series, fl_over_cl: pd.Series) -> float:
    """Interpolate in 1 / r, because FL's traffic is nearly linear in z and therefore in 1 / r."""
    return float(1 / np.interp(1, fl_over_cl, 1 / ratio, left=np.nan))


def main() -> None:
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        print_metrics(run_estimate(directory, "drainakis-ratio"))
        print_metrics(run_estimate(directory, "drainakis-published"))
        print_metrics(
            run_estimate(directory, "drainakis-ratio", "--set", "network.trace=", "--seeds", "1")
        )
        cohorts = ["--over", "strategy.clients-per-round=5,50", "--seeds", "10"]
        k5_seconds, k50_seconds = (
            run_estimate(directory, "drainakis", *cohorts).groupby("run").sim_seconds.mean()
        )
        print(f"  k = 50 is {1 - k50_seconds / k5_seconds:.0%} faster than k = 5")


if __name__ == "__main__":
    main()
