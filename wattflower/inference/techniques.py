"""The techniques of `compress`, behind one interface. Each is fitted on first use."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor, nn

from wattflower.inference import factorization, pruning
from wattflower.inference.fidelity import Fidelity
from wattflower.inference.layers import inspect_layers, measure_layers
from wattflower.inference.unit_groups import inspect_groups
from wattflower.storage.model_metadata import PrunedGroup

#: A rank or a width, by layer name. Other layers are unchanged.
type Sizes = dict[str, int]

_TRIAL_SAMPLE_COUNT = 8


class Technique(ABC):
    name: ClassVar[str]
    participle: ClassVar[str]
    """What a layer is after the technique, for messages."""
    skipped: dict[str, str]
    """The layers to which the technique does not apply, each with the reason."""
    is_applicable: bool

    @abstractmethod
    def generate_candidates(self) -> Iterator[Sizes]:
        """Yield sizes with decreasing FLOPs."""

    @abstractmethod
    def build_network(self, sizes: Sizes) -> nn.Module: ...

    @abstractmethod
    def list_changed_layers(self, sizes: Sizes) -> list[str]: ...

    @abstractmethod
    def describe_structure(self, sizes: Sizes) -> dict[str, Any]:
        """Return the fields of `ModelMetadata` from which `load_model` rebuilds the layers."""


class LowRank(Technique):
    name, participle = "low-rank", "factorized"

    def __init__(
        self, network: nn.Module, inputs: Tensor, fidelity: Fidelity, is_svd: bool = False
    ) -> None:
        self._network, self._inputs = network, inputs
        self._fidelity, self._is_svd = fidelity, is_svd
        self.inventory = inspect_layers(network, inputs[:_TRIAL_SAMPLE_COUNT])
        self.skipped, self.is_applicable = self.inventory.skipped, bool(self.inventory.layers)

    def generate_candidates(self) -> Iterator[Sizes]:
        return factorization.generate_candidate_ranks(self._factors)

    def build_network(self, sizes: Sizes) -> nn.Module:
        return factorization.apply_factors(self._network, self._factors, sizes)

    def list_changed_layers(self, sizes: Sizes) -> list[str]:
        return list(sizes)

    def describe_structure(self, sizes: Sizes) -> dict[str, Any]:
        return {"ranks": sizes}

    @cached_property
    def _factors(self) -> dict[str, factorization.Factors]:
        return factorization.compute_factors(
            self._network, self.inventory.layers, self._inputs, self._fidelity, self._is_svd
        )


class Pruning(Technique):
    name, participle = "pruning", "pruned"

    def __init__(self, network: nn.Module, inputs: Tensor, fidelity: Fidelity) -> None:
        self._network, self._inputs, self._fidelity = network, inputs, fidelity
        inventory = inspect_groups(network, inputs[:_TRIAL_SAMPLE_COUNT])
        self.groups, self.skipped = inventory.groups, inventory.skipped
        self.is_applicable = bool(self.groups)

    def generate_candidates(self) -> Iterator[Sizes]:
        layers = measure_layers(self._network, self._inputs[:_TRIAL_SAMPLE_COUNT])
        flops = {name: layer.count_flops() for name, layer in layers.items()}
        return pruning.generate_candidate_widths(self._rankings, flops)

    def build_network(self, sizes: Sizes) -> nn.Module:
        return pruning.apply_widths(self._network, self._rankings, sizes)

    def list_changed_layers(self, sizes: Sizes) -> list[str]:
        groups = (group for group in self.groups if group.name in sizes)
        return list(dict.fromkeys(name for group in groups for name in group.layers))

    def describe_structure(self, sizes: Sizes) -> dict[str, Any]:
        groups = (group for group in self.groups if group.name in sizes)
        return {"pruned": [PrunedGroup(layers=g.layers, width=sizes[g.name]) for g in groups]}

    @cached_property
    def _rankings(self) -> dict[str, pruning.UnitRanking]:
        return pruning.rank_units(self._network, self.groups, self._inputs, self._fidelity)
