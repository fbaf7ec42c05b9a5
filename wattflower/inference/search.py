"""Builds compressed candidates, and finds the smallest one within a tolerance."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from wattflower.data.samples import Samples
from wattflower.inference.distillation import Distiller
from wattflower.inference.quality import bound_degradation, evaluate_network
from wattflower.inference.techniques import Sizes, Technique
from wattflower.training.sample_results import SampleResults
from wattflower.training.task import DEFAULT_TASK, Task


@dataclass(frozen=True, eq=False)
class Candidate:
    technique: Technique | None
    """None for the original network."""
    sizes: Sizes
    network: nn.Module
    validation_results: SampleResults

    def get_sizes(self, technique: type[Technique]) -> Sizes:
        return self.sizes if isinstance(self.technique, technique) else {}

    def describe_structure(self) -> dict[str, Any]:
        return self.technique.describe_structure(self.sizes) if self.technique else {}


class CandidateSearch:
    def __init__(
        self,
        network: nn.Module,
        distiller: Distiller | None,
        validation: Samples,
        task: Task = DEFAULT_TASK,
    ) -> None:
        self._distiller, self._validation, self._task = distiller, validation, task
        self.original = Candidate(None, {}, network, evaluate_network(network, validation, task))

    def build_candidate(self, technique: Technique, sizes: Sizes) -> Candidate:
        if not sizes:
            return self.original
        network = technique.build_network(sizes)
        if self._distiller:
            network = self._distiller.distill(network, technique.list_changed_layers(sizes))
        results = evaluate_network(network, self._validation, self._task)
        return Candidate(technique, sizes, network, results)

    def find_smallest(self, technique: Technique, tolerance: float) -> Candidate:
        """Bisect the candidates. The metric may not be monotonic, but the result is validated."""
        best, remaining = self.original, list(technique.generate_candidates())
        while remaining:
            candidate = self.build_candidate(technique, remaining[middle := len(remaining) // 2])
            pair = self.original.validation_results, candidate.validation_results
            if bound_degradation(self._task.metric, *pair) <= tolerance:
                best, remaining = candidate, remaining[middle + 1 :]
            else:
                remaining = remaining[:middle]
        return best
