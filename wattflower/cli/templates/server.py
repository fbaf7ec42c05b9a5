"""A federated strategy with a server."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from wattflower import Search, ServerRound, ServerStrategy, Train


class Template(ServerStrategy):
    """Decays the client learning rate, and applies Nesterov momentum on the server."""

    decay: float = Field(0.01, ge=0)
    """The inverse-time decay rate of the client learning rate, per round."""
    momentum: Annotated[float, Search(0, 0.9)] = Field(0.5, ge=0, lt=1)
    """The momentum coefficient of the server update. `recommend` tunes it."""

    def task(self, r: ServerRound, node: int) -> Train:
        return r.train.changed(learning_rate=r.train.learning_rate / (1 + self.decay * r.index))

    def update(self, r: ServerRound, mean: Tensor) -> Tensor:
        deltas = r.parameters(mean - r.model)
        for name, parameter in r.parameters(mean).items():  # Views that exclude buffers.
            r.memory[name] = self.momentum * r.memory.get(name, 0) + deltas[name]
            parameter += self.momentum * r.memory[name]
        return mean
