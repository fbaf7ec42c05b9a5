"""A time-varying graph, from a contact trace."""

from pathlib import Path
from typing import Annotated

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from wattflower import ChangingGraph, InputError, Links
from wattflower.errors import prefix_errors, require_path

from .columns import SourceColumn, TargetColumn, TimeColumn

Window = Annotated[float, Field(ge=1e-6, le=1e11, description="Seconds of contacts per graph.")]


def load_contact_graph(
    nodes: int,
    seed: int,
    path: Annotated[Path, Field(description="Rows of a time in seconds and two people.")],
    window: Window = 20,
    time_column: TimeColumn = None,
    source_column: SourceColumn = None,
    target_column: TargetColumn = None,
) -> ChangingGraph:
    """Nodes are people in a SocioPatterns file, adjacent while they are in contact."""
    # Every command imports the topologies, and pandas is slow to import.
    from wattflower.simulation.traces.contacts import read_contacts

    require_path(path, "topology.path")
    with prefix_errors(f"topology.path: {path}"):
        id_count, seconds, pairs = read_contacts(path, time_column, source_column, target_column)
        if nodes > id_count:
            raise InputError(f"data.clients is {nodes:,}, but the file has {id_count:,} people.")
        pairs = np.random.default_rng(seed).permutation(id_count)[pairs]
        if not (is_used := (pairs < nodes).all(axis=1)).any():
            raise InputError(f"the {nodes} sampled people have no contacts. Raise data.clients.")
    return ContactGraph(nodes, seconds[is_used] - seconds[is_used].min(), pairs[is_used], window)


class ContactGraph(ChangingGraph):
    def __init__(
        self, node_count: int, seconds: NDArray[np.float64], pairs: NDArray[np.int64], window: float
    ) -> None:
        rows = np.unique(np.c_[(seconds // window).astype(np.int64), np.sort(pairs)], axis=0)
        window_indices, first_rows = np.unique(rows[:, 0], return_index=True)
        self._node_count, self._pairs = node_count, rows[:, 1:]
        self._bounds = np.r_[first_rows, len(rows)]
        self._starts, self._ends = window_indices * window, (window_indices + 1) * window

    def overall(self) -> nx.Graph:
        graph = nx.empty_graph(self._node_count)
        graph.add_edges_from(np.unique(self._pairs, axis=0).tolist())
        return graph

    def links(self, round: int, seconds: float) -> Links | None:
        """Return the contacts of the first non-empty window that ends after `seconds`."""
        if (index := self._ends.searchsorted(seconds, "right")) == len(self._ends):
            return None
        pairs = self._pairs[self._bounds[index] : self._bounds[index + 1]]
        return Links(pairs, float(self._starts[index]), float(self._ends[index]))
