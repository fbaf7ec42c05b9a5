"""Starts or resumes a recommendation, and writes its results."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from math import ceil
from pathlib import Path

from wattflower.config.loading import (
    ConfigSource,
    flatten_table,
    format_toml,
    load,
    load_comparison_config,
)
from wattflower.config.migration import add_version, migrate_config
from wattflower.config.overrides import Settings
from wattflower.config.recommend import RecommendTable
from wattflower.errors import log_warning, translate_disk_full
from wattflower.experiments import fingerprints
from wattflower.experiments.recommendation.candidates import (
    Candidate,
    create_candidates,
    validate_plan,
)
from wattflower.experiments.recommendation.identity import list_arguments, validate_same_search
from wattflower.experiments.recommendation.stages import Stages
from wattflower.experiments.recommendation.workers import start_pool
from wattflower.experiments.run_plan import RunPlan, create_run_plan
from wattflower.experiments.scheduling.concurrency import RunCostEstimate, estimate_run_cost
from wattflower.reporting.recommendation import Recommendation
from wattflower.runtime.input_cache import InputCache
from wattflower.storage import run_directory
from wattflower.storage.recommendation import RecommendationRecord
from wattflower.storage.run_directory import RecommendationDirectory, replace_text
from wattflower.storage.search_state import (
    CandidateRecord,
    SearchManifest,
    has_search_manifest,
    lock_recommendation,
)

_PREFIX = "recommend."


def recommend(
    experiment: ConfigSource | None = None,
    settings: Settings | None = None,
    *,
    strategies: Sequence[str] | None = None,
    trials: int | None = None,
    minutes: float | None = None,
    seeds: int | None = None,
    jobs: int | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> Recommendation:
    """Tune each strategy for the least energy to the target, and rank them on fresh seeds.

    Without `experiment`, every key has its default. A key in `settings` is not tuned, and the other
    keywords override the config's `[recommend]` table. If `out` holds this recommendation, it is
    resumed or extended.
    """
    config = load_comparison_config({} if experiment is None else experiment)
    overrides = dict(flatten_table(settings or {}))
    if strategies is not None:
        names = strategies if isinstance(strategies, str) else list(strategies)
        overrides[f"{_PREFIX}strategies"] = names
    if (trials, minutes) != (None, None):
        overrides |= {f"{_PREFIX}trials": trials, f"{_PREFIX}minutes": minutes}
    if seeds is not None:
        overrides[f"{_PREFIX}seeds"] = seeds
    table = {k.removeprefix(_PREFIX): v for k, v in overrides.items() if k.startswith(_PREFIX)}
    options = config.recommend.apply_overrides(table, Path())
    pinned = {key: value for key, value in overrides.items() if not key.startswith(_PREFIX)}
    candidates = create_candidates(config.experiment, pinned, options)
    arguments = list_arguments(experiment, overrides, jobs)
    directory = run_directory.resolve_output_path(out)
    return _execute_recommendation(candidates, options, arguments, jobs, directory, progress)


def resume_recommendation(directory: Path, job_count: int | None, progress: bool) -> Recommendation:
    stored = SearchManifest.read(directory)
    candidates = [
        Candidate(load(migrate_config(record.config)), record.space, record.is_baseline_only)
        for record in stored.candidates
    ]
    options = RecommendTable.model_validate(stored.options)
    return _execute_recommendation(
        candidates, options, stored.arguments, job_count, directory, progress
    )


@translate_disk_full()
def _execute_recommendation(
    candidates: Sequence[Candidate],
    options: RecommendTable,
    arguments: list[str],
    job_count: int | None,
    out: Path | None,
    progress: bool,
) -> Recommendation:
    with ExitStack() as stack:
        if directory := out if out and has_search_manifest(out) else None:
            stack.enter_context(lock_recommendation(directory))
        else:
            run_directory.validate_unused(out)
        cache, experiments = InputCache(), [candidate.experiment for candidate in candidates]
        plan, records, costs = _plan_candidates(candidates, options, cache)
        pool = stack.enter_context(start_pool(experiments, costs, job_count, cache))
        manifest = SearchManifest(
            candidates=records,
            options=options.dump_table(),
            arguments=arguments,
            batch_size=ceil(pool.size / len(candidates)),
        )
        if directory:
            stored = SearchManifest.read(directory)
            validate_same_search(stored, manifest, directory)
            manifest.batch_size, manifest.search_seconds = stored.batch_size, stored.search_seconds
            manifest.target = stored.target
        else:
            lock_name = RecommendationDirectory(Path()).lock.name
            directory = run_directory.create_directory(out, "recommendation", lock_name)
            stack.enter_context(lock_recommendation(directory))
        manifest.write(directory)
        try:
            stages = Stages(options, manifest, plan, pool, cache, directory, progress)
            record = stages.execute(candidates)
        except KeyboardInterrupt:
            log_warning(f"To finish: wattflower resume {shlex.quote(str(directory))}")
            raise
        return _write_results(record, directory)


def _plan_candidates(
    candidates: Sequence[Candidate], options: RecommendTable, cache: InputCache
) -> tuple[RunPlan, list[CandidateRecord], list[RunCostEstimate]]:
    """Validate every candidate before any trains. The returned plan is that of the last one."""
    fingerprint_cache: fingerprints.FingerprintCache = {}
    records, costs = [], []
    for candidate in candidates:
        validate_plan(plan := create_run_plan(candidate.experiment, cache), options)
        costs.append(estimate_run_cost(plan))
        record = CandidateRecord(
            config=add_version(candidate.dump_config()),
            space=candidate.space,
            is_baseline_only=candidate.is_baseline_only,
            fingerprints=fingerprints.compute_run_fingerprints(plan, fingerprint_cache),
        )
        records.append(record)
    return plan, records, costs


def _write_results(record: RecommendationRecord, directory: Path) -> Recommendation:
    best_config = RecommendationDirectory(directory).best_config
    if record.winner:
        replace_text(best_config, format_toml(load(record.winner.config)))
    else:
        best_config.unlink(missing_ok=True)
    record.write(directory)
    recommendation = Recommendation(directory)
    recommendation.write_report()
    return recommendation
