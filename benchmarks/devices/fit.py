"""Fit the built-in measured devices, print their errors on held-out steps, and plot those.

    pip install timm fastervit
    python benchmarks/devices/fit.py DIRECTORY

DIRECTORY holds the published measurements that sources.py names. The script rewrites the device
files in wattflower/simulation/hardware/measured, and docs/cost-model.png.
"""

import re
import sys
from operator import attrgetter
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure
from sources import SOURCES, XIAOMI_MI_9

from wattflower.simulation.hardware.device import format_device
from wattflower.simulation.hardware.fitting import cross_validate

ROOT = Path(__file__).resolve().parents[2]
HEADER = "# Written by benchmarks/devices/fit.py.\n"


def get_family(measurement):
    """Return `mobilenet` for `mobilenetv3_small_100`. DeiT has ViT's architecture."""
    return re.match(r"[a-z]+?(?=v\d|[_\d])", measurement.model_name)[0].replace("deit", "vit")


def list_groupings(name):
    groupings = {"model": attrgetter("model_name")}
    if name.startswith("raspberry"):
        groupings["family"] = get_family
    if name in ("meizu-16t", "xiaomi-mi-9", "v100"):
        groupings["batch size"] = attrgetter("batch_size")
    return groupings


def format_errors(errors):
    errors = [error for error in errors if error]
    return f"{median(errors):.2f} ({max(errors):.2f})" if errors else ""


def plot_predictions(predictions_by_device, path):
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    panels = {"Layer-wise model": "seconds", "FLOPs only": "flop_only_seconds"}
    all_axes, limits = figure.subplots(1, 2, sharex=True, sharey=True), (1e-4, 1e3)
    for axes, (title, field) in zip(all_axes, panels.items(), strict=True):
        band = [[limit * factor for limit in limits] for factor in (0.5, 2)]
        axes.fill_between(limits, *band, color="0.9", label="within 2x")
        for name, predictions in predictions_by_device.items():
            measured = [prediction.measurement.seconds for prediction in predictions]
            predicted = [getattr(prediction, field) for prediction in predictions]
            axes.scatter(measured, predicted, s=14, alpha=0.8, linewidths=0, label=name)
        axes.set(xscale="log", yscale="log", xlim=limits, ylim=limits, title=title)
        axes.set_xlabel("Measured seconds per step")
    all_axes[0].set_ylabel("Predicted seconds, with the model left out")
    all_axes[0].legend(frameon=False, fontsize=8)
    figure.savefig(path, dpi=110)


def main(directory):
    print("| Device | Steps | Left out | Time | Time, FLOPs only | Energy |")
    print("|---|--:|---|--:|--:|--:|")
    predictions_by_device = {}
    for name, source in (SOURCES | {"xiaomi-mi-9": XIAOMI_MI_9}).items():
        measurements = source.read_measurements(directory)
        for label, get_group in list_groupings(name).items():
            predictions = cross_validate(measurements, get_group, source.fit)
            predictions_by_device.setdefault(name, predictions)
            fields = "time_error", "flop_only_error", "energy_error"
            errors = (format_errors(map(attrgetter(field), predictions)) for field in fields)
            print(f"| {name} | {len(measurements)} | {label} | {' | '.join(errors)} |")
        if name in SOURCES:
            path = ROOT / "wattflower/simulation/hardware/measured" / f"{name}.toml"
            path.write_text(HEADER + format_device(source.fit(measurements)))
    plot_predictions(predictions_by_device, ROOT / "docs/cost-model.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
