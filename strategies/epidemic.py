"""Epidemic Learning, in its local form: arXiv 2310.01972."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array, eye_array

from wattflower import Edges, GossipRound, GossipStrategy, Search, renormalized


class Epidemic(GossipStrategy):
    """Each node sends to newly sampled peers, and averages its local and received models."""

    full_name = "gossip with random peers (Epidemic Learning)"
    has_graph = compressible = False

    peers: Annotated[int, Field(gt=0, le=1000), Search(1, 8, log=True)] = 4
    """The number of receivers per node and round, limited to the other online nodes."""

    def send(self, r: GossipRound) -> Edges:
        node_count, rng = len(r.online), r.generator("peers")
        fanout = min(self.peers, node_count - 1)
        offsets = [1 + rng.choice(node_count - 1, fanout, replace=False) for _ in r.online]
        indices = np.arange(node_count).repeat(fanout)
        return Edges(r.online[indices], r.online[(indices + np.ravel(offsets)) % node_count])

    def mix(self, r: GossipRound, arrived: Edges) -> csr_array:
        return renormalized(arrived.matrix(r.nodes) + eye_array(r.nodes))
