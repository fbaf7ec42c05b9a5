"""A topology."""

import networkx as nx
from pydantic import PositiveInt


def build_graph(nodes: int, seed: int, radius: PositiveInt = 2) -> nx.Graph:
    """A ring lattice in which each node is adjacent to all nodes within `radius` positions."""
    return nx.circulant_graph(nodes, range(1, radius + 1))
