"""Drainakis et al. 2023, section 3.7."""

import numpy as np
from numpy.typing import NDArray

from wattflower import CloudTraining, Nodes, ServerRound, Upload

from .battery_priority import compute_battery_priority
from .selection import ClientSelection


class Centralized(ClientSelection):
    """The selected clients upload raw data, and the cloud trains on their shards, shuffled."""

    full_name = "centralized learning in the cloud"

    def compute_utility(self, r: ServerRound) -> NDArray[np.float64]:
        """Rank by charge alone, since the upload cost per sample is the same for all clients."""
        return compute_battery_priority(r, np.zeros(r.nodes))

    def task(self, r: ServerRound, node: int) -> Upload:
        return Upload()

    def count_training_clients(self, r: ServerRound) -> int | None:
        return 0

    def cloud(self, r: ServerRound, arrived: Nodes) -> CloudTraining | None:
        return CloudTraining(arrived, r.train)
