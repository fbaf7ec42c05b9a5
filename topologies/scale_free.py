"""Scale-free graphs (Barabási and Albert 1999)."""

from typing import Annotated

import networkx as nx
from pydantic import Field, PositiveInt

from wattflower import InputError

EdgeCount = Annotated[PositiveInt, Field(description="The number of edges of each new node.")]


def build_scale_free(nodes: int, seed: int, links: EdgeCount = 3) -> nx.Graph:
    """Preferential attachment to high-degree nodes, which produces a few hubs."""
    if links >= nodes:
        raise InputError(f"topology.links: {links} must be less than the node count, {nodes}.")
    return nx.barabasi_albert_graph(nodes, links, seed)
