"""Compressed gossip, as in CHOCO-SGD (arXiv 1902.00340).

Each node has a public copy of each slot that it sends, which its receivers also keep. A message is
the compressed difference from that copy, so its compression error is sent with later messages.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from wattflower.simulation.edges import Edges
from wattflower.simulation.ledger import Nodes
from wattflower.strategy_api.context import RunState


def is_synchronized(state: RunState, sent: Edges) -> NDArray[np.bool_]:
    """Return which receivers have the sender's public copy. The others need the full model."""
    is_first_message = ~np.isin(sent.senders, state.public_copy_nodes)
    return is_first_message | sent.among(Edges(*state.synchronized_edges))


def record_exchange(state: RunState, sent: Edges, arrived: Edges) -> None:
    edges = state.synchronized_edges
    unaffected_edges = edges[:, ~np.isin(edges[0], sent.senders)]
    state.synchronized_edges = np.c_[unaffected_edges, [arrived.senders, arrived.receivers]]
    state.public_copy_nodes = np.union1d(state.public_copy_nodes, sent.senders)


def rewrite_mixing_matrix(
    matrix: csr_array, node_count: int, copy_rows: NDArray[np.int64], senders: Nodes, step: float
) -> csr_array:
    """Replace each neighbour's row by `local + step * (neighbour's copy - local copy)`.

    `copy_rows` maps each row to that of its public copy. A node that is not in `senders` has a
    stale copy, and uses its local row instead.
    """
    entries = matrix.tocoo()
    is_remote = entries.row % node_count != entries.col % node_count
    rows, remote, weights = entries.row[is_remote], entries.col[is_remote], entries.data[is_remote]
    local = remote - remote % node_count + rows % node_count
    local_copy = np.where(np.isin(rows % node_count, senders), copy_rows[local], local)
    data = np.r_[entries.data[~is_remote], weights, step * weights, -step * weights]
    columns = np.r_[entries.col[~is_remote], local, copy_rows[remote], local_copy]
    shape = (matrix.shape[0], int(copy_rows.max()) + 1)
    return csr_array((data, (np.r_[entries.row[~is_remote], rows, rows, rows], columns)), shape)
