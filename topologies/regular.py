"""Random regular graphs, as used by SkipTrain and by Pidugu and Strauss."""

from typing import Annotated

import networkx as nx
from pydantic import Field, PositiveInt

from wattflower import InputError, connected_draw

Degree = Annotated[PositiveInt | None, Field(description="Node degree. Unset: min(6, nodes - 1).")]


def build_regular(nodes: int, seed: int, degree: Degree = None) -> nx.Graph:
    """A random graph in which all nodes have the same degree."""
    degree = degree or min(6, nodes - 1)
    if degree >= nodes:
        raise InputError(f"topology.degree: {nodes} nodes cannot each have {degree} neighbours.")
    if degree * nodes % 2:
        raise InputError(f"topology.degree: {degree} or the node count, {nodes}, must be even.")
    if degree > nodes / 2:
        # networkx samples a dense graph very slowly, and a sparse one's complement is as random.
        return nx.complement(nx.random_regular_graph(nodes - 1 - degree, nodes, seed))
    return connected_draw(lambda rng: nx.random_regular_graph(degree, nodes, rng), seed)
