"""Dhasade et al. 2024: SkipTrain for nodes whose energy is limited."""

import numpy as np

from wattflower import GossipRound, Trainings

from .budget import TrainingBudget
from .skiptrain import SkipTrain


class SkipTrainConstrained(TrainingBudget, SkipTrain):
    """As skiptrain, but a node trains with a probability that makes its budget last the run."""

    full_name = "SkipTrain with an energy budget"

    def train(self, r: GossipRound) -> Trainings:
        cycle_count, remainder = divmod(r.rounds or 0, self.train_rounds + self.sync_rounds)
        scheduled_count = cycle_count * self.train_rounds + min(remainder, self.train_rounds)
        sampled = r.lots("training", np.arange(r.nodes)) < self.get_budgets(r) / scheduled_count
        return self.consume_budgets(r, {n: t for n, t in super().train(r).items() if sampled[n]})
