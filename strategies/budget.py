"""Budgets of training rounds, as in Dhasade et al. 2024."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from wattflower import GossipRound, GossipStrategy, Trainings


class TrainingBudget(GossipStrategy):
    battery_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The fraction of its initial charge that a node may spend on training."""
    budget: NonNegativeInt | None = None
    """The number of rounds in which each node may train. It overrides `battery-share`."""

    def get_budgets(self, r: GossipRound) -> NDArray[np.float64]:
        """Return each node's budget in rounds, which is computed once, in the first round."""
        if "budgets" not in r.memory:
            with np.errstate(divide="ignore"):
                limits = np.floor(self.battery_share * r.battery_joules / r.expected.train_joules)
            r.memory["budgets"] = limits if self.budget is None else np.full(r.nodes, self.budget)
            r.memory["spent"] = np.zeros(r.nodes)
        return np.asarray(r.memory["budgets"])

    def consume_budgets(self, r: GossipRound, requested: Trainings) -> Trainings:
        """Return the `requested` trainings that are within budget, and deduct them."""
        remaining = self.get_budgets(r) - r.memory["spent"]
        allowed = {node: train for node, train in requested.items() if remaining[node] > 0}
        r.memory["spent"][list(allowed)] += 1
        return allowed
