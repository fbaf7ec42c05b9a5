"""Figures of the metric against cost."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from wattflower.config.task import Metric
from wattflower.errors import InputError, format_suggestion
from wattflower.reporting.intervals import compute_margins
from wattflower.reporting.plots import canvas
from wattflower.reporting.plots.styles import DARK_GREY, GREY, assign_styles, select_highlighted
from wattflower.reporting.ranking import Ranking
from wattflower.reporting.variant import VariantResults

type XAxis = Literal["joules", "time", "bytes", "rounds"]

_JOULES_COLUMNS = {"compute": "compute_joules", "client": "client_joules", "total": "joules"}
_MAX_POINT_COUNT = 200
_MARKER_SPACING = 0.2  # A fraction of the axes' diagonal.
_MAX_LEGEND_ENTRIES = 12
_CURVE_STYLE: dict[str, Any] = {"linewidth": 1.2, "ms": 4.8, "mec": "white", "mew": 0.3}
_CONSTANT_STYLE: dict[str, Any] = {"color": DARK_GREY, "linewidth": 0.6, "linestyle": ":"}


@dataclass(frozen=True)
class Curve:
    """Means over seeds at each evaluated round. A run that has ended keeps its last values."""

    costs: NDArray[np.float64]
    values: NDArray[np.float64]
    margins: NDArray[np.float64] | None

    @classmethod
    def from_variant(cls, variant: VariantResults, cost_column: str) -> Self | None:
        runs = [
            r for r in variant.finished_runs or variant.runs if r.summary.test_value is not None
        ]
        column = variant.metric.column
        frames = [frame for run in runs if len(frame := run.rounds.dropna(subset=column))]
        if not frames:
            return None
        rounds = np.unique(np.concatenate([frame["round"] for frame in frames]))
        rounds = rounds[rounds >= max(frame["round"].iloc[0] for frame in frames)]
        if len(rounds) > _MAX_POINT_COUNT:
            spacings = np.linspace, np.geomspace
            grids = [spacing(1, len(rounds), _MAX_POINT_COUNT) for spacing in spacings]
            rounds = rounds[np.unique(np.round(grids)).astype(np.int64) - 1]
        frames = [f.iloc[np.searchsorted(f["round"], rounds, "right") - 1] for f in frames]
        costs = np.array([frame[cost_column] for frame in frames])
        values = np.array([frame[column] for frame in frames])
        margins = compute_margins(values) if len(frames) > 1 else None
        return cls(costs.mean(0) + (cost_column == "round"), values.mean(0), margins)


@canvas.apply_plot_style
def plot_metric(ranking: Ranking, against: XAxis = "joules") -> Figure:
    x_axes = {
        "joules": (_JOULES_COLUMNS[ranking.scope], "J", f"Modelled {ranking.scope_label}"),
        "time": ("sim_seconds", "s", "Simulated seconds"),
        "bytes": ("bytes", "B", "Modelled traffic"),
        "rounds": ("round", "", "Rounds"),
    }
    if against not in x_axes:
        raise InputError(f"against: {against!r} is unknown. {format_suggestion(against, x_axes)}")
    column, unit, label = x_axes[against]
    curves = {v: curve for v in ranking.variants if (curve := Curve.from_variant(v, column))}
    styles: dict[VariantResults, dict[str, Any]] = {
        variant: _CURVE_STYLE | {"c": style.colour, "ls": style.line_style, "marker": style.marker}
        for variant, style in assign_styles(ranking).items()
    }
    highlighted = [variant for variant in select_highlighted(ranking) if variant in curves]
    legend = [(ranking.get_legend_label(v), Line2D([], [], **styles[v])) for v in highlighted]
    if unlabelled_count := len(curves) - len(highlighted):
        legend.append((f"{unlabelled_count} more", Line2D([], [], color=GREY, linewidth=0.6)))
    figure, axes = canvas.create_figure(2.2, legend, left=0.56 if ranking.metric.unit else 0.7)
    for variant, curve in reversed(curves.items()):
        x, y = curve.costs, curve.values
        if variant not in highlighted:
            axes.plot(x, y, ".-" if len(x) == 1 else "-", color=GREY, linewidth=0.6, zorder=1.2)
            continue
        # Markers are staggered and dashed lines are on top, so that coinciding lines stay visible.
        spacing = (_MARKER_SPACING * highlighted.index(variant) / len(highlighted), _MARKER_SPACING)
        zorder = 2 if styles[variant]["ls"] == "-" else 3
        axes.plot(x, y, markevery=spacing if len(x) > 2 else 1, zorder=zorder, **styles[variant])
    if ranking.target:
        axes.axhline(ranking.target, color=DARK_GREY, linewidth=0.6, linestyle=(0, (2, 2)))
    # Fix the limits before adding bands: the wide band of two seeds would flatten the means.
    _configure_metric_axis(axes, ranking.metric, "Test")
    for variant in highlighted:
        if (margins := (curve := curves[variant]).margins) is not None:
            x, y, colour = curve.costs, curve.values, styles[variant]["c"]
            if len(x) == 1:
                axes.vlines(x, y - margins, y + margins, colour, linewidth=0.7)
            axes.fill_between(x, y - margins, y + margins, color=colour, alpha=0.11, linewidth=0)
    endpoints = [curve.costs[index] for curve in curves.values() for index in (0, -1)]
    final_costs = endpoints[1::2]
    allows_log = final_costs and max(final_costs) > 5 * min(final_costs) and against != "rounds"
    canvas.configure_axis(axes, "x", endpoints if allows_log else [], unit, label)
    return figure


@canvas.apply_plot_style
def plot_pareto(ranking: Ranking) -> Figure:
    values = {v: v.validation_value for v in ranking.variants if v.validation_value}
    joules = {variant: ranking.average_run_joules(variant) for variant in values}
    front, styles = ranking.pareto_front, assign_styles(ranking)
    max_count = max(_MAX_LEGEND_ENTRIES, len({variant.strategy for variant in joules}))
    labelled = list(joules) if len(joules) <= max_count else front[-max_count:]

    def get_style(variant: VariantResults) -> dict[str, Any]:
        colour = styles[variant].colour
        marker, size = (styles[variant].marker, 5.5) if variant in labelled else ("o", 3)
        face_colour = colour if variant in front else "white"
        return {"marker": marker, "ms": size, "color": colour, "mfc": face_colour, "linestyle": ""}

    legend = [(ranking.get_legend_label(v), Line2D([], [], **get_style(v))) for v in labelled]
    if unlabelled_count := len(joules) - len(labelled):
        handle = Line2D([], [], marker="o", ms=3, color=GREY, mfc="white", linestyle="")
        legend.append((f"{unlabelled_count} more, coloured by strategy", handle))
    baselines = (
        variant.constant_value for variant in joules if not variant.is_better_than_constant
    )
    if constant_values := {mean.value for mean in baselines if mean}:
        legend.append(("constant prediction", Line2D([], [], **_CONSTANT_STYLE)))
    figure, axes = canvas.create_figure(2.2, legend, left=0.62)
    x_values = [mean.value for mean in joules.values()]
    for group_front in filter(None, map(ranking.find_pareto_front, ranking.groups)):
        x = [joules[variant].value for variant in group_front]
        y = [values[variant].value for variant in group_front]
        axes.step([*x, max(x_values)], [*y, y[-1]], where="post", color=DARK_GREY, linewidth=0.7)
    for value in constant_values:
        axes.axhline(value, **_CONSTANT_STYLE)
    for variant, mean in values.items():
        zorder = 4 if variant in front else 3
        axes.plot(joules[variant].value, mean.value, zorder=zorder, **get_style(variant))
    canvas.configure_axis(axes, "x", x_values, "J", f"Modelled {ranking.scope_label}")
    axes.set_xlim(axes.get_xlim())
    for variant in labelled:
        cost, mean, colour = joules[variant], values[variant], styles[variant].colour
        style: dict[str, Any] = {"fmt": "none", "ecolor": colour, "elinewidth": 0.6, "alpha": 0.6}
        axes.errorbar(cost.value, mean.value, mean.margin, cost.margin, **style)
    _configure_metric_axis(axes, ranking.metric, "Final validation")
    return figure


def _configure_metric_axis(axes: Axes, metric: Metric, split: str) -> None:
    """The axis of an error is logarithmic if its values span a large factor."""
    label = f"{split} {metric.label}"
    if metric.is_maximized:
        low, high = axes.get_ylim()
        axes.set(ylim=(max(low, metric.worst_value), min(high, 1.005)), ylabel=label)
        axes.yaxis.set_major_formatter(canvas.create_formatter(metric.unit))
    else:
        canvas.configure_axis(axes, "y", axes.dataLim.intervaly.tolist(), "", label)
        axes.set_ylim(axes.get_ylim())
    if axes.get_yscale() == "linear":
        axes.locator_params("y", nbins=8, steps=[1, 2, 5, 10], integer=False)
    axes.grid()
