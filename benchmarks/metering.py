"""Measure the overhead of energy metering: python benchmarks/metering.py

The counters are the tests' fake powercap tree, unless WATTFLOWER_POWERCAP names a real one. Metered
and unmetered runs alternate, and the fake counters advance during both.
"""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import wattflower

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import powercap

PAIR_COUNT = 15
IMAGES = {"data.name": "synthetic", "data.shape": [1, 28, 28], "model.name": "small-cnn"}
WORKLOADS = {
    "demo, flw": {"rounds": 150},
    "demo, skiptrain-pl": {"strategy.name": "skiptrain-pl", "rounds": 40},
    "small-cnn, flw": IMAGES | {"rounds": 8},
}


def print_overhead(directory: Path, name: str, settings: dict) -> None:
    seconds = {True: [], False: []}
    for pair_index in range(PAIR_COUNT):
        for is_metered in (True, False)[:: (-1) ** pair_index]:
            output_directory = directory / f"{name}-{pair_index}-{is_metered}"
            result = wattflower.run(
                "demo",
                settings | {"energy.measure": is_metered},
                out=output_directory,
                progress=False,
            )
            assert (result.summary.measured.joules is not None) == is_metered
            seconds[is_metered].append(result.summary.wall_seconds)
    overheads = sorted(
        metered / unmetered - 1
        for metered, unmetered in zip(seconds[True], seconds[False], strict=True)
    )
    milliseconds = 1000 * median(seconds[False]) / settings["rounds"]
    quartiles = f"{overheads[PAIR_COUNT // 4]:+.1%} to {overheads[3 * PAIR_COUNT // 4]:+.1%}"
    print(f"{name:<22}{milliseconds:7.1f} ms per round  {median(overheads):+.1%}  ({quartiles})")


def main() -> None:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        if "WATTFLOWER_POWERCAP" not in os.environ:
            watts = {"package-0": 100, "package-0/dram": 15}
            os.environ.update(stack.enter_context(powercap.run_counters(watts)))
        for name, settings in WORKLOADS.items():
            print_overhead(directory, name, settings)


if __name__ == "__main__":
    main()
