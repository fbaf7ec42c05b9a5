"""Figures with one row per variant, in rank order."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from wattflower.reporting.energy_breakdown import Category
from wattflower.reporting.formatting import format_quantity
from wattflower.reporting.plots import canvas
from wattflower.reporting.plots.styles import (
    DARK_GREY,
    GREY,
    assign_styles,
    get_colour,
    select_best,
)
from wattflower.reporting.ranking import Ranking
from wattflower.reporting.variant import VariantResults

# From Paul Tol's colour-blind safe "muted" palette, so that none is a strategy's colour.
_STAKEHOLDER_COLOURS = {"client": "#332288", "core": "#DDCC77", "cloud": "#44AA99"}
_ACTIVITY_COLOURS = {
    "train": "#332288",
    "evaluate": "#88CCEE",
    "aggregate": "#117733",
    "send": "#882255",
    "receive": "#CC6677",
    "download": "#DDCC77",
    "tail": "#AA4499",
    "idle": "#999933",
}
_BAR_HEIGHT, _ROW_GAP = 0.12, 0.08
_MAX_ROW_COUNT = 30


@canvas.apply_plot_style
def plot_costs(ranking: Ranking) -> Figure:
    """Plot the joules to the target: each seed, the mean and its confidence interval."""
    means = {v: mean for v in ranking.variants if (mean := ranking.average_target_joules(v))}
    texts = {v: f"undecided ({', '.join(limits)})" for v, limits in ranking.undecided.items()}
    texts |= {variant: str(mean) for variant, mean in means.items()}
    figure, axes, rows = _create_rows({v: texts[v] for v in ranking.variants if v in texts})
    styles, positions = assign_styles(ranking), {v: y for v, y in rows.items() if v in means}
    bounds = {y: ranking.average_run_joules(v).value for v, y in rows.items() if v not in means}
    x_values = list(bounds.values())
    axes.plot(list(bounds.values()), list(bounds), ">", color=GREY, mfc="white", ms=5)
    for variant, y in positions.items():
        colour, marker = styles[variant].colour, styles[variant].marker
        x_values += (joules := [reached.joules for reached in variant.target_records])
        if len(joules) > 1:
            axes.plot(joules, [y] * len(joules), "|", color=colour, ms=6, mew=0.7)
        axes.plot(means[variant].value, y, marker, c=colour, mec="white", mew=0.4, ms=5.5, zorder=3)
    canvas.configure_axis(axes, "x", x_values, "J", f"Modelled {ranking.scope_label} to the target")
    if axes.get_xscale() == "log":
        axes.set_xlim(axes.get_xlim()[0] / 1.5, axes.get_xlim()[1] * 1.5)
    for variant, y in positions.items():
        x, margin = means[variant].value, means[variant].margin or 0
        axes.plot([x - margin, x + margin], [y, y], color=styles[variant].colour, linewidth=1)
    if axes.get_xscale() == "linear":
        axes.set_xlim(left=0)
    return figure


def plot_stakeholders(ranking: Ranking) -> Figure:
    return _plot_fractions(ranking, _STAKEHOLDER_COLOURS, lambda category: category[0], "total")


def plot_client_activities(ranking: Ranking) -> Figure:
    def get_activity(category: Category) -> str:
        return category[1] if category[0] == "client" else ""

    return _plot_fractions(ranking, _ACTIVITY_COLOURS, get_activity, "client")


@canvas.apply_plot_style
def plot_batteries(ranking: Ranking) -> Figure:
    """Plot the fraction of their initial charge that clients used, pooled over seeds."""
    usage = {v: np.concatenate(v.battery_usage) for v in ranking.variants if v.battery_usage}
    figure, axes, rows = _create_rows({v: format_quantity(usage[v].max(), "%") for v in usage})
    for variant, y in rows.items():
        minimum, q1, median, q3, maximum = np.quantile(usage[variant], np.linspace(0, 1, 5))
        colour = get_colour(variant.strategy)
        axes.plot([minimum, maximum], [y, y], "|-", color=colour, linewidth=0.8, ms=4, mew=0.8)
        axes.plot([q1, q3], [y, y], color=colour, linewidth=5, solid_capstyle="butt")
        axes.plot(median, y, "o", color="white", mec=colour, ms=4, mew=0.9)
    maxima = [usage[variant].max() for variant in rows]
    canvas.configure_axis(axes, "x", maxima, "%", "Fraction of the initial charge used per client")
    if axes.get_xscale() == "linear":
        axes.set_xlim(left=0)
    return figure


@canvas.apply_plot_style
def _plot_fractions(
    ranking: Ranking, colours: Mapping[str, str], get_segment: Callable[[Category], str], scope: str
) -> Figure:
    """Plot normalized stacked bars labelled with their totals, which vary too much for one axis."""

    def average_segments(runs: list[dict[Category, float]]) -> Any:
        sums = ([sum(r[c] for c in r if get_segment(c) == name) for r in runs] for name in colours)
        return np.array([fmean(values) for values in sums])

    breakdowns = {v: v.energy_breakdowns for v in ranking.variants if v.energy_breakdowns}
    joules = {v: average_segments([b.joules for b in breakdowns[v]]) for v in breakdowns}
    lost = {v: average_segments([b.lost_joules for b in breakdowns[v]]) for v in breakdowns}
    names = [name for i, name in enumerate(colours) if any(row[i] for row in joules.values())]
    legend = [(name, Patch(color=colours[name])) for name in names]
    if any(row.any() for row in lost.values()):
        legend.append(("lost", Patch(facecolor=DARK_GREY, hatch="/////", edgecolor="white")))
    annotations = {variant: format_quantity(row.sum(), "J") for variant, row in joules.items()}
    figure, axes, rows = _create_rows(annotations, legend)
    for variant, y in rows.items():
        total = joules[variant].sum() or 1
        widths, lost_widths = joules[variant] / total, lost[variant] / total
        ends, y_range = widths.cumsum(), (y - _BAR_HEIGHT / 2, _BAR_HEIGHT)
        bars = list(zip(ends - widths, widths, strict=True))
        axes.broken_barh(bars, y_range, facecolors=list(colours.values()), linewidth=0)
        if bars := [(end - w, w) for end, w in zip(ends, lost_widths, strict=True) if w]:
            axes.broken_barh(bars, y_range, fc="none", ec="white", hatch="/////", linewidth=0)
    axes.set(xlim=(0, 1), xlabel=f"Fraction of modelled {scope} joules")
    axes.xaxis.set_major_formatter(canvas.create_formatter("%"))
    return figure


def _create_rows(
    annotations: Mapping[VariantResults, str], legend: canvas.Legend = ()
) -> tuple[Figure, Axes, dict[VariantResults, float]]:
    """Return each row's y position in inches. Labels go above the rows, so that long ones fit."""
    labels = {v: canvas.wrap_label(v.label) for v in select_best([*annotations], _MAX_ROW_COUNT)}
    line_counts = (label.count("\n") + 1 for label in labels.values())
    heights = [canvas.LINE_HEIGHT * count + _BAR_HEIGHT + _ROW_GAP for count in line_counts]
    positions = (np.cumsum(heights) - _ROW_GAP - _BAR_HEIGHT / 2).tolist()
    rows, height = dict(zip(labels, positions, strict=True)), sum(heights) or canvas.LINE_HEIGHT
    is_truncated = len(rows) < len(annotations)
    title = f"{len(rows)} of {len(annotations)}: the best of each strategy" if is_truncated else ""
    right = 0.16 + 0.062 * max(map(len, annotations.values()), default=0)
    figure, axes = canvas.create_figure(height, legend, title, left=0.16, right=right)
    text_style: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "fontsize": 7}
    for variant, y in rows.items():
        axes.text(0, y - _BAR_HEIGHT / 2 + 0.005, labels[variant], text_style, va="bottom")
        axes.text(1.02, y, annotations[variant], text_style, va="center")
    axes.hlines(positions, 0, 1, "#E8E8E8", lw=0.6, zorder=0, transform=text_style["transform"])
    axes.set(ylim=(height, 0), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    return figure, axes, rows
