"""Builds the model of each setting of `compress`, and selects among the techniques."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from math import isnan
from pathlib import Path

from wattflower.errors import InputError
from wattflower.inference import benchmark
from wattflower.inference.compress_options import MAX_TRAINING_SAMPLES, CompressOptions
from wattflower.inference.distillation import Distiller
from wattflower.inference.factorization import get_uniform_ranks
from wattflower.inference.fidelity import FIDELITIES
from wattflower.inference.pruning import get_uniform_widths
from wattflower.inference.search import Candidate, CandidateSearch
from wattflower.inference.techniques import LowRank, Pruning, Sizes, Technique
from wattflower.inference.trained_model import TrainedModel
from wattflower.models.profile import WorkloadProfile
from wattflower.models.profiler import profile_network

_MAX_CALIBRATION_SAMPLES, _MAX_VALIDATION_SAMPLES = 2048, 10_000

type NamedCandidates = dict[str, Candidate]


class Compressor:
    """Reads training and validation samples, and never test samples."""

    def __init__(self, model: TrainedModel, options: CompressOptions, directory: Path) -> None:
        self._model, self._options = model, options
        network, fidelity = model.predictor, FIDELITIES[model.task.name]
        self.inputs = model.sample_training_inputs(MAX_TRAINING_SAMPLES)
        calibration = self.inputs[:_MAX_CALIBRATION_SAMPLES]
        self.low_rank = LowRank(network, calibration, fidelity, options.method == "svd")
        self.pruning = Pruning(network, calibration, fidelity)
        for name in options.required_techniques:
            _require_applicable(self._select_techniques({name}), directory)
        if options.tolerances:
            _require_applicable(self._select_techniques(options.searched_techniques), directory)
        distiller = Distiller(network, self.inputs, fidelity) if options.method == "tuned" else None
        validation = model.dataset.validation[:_MAX_VALIDATION_SAMPLES]
        self._search = CandidateSearch(network, distiller, validation, model.task)
        self.original = self._search.original
        metric = model.task.metric
        if isnan(self.original.validation_results.compute_metric(metric.name)):
            raise InputError(f"The {metric.label} of {directory} is undefined on validation data.")
        self.profile_candidate = cache(self._profile_candidate)

    @property
    def used_techniques(self) -> list[Technique]:
        options = self._options
        return self._select_techniques(options.searched_techniques | options.required_techniques)

    def generate_settings(self) -> Iterator[tuple[str, Callable[[], NamedCandidates]]]:
        """Yield the name of each setting, and a function that builds its rows of the table."""
        for rank in self._options.rank:
            name, ranks = f"rank-{rank}", get_uniform_ranks(self.low_rank.inventory.layers, rank)
            yield name, partial(self._build_uniform, name, self.low_rank, ranks)
        for fraction in self._options.keep:
            name, widths = f"keep-{fraction:g}", get_uniform_widths(self.pruning.groups, fraction)
            yield name, partial(self._build_uniform, name, self.pruning, widths)
        for tolerance in self._options.tolerances:
            name = f"tolerance-{tolerance:g}"
            yield name, partial(self._find_cheapest, name, tolerance)

    def estimate_joules(self, candidate: Candidate) -> float:
        experiment, client_count = self._model.experiment, len(self._model.dataset.sizes)
        return benchmark.estimate_joules(
            experiment, client_count, self.profile_candidate(candidate)
        )

    def _profile_candidate(self, candidate: Candidate) -> WorkloadProfile:
        return profile_network(candidate.network, self._model.dataset.input_shape)

    def _select_techniques(self, names: set[str]) -> list[Technique]:
        return [technique for technique in (self.low_rank, self.pruning) if technique.name in names]

    def _build_uniform(self, name: str, technique: Technique, sizes: Sizes) -> NamedCandidates:
        return {name: self._search.build_candidate(technique, sizes)}

    def _find_cheapest(self, name: str, tolerance: float) -> NamedCandidates:
        """Return the cheapest model as `name`, and the other techniques' under longer names.

        The original competes too, since a device's overhead per layer can outweigh fewer FLOPs.
        """
        techniques = self._select_techniques(self._options.searched_techniques)
        results = {
            f"{name}-{technique.name}": self._search.find_smallest(technique, tolerance)
            for technique in techniques
            if technique.is_applicable
        }
        cheapest = min([self.original, *results.values()], key=self.estimate_joules)
        others = {key: c for key, c in results.items() if c not in (cheapest, self.original)}
        return {name: cheapest, **others}


def _require_applicable(techniques: list[Technique], directory: Path) -> None:
    if not any(technique.is_applicable for technique in techniques):
        verbs = " or ".join(technique.participle for technique in techniques)
        reasons = dict.fromkeys(reason for t in techniques for reason in t.skipped.values())
        cause = "; ".join(reasons) or "it has no hidden layer"
        raise InputError(f"No layer of the model in {directory} can be {verbs}: {cause}.")
