"""The progress of a recommendation's search."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from wattflower.reporting.formatting import SCOPE_LABELS
from wattflower.reporting.plots import canvas
from wattflower.reporting.plots.styles import iterate_styles
from wattflower.storage.recommendation import Trial


@canvas.apply_plot_style
def plot_tuning(trials: Sequence[Trial], scope: str) -> Figure:
    """Plot the joules of the `trials` that reached the target, and each strategy's minimum."""
    reached = sorted((t for t in trials if t.status == "reached"), key=lambda trial: trial.index)
    names = dict.fromkeys(trial.strategy for trial in sorted(reached, key=lambda t: t.joules))
    styles = dict(zip(names, iterate_styles(names), strict=True))
    legend = [
        (name, Line2D([], [], c=s.colour, ls=s.line_style, marker=s.marker, lw=1.2, ms=3.5))
        for name, s in styles.items()
    ]
    figure, axes = canvas.create_figure(2.2, legend, left=0.66)
    for name, style in styles.items():
        x, y = np.array([(t.index + 1, t.joules) for t in reached if t.strategy == name]).T
        trial_count, minima = sum(t.strategy == name for t in trials), np.minimum.accumulate(y)
        axes.plot(x, y, style.marker, c=style.colour, ms=3.5, mew=0)
        steps = np.r_[x, trial_count], np.r_[minima, minima[-1]]
        axes.step(*steps, where="post", c=style.colour, ls=style.line_style, lw=1.2)
    label, joules = f"Modelled {SCOPE_LABELS[scope]}", [t.joules for t in reached]
    canvas.configure_axis(axes, "y", joules, "J", label)
    canvas.configure_axis(axes, "x", [], "", "Trial")
    axes.grid(axis="y")
    return figure
