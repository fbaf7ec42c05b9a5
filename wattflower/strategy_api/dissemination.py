"""Dissemination of the result by flooding, which is the default of `GossipStrategy.finish`."""

import numpy as np
from numpy.typing import NDArray

from wattflower.simulation.edges import Edges
from wattflower.simulation.ledger import Nodes


def select_senders(candidates: Edges, tie_breakers: NDArray[np.float64]) -> Edges:
    """For each receiver, select the edge from the sender that has the fewest `candidates`."""
    _, inverse, counts = np.unique(candidates.senders, return_inverse=True, return_counts=True)
    return candidates.best(1, by=-counts[inverse], ties=tie_breakers)


class Frontier:
    """The edges of a static graph from nodes that have the result to nodes that lack it.

    `graph_edges` must be sorted by sender. `add_nodes` updates `has_result` in place.
    """

    def __init__(self, graph_edges: Edges, has_result: NDArray[np.bool_]) -> None:
        self._graph_edges, self._has_result = graph_edges, has_result
        is_frontier = has_result[graph_edges.senders] & ~has_result[graph_edges.receivers]
        self._indices = np.flatnonzero(is_frontier)

    def get_edges(self, battery_joules: NDArray[np.float64]) -> Edges:
        """Return the edges in the graph's order, and permanently drop any with an empty battery."""
        edges = self._graph_edges[self._indices]
        is_usable = (battery_joules[edges.senders] > 0) & (battery_joules[edges.receivers] > 0)
        self._indices = self._indices[is_usable]
        return edges[is_usable]

    def add_nodes(self, nodes: Nodes) -> None:
        """Mark the distinct `nodes` as having the result. This visits only their edges."""
        self._has_result[nodes] = True
        starts, stops = self._graph_edges.senders.searchsorted([nodes, nodes + 1])
        indices = np.concatenate([self._indices, *map(np.arange, starts, stops)])
        self._indices = np.sort(indices[~self._has_result[self._graph_edges.receivers[indices]]])
