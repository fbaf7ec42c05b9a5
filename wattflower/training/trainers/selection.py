"""Grouping jobs and selecting their trainers by fixed rules, never by timing, so runs repeat."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wattflower.config.train import Train
from wattflower.training.trainers.autograd import AutogradTrainer
from wattflower.training.trainers.base import Trainer, TrainingContext
from wattflower.training.trainers.cuda_graph import CudaGraphTrainer
from wattflower.training.trainers.manual_backprop import ManualBackpropTrainer
from wattflower.training.trainers.mlp import DualMlpTrainer, StackedMlpTrainer
from wattflower.training.trainers.vmap import VmapTrainer

#: The first applicable trainer is selected. The last one accepts any single client.
TRAINERS = (
    StackedMlpTrainer,
    CudaGraphTrainer,
    VmapTrainer,
    DualMlpTrainer,
    ManualBackpropTrainer,
    AutogradTrainer,
)

_MIN_TWO_THREAD_FLOPS = 1e6  # Per step. From here, a second thread helps despite the GIL.
_MAX_UNCONTENDED_THREADS = 4  # More threads spend much of their time waiting for the GIL.
_MIN_PROCESS_FLOPS = 1e11  # Per round. Less work does not repay the start of child processes.
_MAX_CONTENDED_FLOPS = 1e8  # Per step. Below this, even two threads often wait for the GIL.
_MIN_CONTENDED_JOB_STEPS = 5  # On average. Fewer do not repay sending a model to a child process.
_MIN_CONTENDED_STEPS = 4000  # By then, waiting for the GIL has cost as much as starting a child.
#: Children do not share their state.
_STATEFUL_FEATURES = {"custom_loss", "keep_optimizer_state", "gradient_offset"}


class JobGroup(NamedTuple):
    indices: list[int]
    train: Train
    trainer_class: type[Trainer]
    thread_count: int  # How many such groups can run in parallel without contending for the GIL.
    uses_processes: bool  # Whether each thread but the first passes its group to a child process.


class JobGrouper:
    """Groups each round's jobs. Earlier rounds decide only whether child processes train them."""

    def __init__(self, context: TrainingContext, core_count: int) -> None:
        self._context, self._core_count = context, core_count
        self._contended_step_count = 0

    def create_groups(self, trains: list[Train], sizes: list[int]) -> list[JobGroup]:
        groups = list(group_jobs(self._context, trains, sizes, self._core_count))
        step_count = _count_contended_steps(self._context, groups, sizes)
        self._contended_step_count += step_count
        if step_count and self._contended_step_count >= _MIN_CONTENDED_STEPS:
            return [group._replace(uses_processes=True) for group in groups]
        return groups


def group_jobs(
    context: TrainingContext, trains: Sequence[Train], sizes: Sequence[int], core_count: int
) -> Iterator[JobGroup]:
    """Group the jobs that have equal `trains`, in descending order of their shard `sizes`."""
    jobs_by_train: dict[Train, list[int]] = {}
    for index in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        jobs_by_train.setdefault(trains[index], []).append(index)
    for train, indices in jobs_by_train.items():
        context.config.validate_train(train)
        yield from _create_groups(context, train, indices, sizes, core_count)


def can_split_jobs(context: TrainingContext, groups: list[JobGroup], costs: list[int]) -> bool:
    """Return whether many threads train, and a client's only state between steps is its weights."""
    return not context.analysis.uses_rng and all(
        group.trainer_class is ManualBackpropTrainer
        and len(groups) > group.thread_count > _MAX_UNCONTENDED_THREADS
        and cost > 2 * group.train.batch_size
        and not context.get_required_features(group.train)
        for group, cost in zip(groups, costs, strict=True)
    )


def _create_groups(
    context: TrainingContext, train: Train, jobs: list[int], sizes: Sequence[int], core_count: int
) -> Iterator[JobGroup]:
    features = context.get_required_features(train)
    allowed = [
        trainer
        for trainer in TRAINERS
        if context.device.name in trainer.devices
        and (trainer.supported_features is None or features <= trainer.supported_features)
    ]
    vectorized_threads = _count_vectorized_threads(context, train, len(jobs), core_count)
    per_client_threads = _count_per_client_threads(context, train, core_count)
    sample_count = sum(train.samples(sizes[index]) for index in jobs)
    if uses_processes := _needs_processes(context, features, sample_count, core_count):
        per_client_threads = core_count

    def assign_trainer(group: list[int]) -> list[JobGroup]:
        """Split `group` into single jobs if no trainer accepts all of it."""
        for trainer in allowed:
            if trainer.get_max_group_size(context, train, [sizes[i] for i in group]) >= len(group):
                thread_count = vectorized_threads if trainer.is_vectorized else per_client_threads
                return [JobGroup(group, train, trainer, thread_count, uses_processes)]
        return [single for index in group for single in assign_trainer([index])]

    # Shards of similar size finish together, and round-robin assignment balances the threads.
    chunk_count = -(-len(jobs) // (context.max_group_size * vectorized_threads))
    for chunk in np.array_split(jobs, chunk_count):
        for thread_index in range(min(vectorized_threads, len(chunk))):
            yield from assign_trainer(chunk[thread_index::vectorized_threads].tolist())


def _count_contended_steps(
    context: TrainingContext, groups: list[JobGroup], sizes: list[int]
) -> int:
    """Return the number of steps in `groups` if child processes would take them faster, or 0."""
    is_contended = len(groups) > 1 and all(
        group.trainer_class is ManualBackpropTrainer
        and group.thread_count > 1
        and context.model.profile.train_flops * group.train.batch_size < _MAX_CONTENDED_FLOPS
        and _allows_processes(context, context.get_required_features(group.train))
        for group in groups
    )
    step_count = sum(group.train.count_steps(sizes[group.indices[0]]) for group in groups)
    has_long_jobs = step_count >= _MIN_CONTENDED_JOB_STEPS * len(groups)
    return step_count if is_contended and has_long_jobs else 0


def _allows_processes(context: TrainingContext, features: frozenset[str]) -> bool:
    is_stateless = context.analysis.is_stateless and features.isdisjoint(_STATEFUL_FEATURES)
    return context.config.allows_processes and is_stateless


def _needs_processes(
    context: TrainingContext, features: frozenset[str], sample_count: int, core_count: int
) -> bool:
    """Return whether threads would wait for the GIL, or for torch's global generator."""
    return (
        _allows_processes(context, features)
        and core_count > (1 if context.needs_global_rng else _MAX_UNCONTENDED_THREADS)
        and sample_count * context.model.profile.train_flops >= _MIN_PROCESS_FLOPS
    )


def _count_vectorized_threads(
    context: TrainingContext, train: Train, job_count: int, core_count: int
) -> int:
    min_group_size = 1 if context.analysis.mlp_widths else context.device.min_vmap_clients
    is_compute_bound = context.is_compute_bound(job_count * train.batch_size // core_count)
    return core_count if is_compute_bound and job_count >= core_count * min_group_size else 1


def _count_per_client_threads(context: TrainingContext, train: Train, core_count: int) -> int:
    flops = context.model.profile.train_flops * train.batch_size
    is_thread_safe = context.analysis.is_stateless and not context.needs_global_rng
    if not is_thread_safe or flops < _MIN_TWO_THREAD_FLOPS:
        return 1
    return core_count if context.is_compute_bound(train.batch_size) else min(core_count, 2)
