"""Identifies the frozen weights that a model file omits."""

from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np
from pydantic import BaseModel
from torch import Tensor, nn

from wattflower.errors import InputError
from wattflower.models.builder import Model
from wattflower.models.pretrained_networks import PretrainedNetwork
from wattflower.storage.fingerprint import (
    Chunks,
    Fingerprint,
    compute_fingerprint,
    matches_fingerprint,
)


class FrozenWeights(BaseModel):
    """The field names are stored."""

    seed: int
    """The seed with which the model's function creates them again."""
    fingerprint: Fingerprint

    @classmethod
    def from_model(cls, model: Model, seed: int) -> Self | None:
        if not (model.frozen_state or isinstance(model.network, PretrainedNetwork)):
            return None
        arrays = iterate_frozen_arrays(model.network, model.frozen_state)
        return cls(seed=seed, fingerprint=compute_fingerprint(arrays))

    def complete_state(
        self, network: nn.Module, weights: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Add to the saved `weights` the frozen ones of the newly built `network`."""
        state = network.state_dict()
        frozen = {name: value for name, value in state.items() if name not in weights}
        current = compute_fingerprint(iterate_frozen_arrays(network, frozen))
        if not matches_fingerprint(self.fingerprint, current):
            raise InputError(
                "The base model has changed since training: its frozen weights, configuration or "
                "tokenizer differ. Restore the earlier version."
            )
        return frozen | dict(weights)


def iterate_frozen_arrays(network: nn.Module, frozen: Mapping[str, Tensor]) -> Iterator[Chunks]:
    if isinstance(network, PretrainedNetwork):
        yield [np.array([network.info.checksum], np.int64)]
    for name in sorted(frozen):
        tensor = frozen[name].detach().flatten()
        yield [(tensor.float() if tensor.is_floating_point() else tensor).numpy()]
