"""Figures of one model's errors on test data."""

from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from wattflower.errors import escape_text
from wattflower.reporting.plots import canvas
from wattflower.reporting.plots.styles import DARK_GREY
from wattflower.training.score import Diagnostics

MAX_NAMED_CLASSES = 24
_MAX_ANNOTATED_CLASSES = 10
_MAX_MATRIX_SIZE = 200  # Beyond this, adjacent classes share a cell.
_MAX_NAME_LENGTH = 14
_CHARACTER_WIDTH = 0.055


@canvas.apply_plot_style
def plot_confusion(diagnostics: Diagnostics, title: str) -> Figure:
    """Plot the fraction of each actual class that is predicted as each class."""
    class_count = len(diagnostics.labels)
    size = min(class_count, _MAX_MATRIX_SIZE)
    actual, predicted, counts = np.array(diagnostics.confusion).T
    matrix = np.zeros((size, size), np.int64)
    np.add.at(matrix, (actual * size // class_count, predicted * size // class_count), counts)
    fractions = matrix / matrix.sum(1, keepdims=True).clip(min=1)

    names = list(map(_shorten_name, diagnostics.labels)) if size <= MAX_NAMED_CLASSES else []
    name_length = max(map(len, names), default=3)
    left, right = 0.36 + _CHARACTER_WIDTH * name_length, 0.95
    is_rotated = bool(names) and name_length * size > 40
    height, bottom = canvas.FIGURE_WIDTH - left - right, left if is_rotated else 0.42
    figure, axes = canvas.create_figure(height, title=title, left=left, right=right, bottom=bottom)
    extent = (-0.5, class_count - 0.5, class_count - 0.5, -0.5)
    # On a linear scale, the small fractions off the diagonal would be invisible.
    image = axes.imshow(
        fractions,
        "Purples",
        PowerNorm(0.5, 0, 1),
        aspect="auto",
        extent=extent,
        interpolation="none",
    )
    suffix = "" if names else " index"
    axes.set(xlabel=f"Predicted class{suffix}", ylabel=f"Actual class{suffix}")
    axes.spines[:].set_visible(True)
    if names:
        axes.set_xticks(range(size), names, rotation=90 if is_rotated else 0, fontsize=6)
        axes.set_yticks(range(size), names, fontsize=6)
    if size <= _MAX_ANNOTATED_CLASSES:
        style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 6}
        for row, column in np.argwhere(matrix).tolist():
            colour = "white" if fractions[row, column] > 0.35 else "black"
            axes.text(column, row, str(matrix[row, column]), color=colour, **style)
    canvas.add_colour_bar(figure, image, "Fraction of the actual class", "%")
    return figure


@canvas.apply_plot_style
def plot_residuals(diagnostics: Diagnostics, output_index: int, title: str) -> Figure:
    predictions = np.array(diagnostics.predictions[output_index])
    residuals = diagnostics.targets[output_index] - predictions
    figure, axes = canvas.create_figure(2.2, title=title, left=0.7)
    opacity = min(0.8, 12 / len(residuals) ** 0.5)
    axes.plot(predictions, residuals, "o", ms=2.2, mew=0, color="#332288", alpha=opacity)
    axes.axhline(0, color=DARK_GREY, linewidth=0.7)
    name = escape_text(diagnostics.labels[output_index])[:40]
    axes.set(xlabel=f"Predicted {name}", ylabel="Actual minus predicted")
    axes.locator_params(nbins=5)
    axes.grid()
    return figure


def _shorten_name(name: str) -> str:
    """Keep both ends, since class names often share a prefix."""
    name, half = escape_text(name), _MAX_NAME_LENGTH // 2
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:half]}…{name[1 - half :]}"
