"""Periodic two-dimensional grids."""

from math import isqrt
from typing import Annotated

import networkx as nx
from pydantic import Field, PositiveInt

from wattflower import InputError

Rows = Annotated[PositiveInt | None, Field(description="The row count. Unset: closest to square.")]


def build_torus(nodes: int, seed: int, rows: Rows = None) -> nx.Graph:
    """A grid with periodic boundaries."""
    row_count = rows or max(side for side in range(1, isqrt(nodes) + 1) if nodes % side == 0)
    if nodes % row_count:
        raise InputError(f"topology.rows: {rows} does not divide the node count, {nodes}.")
    if row_count in (1, nodes):
        raise InputError(
            f"topology: a torus needs at least 2 rows and 2 columns, not {row_count} by "
            f"{nodes // row_count}. Change data.clients, or use a ring."
        )
    grid = nx.grid_2d_graph(row_count, nodes // row_count, periodic=True)
    return nx.convert_node_labels_to_integers(grid, ordering="sorted")
