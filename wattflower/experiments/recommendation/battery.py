"""The battery share of a run, which `recommend.max-battery-share` limits."""

import numpy as np

from wattflower.simulation.ledger import Floats, Nodes


class BatteryUsage:
    def __init__(self, initial_joules: Floats) -> None:
        self._initial_joules, self._spent_joules = initial_joules, np.zeros(len(initial_joules))

    @property
    def max_share(self) -> float:
        """The largest fraction of its initial charge that any client has spent."""
        return float((self._spent_joules / self._initial_joules).max())

    def add_joules(self, clients: Nodes, joules: Floats) -> None:
        np.add.at(self._spent_joules, clients, joules)
