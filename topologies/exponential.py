"""Exponential graphs (Ying et al. 2021)."""

from dataclasses import dataclass

import networkx as nx
import numpy as np

from wattflower import ChangingGraph, Links


def build_exponential(nodes: int, seed: int) -> nx.Graph:
    """Each node is adjacent to those at offsets 1, 2, 4, 8 and so on around a ring."""
    return nx.circulant_graph(nodes, _list_offsets(nodes))


def build_one_peer_exponential(nodes: int, seed: int) -> ChangingGraph:
    """Each node sends to one node per round, at offset 1 around a ring, then 2, then 4."""
    return _OnePeerGraph(nodes)


def _list_offsets(node_count: int) -> list[int]:
    return [2**exponent for exponent in range((node_count - 1).bit_length())]


@dataclass(frozen=True)
class _OnePeerGraph(ChangingGraph):
    node_count: int

    def overall(self) -> nx.Graph:
        return build_exponential(self.node_count, 0)

    def links(self, round: int, seconds: float) -> Links:
        offsets, senders = _list_offsets(self.node_count) or [0], np.arange(self.node_count)
        pairs = np.c_[senders, (senders + offsets[round % len(offsets)]) % self.node_count]
        return Links(pairs[pairs[:, 0] != pairs[:, 1]], one_way=True)
