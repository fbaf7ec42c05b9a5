"""Several runs in one directory. Repeating the command executes only the unfinished runs."""

import shlex
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from wattflower.config.experiment import Experiment
from wattflower.config.loading import ConfigSource, load, load_comparison_config
from wattflower.config.migration import add_version, migrate_config
from wattflower.config.options import resolve_path
from wattflower.config.overrides import Settings
from wattflower.config.sweep import Sweep, Variant, expand_variants
from wattflower.errors import InputError, RunError, log_warning, prefix_errors, translate_disk_full
from wattflower.experiments.comparison_runs import ComparisonRun
from wattflower.experiments.directory_assignment import assign_directories
from wattflower.experiments.fingerprints import FingerprintCache, compute_run_fingerprints
from wattflower.experiments.repricing import RepricingQueue, Scheduler
from wattflower.experiments.run_plan import create_run_plan
from wattflower.experiments.scheduling import concurrency
from wattflower.experiments.scheduling.concurrency import RunCostEstimate
from wattflower.experiments.scheduling.local import run_in_parallel, run_sequentially
from wattflower.experiments.single_run import resume_run
from wattflower.reporting.comparison import Comparison
from wattflower.reporting.result import Result
from wattflower.reporting.run_names import create_variant_names
from wattflower.runtime.input_cache import InputCache
from wattflower.storage import comparison_manifest, run_directory
from wattflower.storage.comparison_manifest import ComparisonManifest, VariantRecord
from wattflower.strategy_api.topology import Topology
from wattflower.system.progress import show_progress


