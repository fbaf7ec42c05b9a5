"""Executes jobs on a Ray cluster."""

import pickle
import shutil
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import ray
import torch

from wattflower.errors import RunError, format_error
from wattflower.experiments.comparison_runs import ComparisonRun
from wattflower.experiments.run_plan import RunPlan, create_run_plan
from wattflower.experiments.scheduling.jobs import Completion, Job, JobPool, capture_completion
from wattflower.experiments.scheduling.run_slots import ClusterRequest, RunSlot, allocate_run_slots
from wattflower.runtime.input_cache import InputCache
from wattflower.runtime.ray_actors import get_results, start_actor_group
from wattflower.runtime.ray_bootstrap import read_files, write_files
from wattflower.runtime.ray_cluster import connect_cluster
from wattflower.storage.run_directory import RunDirectory

type Files = Mapping[str, bytes]


def run_on_cluster(
    cache: InputCache, request: ClusterRequest, runs: Sequence[ComparisonRun]
) -> Generator[ComparisonRun]:
    with start_cluster_pool(cache, request, len(runs)) as pool:
        yield from pool.execute_runs(runs)


@contextmanager
def start_cluster_pool(
    cache: InputCache, request: ClusterRequest, max_size: int
) -> Iterator[JobPool]:
    with connect_cluster(request.address), ExitStack() as actor_stack:
        yield _ClusterPool(cache, request, min(max_size, len(request.nodes)), actor_stack)


class _ClusterPool(JobPool):
    """The driver builds each plan, so nodes read no input files."""

    def __init__(
        self, cache: InputCache, request: ClusterRequest, size: int, actor_stack: ExitStack
    ) -> None:
        super().__init__(size)
        self._cache, self._request, self._actor_stack = cache, request, actor_stack
        self._idle: list[tuple[Any, RunSlot]] = []
        self._active_by_call: dict[Any, tuple[Job, tuple[Any, RunSlot]]] = {}

    def wait_for_job(self) -> Completion:
        if not (self._idle or self._active_by_call):  # At first, and if every actor has died.
            self._start_actors()
        while self._pending and self._idle:
            job = self._pending.popleft()
            try:
                call = _submit_job(
                    job, create_run_plan(job.experiment, self._cache), *self._idle[-1]
                )
            except Exception as error:
                return Completion(job, error=format_error(error))
            self._active_by_call[call] = job, self._idle.pop()
        [call], _ = ray.wait(list(self._active_by_call))
        job, actor_and_slot = self._active_by_call.pop(call)
        try:
            [completion] = get_results([call])
        except RunError as error:
            return Completion(job, error=str(error))
        self._idle.append(actor_and_slot)
        if isinstance(job, ComparisonRun) and not completion.error:
            _store_files(completion.result, job)
        return Completion(job, completion.result, completion.error)

    def _start_actors(self) -> None:
        self._actor_stack.close()
        slots = allocate_run_slots(self._request, self.size)
        actors = self._actor_stack.enter_context(start_actor_group([s.placement for s in slots]))
        self._idle = list(zip(actors, slots, strict=True))


def _submit_job(job: Job, plan: RunPlan, actor: Any, slot: RunSlot) -> Any:
    pickled_plan = ray.cloudpickle.dumps(plan)  # Arrays that Ray deserializes are read-only.
    files = read_files(job.directory) if isinstance(job, ComparisonRun) else {}
    return actor.run.remote(_execute_on_node, job, pickled_plan, files, slot)


def _store_files(files: Files, run: ComparisonRun) -> None:
    """Write the summary last, so that a directory with a finished status is complete."""
    paths = RunDirectory(run.directory)
    ordered_names = sorted(files, key=lambda name: name == paths.summary.name)
    write_files({name: files[name] for name in ordered_names}, run.directory)
    if run.is_finished:
        shutil.rmtree(paths.checkpoint, ignore_errors=True)


def _execute_on_node(job: Job, pickled_plan: bytes, files: Files, slot: RunSlot) -> Completion:
    """The result of a run is the files of its directory."""
    runtime = job.experiment.runtime
    # A node may declare more CPUs than it has.
    thread_count = min(runtime.workers or slot.placement.core_count, joblib.cpu_count())
    torch.set_num_threads(thread_count)
    overrides = {"backend": "local", "address": None, "workers": thread_count}
    plan = pickle.loads(pickled_plan).replace_runtime(runtime.model_copy(update=overrides))
    if not isinstance(job, ComparisonRun):
        return capture_completion(job, lambda: job.execute(plan, shared=slot.shared))
    with TemporaryDirectory(prefix="wattflower-") as directory:
        run = replace(job, directory=Path(directory))
        write_files(files, run.directory)
        with run.isolate_failure():
            run.execute(plan, shared=slot.shared)
        return Completion(job, read_files(run.directory))
