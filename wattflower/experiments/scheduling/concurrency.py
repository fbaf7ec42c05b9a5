"""Chooses how many runs execute at a time on one host, by a fixed rule that times nothing."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import joblib
import torch

from wattflower.config.component import ComponentConfig
from wattflower.config.experiment import Experiment, RuntimeConfig
from wattflower.errors import InputError
from wattflower.experiments.run_plan import RunPlan
from wattflower.meters.sampler import measure_idle_baseline
from wattflower.runtime.resources import count_cores, list_host_requirements
from wattflower.system.memory import PROCESS_BYTES, MemoryRequirement, get_free_bytes, validate_fits

# Approximate values for a recent core. They only need to distinguish seconds from minutes.
_START_SECONDS = 6
_ROUND_SECONDS = 0.003
_CLIENT_SECONDS = 0.0003
_FLOPS_PER_SECOND = 50e9
_SERIAL_FRACTION = 0.2
_MIN_SPEEDUP = 1.1

_USABLE_MEMORY_FRACTION = 0.5  # A run's memory estimate is a lower bound.


@dataclass(frozen=True)
class RunCostEstimate:
    serial_seconds: float
    parallel_seconds: float
    """The time on one core that more cores would divide."""
    memory_bytes: float
    """A lower bound, in a separate process."""


def estimate_run_cost(plan: RunPlan) -> RunCostEstimate:
    experiment, dataset, profile = plan.experiment, plan.dataset, plan.environment.profile
    node_count = len(dataset.sizes)
    cohort_size = min(node_count, getattr(plan.strategy, "clients_per_round", node_count))
    round_count = experiment.max_rounds or node_count / cohort_size
    trained_count = cohort_size * experiment.train.samples(int(dataset.sizes.mean()))
    evaluated_count = 2 * min(experiment.evaluate.samples, len(dataset.test))
    evaluated_per_round = evaluated_count / (experiment.evaluate.every or round_count)
    flops = trained_count * profile.train_flops + evaluated_per_round * profile.forward_flops
    compute_seconds = round_count * flops / _FLOPS_PER_SECOND
    planning_seconds = round_count * (_ROUND_SECONDS + cohort_size * _CLIENT_SECONDS)
    memory_bytes = PROCESS_BYTES + profile.payload_bytes + profile.frozen_bytes
    if not plan.is_estimate:
        memory = plan.estimate_memory()
        requirements = list_host_requirements(experiment.runtime, node_count, *memory)
        memory_bytes += dataset.size_bytes + sum(item.size_bytes for item in requirements)
    serial_seconds = _SERIAL_FRACTION * compute_seconds
    parallel_seconds = compute_seconds - serial_seconds
    return RunCostEstimate(planning_seconds + serial_seconds, parallel_seconds, memory_bytes)


def choose_job_count(experiments: Sequence[Experiment], costs: Sequence[RunCostEstimate]) -> int:
    """`costs` are those of the training runs, in their order of execution."""
    if not all(map(can_share_host, experiments)):
        return 1
    cores_per_run = max(experiment.runtime.workers or 0 for experiment in experiments)
    core_count = count_cores(RuntimeConfig())
    job_count = find_fastest_job_count(costs, core_count, cores_per_run, get_free_bytes())
    is_measured = job_count > 1 and any(experiment.energy.measure for experiment in experiments)
    # The energy of runs that share a host's counters can only be attributed, not measured.
    return 1 if is_measured and any(measure_idle_baseline().watts.values()) else job_count


def validate_cpu_count(job_count: int | None, is_local: bool) -> None:
    if job_count is not None and job_count < 1:
        raise InputError(f"jobs: {job_count} should be at least 1.")
    if is_local and job_count and job_count > (cpu_count := joblib.cpu_count()):
        raise InputError(f"jobs: {job_count} should be from 1 to the {cpu_count} CPUs available.")


def validate_job_count(costs: Sequence[RunCostEstimate], job_count: int) -> None:
    """Check that any `job_count` consecutive runs fit in memory."""
    sizes, job_count = [cost.memory_bytes for cost in costs], min(job_count, len(costs))
    peak_bytes = max(sum(sizes[start : start + job_count]) for start in range(len(sizes)))
    if job_count > 1:
        validate_fits(MemoryRequirement(peak_bytes, f"{job_count} runs at a time", "Lower --jobs"))


def find_fastest_job_count(
    costs: Sequence[RunCostEstimate], core_count: int, cores_per_run: int, free_bytes: float
) -> int:
    """If `cores_per_run` is 0, the jobs divide the cores equally."""

    def estimate_makespan(job_count: int) -> float:
        end_times, thread_count = [0.0] * job_count, cores_per_run or core_count // job_count
        for cost in costs:
            end_time = end_times[0] + cost.serial_seconds + cost.parallel_seconds / thread_count
            heapq.heapreplace(end_times, end_time)
        makespan = max(end_times)
        return makespan if job_count == 1 else (makespan + _START_SECONDS) * _MIN_SPEEDUP

    max_job_count = min(len(costs), count_max_jobs(costs, core_count, cores_per_run, free_bytes))
    return min(range(1, max_job_count + 1), key=estimate_makespan)


def count_max_jobs(
    costs: Sequence[RunCostEstimate], core_count: int, cores_per_run: int, free_bytes: float
) -> int:
    """Return the number of concurrent runs for which there are cores and memory, at least 1."""
    capacity = int(_USABLE_MEMORY_FRACTION * free_bytes / max(cost.memory_bytes for cost in costs))
    return max(1, min(core_count // (cores_per_run or 1), capacity))


def can_share_host(experiment: Experiment) -> bool:
    """Return False if the run needs Ray, a GPU, or a component that is defined in `__main__`."""
    runtime = experiment.runtime
    uses_gpu = runtime.device != "cpu" and torch.cuda.is_available()
    names = [table.name for _, table in experiment if isinstance(table, ComponentConfig)]
    uses_main = any(name.startswith("__main__:") for name in names)
    return not (uses_gpu or runtime.backend == "ray" or uses_main)
