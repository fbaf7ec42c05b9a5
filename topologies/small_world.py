"""Small-world graphs (Watts and Strogatz 1998)."""

from typing import Annotated

import networkx as nx
from pydantic import Field

from wattflower import InputError, connected_draw

Degree = Annotated[int, Field(ge=2, multiple_of=2, description="The node degree before rewiring.")]
Rewire = Annotated[float, Field(ge=0, le=1, description="The probability of rewiring an edge.")]


def build_small_world(nodes: int, seed: int, degree: Degree = 6, rewire: Rewire = 0.1) -> nx.Graph:
    """A ring lattice with some edges rewired at random."""
    if degree >= nodes:
        raise InputError(f"topology.degree: {nodes} nodes cannot each have {degree} neighbours.")
    return connected_draw(lambda rng: nx.watts_strogatz_graph(nodes, degree, rewire, rng), seed)
