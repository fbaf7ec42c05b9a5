"""The directed edges along which nodes send messages."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from wattflower.simulation.ledger import Nodes


@dataclass(frozen=True)
class Edges:
    """Directed edges. An undirected link is represented by two edges."""

    senders: Nodes
    receivers: Nodes
    one_way: bool = False
    """Whether the edges belong to a directed graph."""

    @staticmethod
    def both_ways(pairs: ArrayLike) -> "Edges":
        """Return two edges for each of `pairs` that is not a self-loop, sorted by sender."""
        links = np.asarray(pairs, np.int64).reshape(-1, 2)
        links = links[links[:, 0] != links[:, 1]]
        senders, receivers = np.concatenate([links, links[:, ::-1]]).T
        return Edges(senders, receivers)[np.lexsort((receivers, senders))]

    def __len__(self) -> int:
        return len(self.senders)

    def __getitem__(self, index: NDArray[Any]) -> "Edges":
        return Edges(self.senders[index], self.receivers[index], self.one_way)

    def among(self, others: "Edges") -> NDArray[np.bool_]:
        return np.isin(self.senders << 32 | self.receivers, others.senders << 32 | others.receivers)

    def mutual(self) -> "Edges":
        """Return the edges whose reverse is also present, or all edges if `one_way`."""
        return self if self.one_way else self[self.among(Edges(self.receivers, self.senders))]

    def best(self, top: int, by: NDArray[Any], ties: NDArray[Any]) -> "Edges":
        """Return each receiver's `top` edges, ranked by descending `by` and then `ties`."""
        order = np.lexsort((-ties, -by, self.receivers))
        receivers = self.receivers[order]
        rank = np.arange(len(self)) - np.searchsorted(receivers, receivers)
        return self[np.sort(order[rank < top])]

    def matrix(self, nodes: int) -> "scipy.sparse.csr_array":
        """Return the `nodes` by `nodes` matrix with 1 at [receiver, sender] for each edge."""
        entries = np.ones(len(self)), (self.receivers, self.senders)
        return scipy.sparse.csr_array(entries, (nodes, nodes))
