"""Dhasade et al. 2024, as in Pidugu and Strauss 2025, algorithm 3."""

from typing import Annotated

from pydantic import NonNegativeInt, PositiveInt

from wattflower import GossipRound, Search, Trainings

from .dpsgd import DPSGD


class SkipTrain(DPSGD):
    """As dpsgd, but training rounds alternate with rounds in which nodes only mix."""

    full_name = "decentralized SGD that skips training rounds (SkipTrain)"

    train_rounds: Annotated[PositiveInt, Search(1, 8, log=True)] = 3
    """The number of training rounds at the start of each cycle."""
    sync_rounds: Annotated[NonNegativeInt, Search(0, 4)] = 2
    """The number of mixing-only rounds at the end of each cycle."""

    def train(self, r: GossipRound) -> Trainings:
        is_training = r.index % (self.train_rounds + self.sync_rounds) < self.train_rounds
        return super().train(r) if is_training else {}
