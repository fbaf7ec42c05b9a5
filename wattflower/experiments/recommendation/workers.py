"""Chooses the pool that executes a recommendation's trials and runs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext

from wattflower.config.experiment import Experiment, RuntimeConfig
from wattflower.config.overrides import apply_overrides
from wattflower.experiments.scheduling import concurrency
from wattflower.experiments.scheduling.concurrency import RunCostEstimate
from wattflower.experiments.scheduling.jobs import JobPool
from wattflower.experiments.scheduling.local import InProcessPool, ProcessPool
from wattflower.runtime.input_cache import InputCache
from wattflower.runtime.resources import count_cores
from wattflower.system.memory import get_free_bytes

#: Concurrent trials cannot learn from each other, so further cores become threads of each trial.
_MAX_DEFAULT_JOBS_PER_CANDIDATE = 4


def start_pool(
    experiments: Sequence[Experiment],
    costs: Sequence[RunCostEstimate],
    job_count: int | None,
    cache: InputCache,
) -> AbstractContextManager[JobPool]:
    """`experiments` and `costs` have one entry for each candidate."""
    runtime = experiments[0].runtime
    max_job_count = job_count or _MAX_DEFAULT_JOBS_PER_CANDIDATE * len(experiments)
    concurrency.validate_cpu_count(job_count, is_local=not runtime.address)
    if runtime.address:
        from wattflower.experiments.scheduling.cluster import start_cluster_pool
        from wattflower.experiments.scheduling.run_slots import create_cluster_request

        # Trials measure no energy, so they need no host to themselves.
        unmeasured = apply_overrides(experiments[0], {"energy.measure": False})
        return start_cluster_pool(
            cache, create_cluster_request([unmeasured], job_count), max_job_count
        )
    if job_count:
        concurrency.validate_job_count(
            [max(costs, key=lambda c: c.memory_bytes)] * job_count, job_count
        )
    elif all(map(concurrency.can_share_host, experiments)):
        capacity = count_cores(RuntimeConfig()), runtime.workers or 0, get_free_bytes()
        job_count = min(max_job_count, concurrency.count_max_jobs(costs, *capacity))
    if job_count and job_count > 1:
        return closing(ProcessPool(job_count))
    return nullcontext(InProcessPool(cache))
