"""Dhasade et al. 2024: the baseline for skiptrain-constrained."""

from wattflower import GossipRound, Trainings

from .budget import TrainingBudget


class Greedy(TrainingBudget):
    """Each node trains in every round until its budget is spent, and then only mixes."""

    full_name = "decentralized SGD until an energy budget is spent"

    def train(self, r: GossipRound) -> Trainings:
        return self.consume_budgets(r, super().train(r))