def compare(
    experiment: ConfigSource = "demo",
    settings: Settings | None = None,
    *,
    over: Sweep | None = None,
    seeds: int | None = None,
    estimate: bool = False,
    jobs: int | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> Comparison:
    """Run each combination of `over`, such as `{"strategy.name": ["fl", "cl"]}`, for each seed.

    `over` defaults to the file's `[compare]` table, or else to the papers' strategies. A failed run
    is marked in the result, and the others continue. `jobs` runs execute at a time; by default,
    several if that is faster and no energy is measured. With `runtime.address`, they execute on
    that cluster. If `out` already holds some runs of this comparison, only the others are executed.

    Variants that differ only in network, device or other pricing keys share one training where
    that gives the same result, and are ranked separately.
    """
    config = load_comparison_config(experiment)
    seed_count = config.seed_count if seeds is None else seeds
    if seed_count < 1:
        raise InputError(f"seeds: {seed_count} should be at least 1.")
    variants = expand_variants(config, settings or {}, over or {}, seed_count)
    directory = run_directory.resolve_output_path(out)
    return _execute_comparison(variants, seed_count, estimate, jobs, directory, progress)


def resume(
    folder: str | Path, *, jobs: int | None = None, progress: bool = True
) -> Result | Comparison:
    """Finish a run from its last checkpoint, or all the runs of a comparison."""
    if not comparison_manifest.has_manifest(directory := resolve_path(Path(folder), Path())):
        return resume_run(directory, progress=progress)
    stored = ComparisonManifest.read(directory)
    variants = [Variant(load(migrate_config(v.config)), v.values) for v in stored.variants]
    return _execute_comparison(variants, stored.seeds, stored.estimate, jobs, directory, progress)


@translate_disk_full()
def _execute_comparison(
    variants: Sequence[Variant],
    seed_count: int,
    is_estimate: bool,
    job_count: int | None,
    out: Path | None,
    progress: bool,
) -> Comparison:
    with ExitStack() as stack:
        if directory := out if out and comparison_manifest.has_manifest(out) else None:
            stack.enter_context(comparison_manifest.lock_comparison(directory))
        else:
            run_directory.validate_unused(out)
        experiments, cache = [variant.experiment for variant in variants], InputCache(is_estimate)
        cluster_scheduler = _create_cluster_scheduler(experiments, cache, job_count)
        # Every variant is validated first, so that no error follows hours of training.
        manifest, costs = _plan_variants(variants, seed_count, cache)
        if job_count and not cluster_scheduler:
            all_costs = list(costs.values()) * min(seed_count, job_count)
            concurrency.validate_job_count(all_costs, job_count)
        if not directory:
            name = "estimate" if is_estimate else "comparison"
            lock_name = run_directory.ComparisonDirectory(Path()).lock.name
            directory = run_directory.create_directory(out, name, lock_name)
            stack.enter_context(comparison_manifest.lock_comparison(directory))
        assign_directories(manifest, experiments, directory)
        manifest.write(directory)

        runs: list[ComparisonRun] = []
        finished_runs: list[ComparisonRun] = []
        for run in _iterate_runs(manifest, experiments, directory):
            (finished_runs if run.is_finished else runs).append(run)
        if finished_runs:
            run_count = seed_count * len(variants)
            log_warning(f"{len(finished_runs)} of {run_count} runs had finished, and are kept.")
        queue = RepricingQueue(runs, finished_runs)
        # All of `runs` may have to be trained, but usually only the first ones are.
        first_runs = queue.first_runs or runs
        if runs and not (job_count or cluster_scheduler or is_estimate):
            first_costs = [costs[run.name] for run in first_runs]
            job_count = concurrency.choose_job_count(experiments, first_costs)
        if cluster_scheduler:
            scheduler = cluster_scheduler
        elif job_count and min(job_count, len(runs)) > 1:
            cache = InputCache(is_estimate)  # Release the data, which each process loads itself.
            scheduler = partial(run_in_parallel, job_count)
        else:  # An estimate is too short for a progress bar per run.
            scheduler = partial(run_sequentially, cache, progress and not is_estimate)
            progress &= is_estimate
        completions = queue.execute_runs(scheduler, cache)
        return _wait_for_runs(completions, len(runs), directory, progress)


def _create_cluster_scheduler(
    experiments: Sequence[Experiment], cache: InputCache, job_count: int | None
) -> Scheduler | None:
    """Return None if no experiment names a cluster. Reject a `job_count` that does not fit."""
    is_on_cluster = not cache.estimate and any(e.runtime.address for e in experiments)
    concurrency.validate_cpu_count(job_count, is_local=not is_on_cluster)
    if is_on_cluster:
        from wattflower.experiments.scheduling.cluster import run_on_cluster
        from wattflower.experiments.scheduling.run_slots import create_cluster_request

        return partial(run_on_cluster, cache, create_cluster_request(experiments, job_count))
    return None


def _plan_variants(
    variants: Sequence[Variant], seed_count: int, cache: InputCache
) -> tuple[ComparisonManifest, dict[str, RunCostEstimate]]:
    fingerprint_cache: FingerprintCache = {}
    labels, fingerprints, costs = [], [], []
    for experiment in (variant.experiment for variant in variants):
        plan = create_run_plan(experiment, cache)
        # A random graph may be connected with one seed and disconnected with the next.
        for seed in (
            range(experiment.seed + 1, experiment.seed + seed_count) if plan.topology else ()
        ):
            with prefix_errors(f"With seed {seed}"):
                Topology(experiment.topology, plan.environment.node_count, seed)
        labels.append(plan.label)
        fingerprints.append(compute_run_fingerprints(plan, fingerprint_cache))
        costs.append(concurrency.estimate_run_cost(plan))
        del plan  # Releases its data before the next variant's are loaded.
    names = create_variant_names(labels, [variant.values for variant in variants])
    records = [
        VariantRecord(
            name=names[index],
            values=dict(variant.values),
            config=add_version(variant.experiment.dump_table()),
            fingerprints=fingerprints[index],
        )
        for index, variant in enumerate(variants)
    ]
    manifest = ComparisonManifest(estimate=cache.estimate, seeds=seed_count, variants=records)
    return manifest, dict(zip(names, costs, strict=True))


def _iterate_runs(
    manifest: ComparisonManifest, experiments: Sequence[Experiment], directory: Path
) -> Iterator[ComparisonRun]:
    for seed_index in range(manifest.seeds):
        for variant, experiment in zip(manifest.variants, experiments, strict=True):
            seeded = experiment.model_copy(update={"seed": experiment.seed + seed_index})
            path = directory / variant.run_directories[seed_index]
            yield ComparisonRun(seeded, path, variant.name, manifest.estimate)


def _wait_for_runs(
    completions: Generator[ComparisonRun], run_count: int, directory: Path, progress: bool
) -> Comparison:
    try:
        with closing(completions), show_progress("runs", progress and run_count > 0) as update:
            for completed_count, _ in enumerate(completions, 1):
                update(completed_count / run_count, f"{completed_count}/{run_count}")
    except KeyboardInterrupt:
        log_warning(f"To finish the comparison: wattflower resume {shlex.quote(str(directory))}")
        raise
    finally:  # An interrupted comparison also reports its completed runs.
        comparison = Comparison.read(directory)
        if comparison.results:
            comparison.write()
    if not comparison.results:
        raise RunError(f"No run of {directory} finished.")
    return comparison
