"""Deterministic graphs, which depend only on the node count."""

import networkx as nx


def build_ring(nodes: int, seed: int) -> nx.Graph:
    """A cycle: each node is adjacent to its predecessor and its successor."""
    return nx.cycle_graph(nodes)


def build_line(nodes: int, seed: int) -> nx.Graph:
    """A path: a ring with one edge removed."""
    return nx.path_graph(nodes)


def build_star(nodes: int, seed: int) -> nx.Graph:
    """Node 0 is adjacent to all other nodes."""
    return nx.star_graph(nodes - 1)


def build_complete(nodes: int, seed: int) -> nx.Graph:
    """Every pair of nodes is adjacent."""
    return nx.complete_graph(nodes)
