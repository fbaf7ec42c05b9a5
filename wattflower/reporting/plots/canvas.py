"""The common layout of all figures, whose width suits a paper column and a phone screen.

Lengths are in inches. Margins are fixed, since a layout engine would draw each figure three times.
"""

from collections.abc import Sequence
from io import BytesIO
from math import ceil
from textwrap import fill
from typing import Any, Literal

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import (
    EngFormatter,
    Formatter,
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullLocator,
)

from wattflower.errors import escape_text
from wattflower.reporting.formatting import format_percent

type Legend = Sequence[tuple[str, Artist]]

FIGURE_WIDTH = 4.2
LINE_HEIGHT = 0.125
TICK_STYLE: dict[str, Any] = {"labelsize": 7, "length": 2.5, "width": 0.6}
_MAX_LINE_LENGTH = 68
_RC_PARAMS: Any = {
    "font.size": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.4,
    "legend.borderaxespad": 0,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#E8E8E8",
    "grid.linewidth": 0.6,
    "axes.axisbelow": True,
    "hatch.linewidth": 0.9,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "text.parse_math": False,  # A user-provided name may contain "$".
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "wattflower",
}

apply_plot_style = rc_context(_RC_PARAMS)  # As a decorator, it enters a new context on each call.


def create_figure(
    height: float,
    legend: Legend = (),
    title: str = "",
    left: float = 0.56,
    right: float = 0.2,
    bottom: float = 0.42,
) -> tuple[Figure, Axes]:
    """Create axes of `height` with the margins `left`, `right` and `bottom`, above `legend`."""
    labels, title = [wrap_label(label) for label, _ in legend], wrap_label(title)
    handle_length = 3 if legend and isinstance(legend[0][1], Line2D) else 1
    entry_length = max(map(len, labels), default=0) + 2 * handle_length + 3
    column_count = max(1, min(len(labels), (_MAX_LINE_LENGTH + 10) // entry_length))
    wrapped_height = sum(label.count("\n") for label in labels) * LINE_HEIGHT
    bottom += ceil(len(labels) / column_count) * 0.145 + wrapped_height + 0.06
    total_height = bottom + height + 0.1 + (LINE_HEIGHT * (title.count("\n") + 1.4) if title else 0)
    figure = _NotebookFigure(figsize=(FIGURE_WIDTH, total_height))
    x, width = left / FIGURE_WIDTH, 1 - (left + right) / FIGURE_WIDTH
    axes = figure.add_axes((x, bottom / total_height, width, height / total_height))
    axes.tick_params(**TICK_STYLE)
    if title:
        figure.text(0.5, 1 - 0.05 / total_height, title, ha="center", va="top", fontsize=7)
    if handles := [handle for _, handle in legend]:
        figure.legend(
            handles, labels, loc="lower center", ncols=column_count, handlelength=handle_length
        )
    return figure, axes


def wrap_label(label: str) -> str:
    return fill(escape_text(label), _MAX_LINE_LENGTH, max_lines=3, placeholder=" …")


def create_formatter(unit: str) -> Formatter:
    if unit in ("J", "B"):
        return EngFormatter(unit, useMathText=False, usetex=False)
    return FuncFormatter(
        lambda value, _: format_percent(value) if unit == "%" else f"{value:,.10g}"
    )


def configure_axis(
    axes: Axes, name: Literal["x", "y"], values: Sequence[float], unit: str, label: str
) -> None:
    """Label an axis, and make it logarithmic if `values` span more than a factor of 20."""
    axis, positive = getattr(axes, f"{name}axis"), [value for value in values if value > 0]
    if positive and max(positive) > 20 * min(positive):
        axes.set(**{f"{name}scale": "log"})
        axis.set(major_locator=LogLocator(numticks=7), minor_locator=NullLocator())
        label += " (log scale)"
    else:
        axes.locator_params(name, nbins=5, integer=not unit)
    axis.set(major_formatter=create_formatter(unit), label_text=label)


def add_colour_bar(figure: Figure, colours: ScalarMappable, label: str, unit: str) -> None:
    _, y, _, height = figure.axes[0].get_position().bounds
    axes = figure.add_axes((1 - 0.86 / FIGURE_WIDTH, y, 0.08 / FIGURE_WIDTH, height))
    bar = figure.colorbar(colours, axes, format=create_formatter(unit), ticks=MaxNLocator(4))
    bar.set_label(label, fontsize=7)
    axes.tick_params(**TICK_STYLE)


class _NotebookFigure(Figure):
    """A notebook displays a plain Figure only after pyplot has been used."""

    @apply_plot_style
    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png", dpi=160)
        return buffer.getvalue()
