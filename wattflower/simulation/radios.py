"""Radio states: a client's radio is idle, promoting, transferring or in its tail."""

from typing import NamedTuple

import numpy as np

from wattflower.simulation.ledger import Floats, Nodes
from wattflower.simulation.networks import Network


class RadioSeconds(NamedTuple):
    """The time that each message is charged in the promotion state and in the tail state."""

    promotion: Floats
    tail: Floats


def create_idle_radios(user_count: int) -> Floats:
    """Return the time at which each user's last transfer ended, before any transfer."""
    return np.full(user_count, -np.inf)


def compute_radio_seconds(
    network: Network, users: Nodes, gap_seconds: Floats, transfer_seconds: Floats
) -> RadioSeconds:
    """The messages of one user are back to back, and begin `gap_seconds` after its last one.

    Every message has paid for a full tail in advance. A later message ends that tail after the
    gap and starts a full one, so it pays only for the gap, and nothing is refunded.
    """
    nonempty = np.flatnonzero(transfer_seconds)
    first = nonempty[np.unique(users[nonempty], return_index=True)[1]]
    promotion, tail = np.zeros((2, len(users)))
    promotion[first] = network.promotion_seconds * (gap_seconds[first] > network.tail_seconds)
    tail[first] = gap_seconds[first].clip(0, network.tail_seconds)
    return RadioSeconds(promotion, tail)
