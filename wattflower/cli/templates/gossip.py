"""A decentralized (gossip) strategy."""

from typing import Annotated

import numpy as np
from pydantic import Field

from wattflower import Edges, GossipRound, GossipStrategy, Search, Trainings


class Template(GossipStrategy):
    """Activates a random subset of edges per round. A node trains again after it has mixed."""

    share: Annotated[float, Search(0.1, 1)] = Field(0.5, gt=0, le=1)
    """The probability that an edge is active in a round. `recommend` tunes it."""

    def train(self, r: GossipRound) -> Trainings:
        eligible = r.memory.get("mixed_nodes", r.online)
        return dict.fromkeys(np.intersect1d(eligible, r.online).tolist(), r.train)

    def send(self, r: GossipRound) -> Edges:
        endpoints = np.sort([r.edges.senders, r.edges.receivers], axis=0)
        active_edges = r.edges[r.lots("links", *endpoints) < self.share]
        r.memory["mixed_nodes"] = active_edges.receivers
        return active_edges
