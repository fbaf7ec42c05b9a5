"""Assigns a directory to each run of a comparison, reusing those of an earlier invocation."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wattflower.config.experiment import Experiment
from wattflower.config.loading import flatten_table, read_run_config
from wattflower.errors import InputError
from wattflower.experiments.fingerprints import find_changed_input
from wattflower.reporting.result import Result
from wattflower.reporting.run_names import format_parameter_values, select_result_affecting
from wattflower.storage.comparison_manifest import ComparisonManifest, VariantRecord, has_manifest
from wattflower.storage.run_directory import RunDirectory, find_unused_path, slugify

type Config = Mapping[str, Any]
type StartedRuns = dict[str, list[tuple[VariantRecord, Path]]]


def assign_directories(
    manifest: ComparisonManifest, experiments: Sequence[Experiment], directory: Path
) -> None:
    """Fill `run_directories`. A run reuses the directory that has its config.

    Raise InputError if a finished or interrupted run is omitted, since no report would show it.
    """
    started_runs = _find_started_runs(directory, manifest.estimate)
    configs = []
    for index, variant in enumerate(manifest.variants):
        experiment = experiments[index]
        config = select_result_affecting(dict(flatten_table(experiment.dump_resolved_table())))
        values = format_parameter_values(variant.values)
        stem = slugify("-".join([str(index + 1), experiment.strategy.short_name, *values]))
        for seed in range(experiment.seed, experiment.seed + manifest.seeds):
            configs.append(config | {"seed": seed})
            if not (path := _pop_matching_run(started_runs, configs[-1], variant)):
                path = directory / f"{stem}-seed{seed}"
                path = find_unused_path(path) if path.exists() else path
            variant.run_directories.append(path.name)
    for _, path in (run for runs in started_runs.values() for run in runs):
        if Result(path).summary.status != "failed":
            difference = _describe_difference(_read_config(path), configs)
            reason = f"this command leaves out its run {path.name}, {difference}"
            raise _create_mismatch_error(directory, reason)


def _find_started_runs(directory: Path, is_estimate: bool) -> StartedRuns:
    if not has_manifest(directory):
        return {}
    if (stored := ComparisonManifest.read(directory)).estimate != is_estimate:
        contents = "estimates" if stored.estimate else "training runs"
        raise _create_mismatch_error(directory, f"it holds {contents}")
    started_runs: StartedRuns = defaultdict(list)
    for variant, name in stored.iterate_runs():
        if RunDirectory(path := directory / name).summary.exists():
            started_runs[_create_key(_read_config(path), variant)].append((variant, path))
    return started_runs


def _pop_matching_run(
    started_runs: StartedRuns, config: Config, variant: VariantRecord
) -> Path | None:
    if not (runs := started_runs.get(_create_key(config, variant))):
        return None
    stored, path = runs.pop(0)
    if not (name := find_changed_input(stored.fingerprints, variant.fingerprints)):
        return path
    if Result(path).summary.status != "failed":
        reason = f"the {name} changed since its run {path.name} began"
        raise _create_mismatch_error(path.parent, reason)
    return None


def _read_config(run_directory: Path) -> Config:
    return select_result_affecting(read_run_config(run_directory))


def _create_key(config: Config, variant: VariantRecord) -> str:
    """Include `[runtime]` keys only if they are swept."""
    runtime = {key: value for key, value in variant.values.items() if key.startswith("runtime.")}
    return json.dumps({**config, **runtime}, sort_keys=True, default=str)


def _describe_difference(config: Config, candidates: Sequence[Config]) -> str:
    differences = (
        [key for key in {**config, **candidate} if config.get(key) != candidate.get(key)]
        for candidate in candidates
    )
    if not (keys := min(differences, key=len)):
        return "with its [runtime]"
    return f"with {keys[0]} " + (f"= {config[keys[0]]!r}" if keys[0] in config else "unset")


def _create_mismatch_error(directory: Path, reason: str) -> InputError:
    alternative = find_unused_path(directory)
    return InputError(f"out: {directory} is another comparison: {reason}. Try {alternative}.")
