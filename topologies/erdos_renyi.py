"""Erdős-Rényi random graphs, in Gilbert's G(n, p) model."""

from math import log
from typing import Annotated

import networkx as nx
from pydantic import Field

from wattflower import connected_draw

Probability = Annotated[
    Annotated[float, Field(ge=1e-9, le=1)] | None,
    Field(description="Edge probability. Unset: 2 ln(n) / n, twice the connectivity threshold."),
]


def build_erdos_renyi(nodes: int, seed: int, probability: Probability = None) -> nx.Graph:
    """Each pair of nodes is adjacent with the same probability."""
    probability = probability or 2 * log(nodes) / nodes
    return connected_draw(lambda rng: nx.fast_gnp_random_graph(nodes, probability, rng), seed)
