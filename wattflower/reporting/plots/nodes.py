"""Figures of the clients of one run."""

from math import ceil
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from wattflower.errors import escape_text
from wattflower.reporting.plots import canvas
from wattflower.reporting.plots.styles import GREY
from wattflower.storage.client_statistics import ClientStatistics

_MAX_POINT_COUNT = 1000
_MAX_TICK_COUNT = 12
_ARROW_SCALE: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "pivot": "tail"}
_ARROW_HEAD: dict[str, Any] = {"headwidth": 7, "headlength": 9, "headaxislength": 8}


@canvas.apply_plot_style
def plot_topology(clients: ClientStatistics, joules: NDArray[np.float64], title: str) -> Figure:
    """Plot the graph coloured by `joules`, or `joules` against degree if no edges are stored."""
    if not len(clients.edges):
        figure, axes = canvas.create_figure(2.2, title=title, left=0.7)
        nodes = np.argsort(joules)[np.linspace(0, len(joules) - 1, _MAX_POINT_COUNT, dtype=int)]
        axes.scatter(clients.degrees[nodes], joules[nodes], 8, joules[nodes], cmap="viridis")
        axes.set(xlabel="Node degree", ylabel="Modelled joules per node")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(canvas.create_formatter("J"))
        return figure
    figure, axes = canvas.create_figure(2.62, title=title, left=0.1, right=0.95, bottom=0.04)
    positions = _compute_node_positions(clients.edges, len(joules))
    pairs, edge_counts = np.unique(np.sort(clients.edges), axis=0, return_counts=True)
    width = min(0.7, 10 / len(pairs) ** 0.5)
    axes.add_collection(LineCollection([*positions[pairs[edge_counts > 1]]], colors=GREY, lw=width))
    directed_pairs = {tuple(pair) for pair in pairs[edge_counts == 1].tolist()}
    if arrows := [edge for edge in clients.edges.tolist() if tuple(sorted(edge)) in directed_pairs]:
        tails, heads = positions[np.array(arrows).T]
        style = _ARROW_SCALE | _ARROW_HEAD
        axes.quiver(*tails.T, *(heads - tails).T, color="#999999", width=width / 220, **style)
    (x, y), size = positions.T, min(70, 2800 / len(joules))
    points = axes.scatter(x, y, size, joules, cmap="viridis", edgecolors="white", lw=0.4, zorder=3)
    axes.set_axis_off()
    canvas.add_colour_bar(figure, points, "Modelled joules per node", "J")
    return figure


@canvas.apply_plot_style
def plot_partition(clients: ClientStatistics, title: str) -> Figure:
    """Plot each client's sample count, and its class distribution if that is stored."""
    counts, labels, node_count = clients.class_counts, clients.labels, len(clients.samples)
    x_label = "Clients, largest first"
    if not len(counts):
        figure, axes = canvas.create_figure(1.6, title=title, left=0.7)
        edges = np.unique(np.linspace(0, node_count, _MAX_POINT_COUNT, dtype=int))
        axes.stairs(np.sort(clients.samples)[::-1][edges[:-1]], edges, fill=True, color="#332288")
        axes.set(xlabel=x_label, ylabel="Samples", xlim=(0, node_count))
        axes.yaxis.set_major_formatter(canvas.create_formatter(""))
        axes.locator_params(integer=True, nbins=5)
        return figure
    figure, axes = canvas.create_figure(2.24, title=title, left=0.84, right=0.95)
    left, bottom, width, height = axes.get_position().bounds
    axes.set_position((left, bottom, width, height * 0.72))
    matrix = (counts / counts.sum(1, keepdims=True)).T
    extent = (0, node_count, len(labels) - 0.5, -0.5)
    image = axes.imshow(
        matrix, "Purples", aspect="auto", extent=extent, vmin=0, interpolation="none"
    )
    ticks = range(0, len(labels), ceil(len(labels) / _MAX_TICK_COUNT))
    axes.set_yticks(ticks, [escape_text(labels[tick])[:8] for tick in ticks], parse_math=False)
    axes.set_ylabel("Class")
    suffix = f" ({len(counts)} of {node_count:,})" if len(counts) < node_count else ""
    canvas.configure_axis(axes, "x", [], "", x_label + suffix)
    canvas.add_colour_bar(figure, image, "Fraction of the client's samples", "%")
    top_axes = figure.add_axes((left, bottom + height * 0.77, width, height * 0.23))
    top_axes.stairs(counts.sum(1), fill=True, color="#332288")
    top_axes.set(xticks=[], xlim=(0, len(counts)), ylabel="Samples")
    top_axes.yaxis.set_major_locator(MaxNLocator(2, integer=True))
    top_axes.yaxis.set_major_formatter(canvas.create_formatter(""))
    top_axes.tick_params(**canvas.TICK_STYLE)
    return figure


def _compute_node_positions(edges: NDArray[np.int64], node_count: int) -> NDArray[np.float64]:
    import networkx as nx

    graph = nx.empty_graph(node_count)
    graph.add_edges_from(edges.tolist())
    return np.array(list(nx.kamada_kawai_layout(graph).values()))
