"""Plans the runs on fresh seeds, which alone give the ranking and the test metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

from wattflower.config.experiment import Experiment
from wattflower.config.overrides import apply_overrides
from wattflower.experiments.comparison_runs import ComparisonRun
from wattflower.experiments.recommendation.candidates import Candidate
from wattflower.experiments.recommendation.selection import Finalist
from wattflower.reporting.result import Result
from wattflower.storage.run_directory import RecommendationDirectory, slugify

#: A run stops at this multiple of its finalist's energy, and untuned FedAvg at one of the tuned.
_MAX_TUNED_RATIO, _MAX_UNTUNED_RATIO = 5, 10
#: About this many evaluations limit both their cost and a run's overshoot of the target.
_EVALUATION_COUNT = 20


@dataclass(frozen=True)
class ConfirmationPlan:
    candidate: Candidate
    experiment: Experiment
    """With the first confirmation seed, and without the energy limit of `runs`."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    runs: Sequence[ComparisonRun] = ()
    """Empty if no trial reached the target."""

    def read_results(self) -> list[Result]:
        return [Result(run.directory, run.name) for run in self.runs]


def plan_tuned_runs(
    candidate: Candidate, finalist: Finalist | None, seeds: Sequence[int], directory: Path
) -> ConfirmationPlan:
    if not finalist:
        return ConfirmationPlan(candidate, candidate.create_experiment({}, seeds[0]))
    trial, interval = finalist.trials[0], int(finalist.round_count // _EVALUATION_COUNT)
    experiment = _create_experiment(candidate, trial.settings, seeds[0], interval)
    stem = f"{candidate.name}-trial{trial.index}"
    runs = _create_runs(experiment, _MAX_TUNED_RATIO * finalist.joules, seeds, directory, stem)
    return ConfirmationPlan(candidate, experiment, trial.settings, runs)


def plan_untuned_runs(
    baseline: Candidate,
    finalist: Finalist | None,
    mean_shard_size: int,
    seeds: Sequence[int],
    directory: Path,
) -> ConfirmationPlan:
    """`finalist` is that of `baseline`. Without it, the runs would have no energy limit."""
    if not finalist:
        return plan_tuned_runs(baseline, None, seeds, directory)
    experiment = baseline.experiment
    cohort_size = experiment.strategy.dump_table()["clients-per-round"]
    samples_per_round = cohort_size * experiment.train.samples(mean_shard_size)
    # An untuned run is longer than the tuned one in samples or in rounds, usually several times.
    round_count = min(
        2 * finalist.trials[0].trained_samples / samples_per_round, finalist.round_count
    )
    interval = int(round_count // _EVALUATION_COUNT)
    experiment = _create_experiment(baseline, {}, seeds[0], interval)
    # The limit depends on the finalist, which an extended search may replace.
    stem = f"{baseline.name}-untuned-against-trial{finalist.trials[0].index}"
    runs = _create_runs(experiment, _MAX_UNTUNED_RATIO * finalist.joules, seeds, directory, stem)
    return ConfirmationPlan(baseline, experiment, {}, runs)


def _create_experiment(
    candidate: Candidate, settings: Mapping[str, Any], seed: int, evaluation_interval: int
) -> Experiment:
    interval = max(candidate.experiment.evaluate.every, evaluation_interval)
    stop = {"stop.target": candidate.experiment.target, "stop.accuracy": None}
    return candidate.create_experiment({**settings, **stop, "evaluate.every": interval}, seed)


def _create_runs(
    experiment: Experiment, max_joules: float, seeds: Sequence[int], directory: Path, stem: str
) -> list[ComparisonRun]:
    max_joules = min(max_joules, experiment.stop.joules or inf)
    parent, name = RecommendationDirectory(directory).confirmation, experiment.strategy.short_name
    return [
        ComparisonRun(
            apply_overrides(experiment, {"seed": seed, "stop.joules": max(max_joules, 1e-9)}),
            parent / f"{slugify(stem)}-seed{seed}",
            name,
        )
        for seed in seeds
    ]
