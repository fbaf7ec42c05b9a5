"""Measure the checkpoint overhead with a large state: python benchmarks/checkpoints.py"""

from tempfile import TemporaryDirectory
from time import monotonic

import wattflower
from wattflower.experiments.checkpointer import Checkpointer

#: The state is 40 residuals, Adam's moments and the model, of 6.3 MB each.
SETTINGS = {
    "rounds": 300,
    "strategy.name": "fedadam",
    "strategy.eta": 0.001,
    "compression.name": "8-bit",
    "data.name": "synthetic",
    "data.shape": [3, 32, 32],
    "data.samples": 2000,
    "data.clients": 40,
    "evaluate.every": 0,
    "runtime.workers": 1,
}
save_if_due, calls = Checkpointer.save_if_due, []


def time_save(*arguments, **keywords):
    start_time = monotonic()
    is_saved = save_if_due(*arguments, **keywords)
    calls.append((is_saved, monotonic() - start_time))
    return is_saved


if __name__ == "__main__":
    Checkpointer.save_if_due = time_save
    with TemporaryDirectory() as directory:
        result = wattflower.run("demo", SETTINGS, out=directory, progress=False)
        total_seconds = result.summary.wall_seconds
    save_count, save_seconds = map(sum, zip(*calls, strict=True))
    overhead = save_seconds / total_seconds
    print(
        f"{save_count} checkpoints: {save_seconds:.2f} s of {total_seconds:.0f} s ({overhead:.1%})"
    )
