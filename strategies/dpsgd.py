"""Lian et al. 2017, as in Pidugu and Strauss 2025, algorithm 2."""

from wattflower import GossipStrategy


class DPSGD(GossipStrategy):
    """Every node trains, sends its model to each neighbour, and takes the weighted mean.

    These are the defaults of `GossipStrategy`.
    """

    full_name = "decentralized parallel SGD (D-PSGD)"
