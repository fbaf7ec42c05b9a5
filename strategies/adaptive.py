"""A training schedule of this project, for an open problem of Pidugu and Strauss 2025."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from wattflower import GossipRound, GossipStrategy, Search, Trainings

_MEMORY_KEYS = ("start", "loss", "rest", "due")  # Checkpoints store these.


class Adaptive(GossipStrategy):
    """A node trains while its loss decreases, and otherwise backs off exponentially."""

    full_name = "decentralized SGD with adaptive backoff"

    min_gain: Annotated[float, Field(ge=0, lt=1), Search(0.005, 0.2, log=True)] = 0.02
    """The relative loss decrease per local training below which a node's backoff doubles."""
    longest_rest: Annotated[PositiveInt, Search(1, 8, log=True)] = 4
    """The maximum backoff: the number of consecutive rounds in which a node only mixes."""
    reserve: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The fraction of its initial charge below which a node only mixes."""

    def train(self, r: GossipRound) -> Trainings:
        if not r.memory:
            initial = r.battery_joules, np.full(r.nodes, np.inf), *np.zeros((2, r.nodes))
            r.memory.update(zip(_MEMORY_KEYS, initial, strict=True))
        initial_joules, last_losses, backoff, next_round = (r.memory[key] for key in _MEMORY_KEYS)
        updated = np.isfinite(r.losses) & (r.losses != last_losses)
        improved = r.losses < (1 - self.min_gain) * last_losses
        new_backoff = np.where(improved, backoff // 2, (2 * backoff).clip(1, self.longest_rest))
        backoff[updated], last_losses[updated] = new_backoff[updated], r.losses[updated]
        next_round[updated] = r.index + backoff[updated]
        charge_fraction = r.battery_joules / np.where(np.isinf(initial_joules), 1, initial_joules)
        eligible = (next_round <= r.index) & ~(charge_fraction < self.reserve)
        return dict.fromkeys(r.online[eligible[r.online]].tolist(), r.train)
