"""Executes jobs on this host: in this process, or in a pool of processes."""

import os
import time
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import wait
from threading import Lock, Thread
from typing import Any

import torch
from joblib.externals.loky.backend import get_context

from wattflower.config.experiment import RuntimeConfig
from wattflower.config.overrides import apply_overrides
from wattflower.errors import log_warning
from wattflower.experiments.comparison_runs import ComparisonRun
from wattflower.experiments.recovery import request_stop
from wattflower.experiments.run_plan import create_run_plan
from wattflower.experiments.scheduling.jobs import Completion, Job, JobPool, capture_completion
from wattflower.meters.sampler import measure_idle_baseline
from wattflower.meters.session import SharedHost
from wattflower.runtime.input_cache import InputCache
from wattflower.runtime.resources import count_cores


def run_sequentially(
    cache: InputCache, progress: bool, runs: Sequence[ComparisonRun]
) -> Generator[ComparisonRun]:
    for run in runs:
        with run.isolate_failure():
            run.execute(create_run_plan(run.experiment, cache), progress)
        yield run


def run_in_parallel(job_count: int, runs: Sequence[ComparisonRun]) -> Generator[ComparisonRun]:
    with closing(ProcessPool(job_count, runs[0].is_estimate)) as pool:
        yield from pool.execute_runs(runs)


class InProcessPool(JobPool):
    def __init__(self, cache: InputCache) -> None:
        super().__init__(1)
        self._cache = cache

    def wait_for_job(self) -> Completion:
        job = self._pending.popleft()
        return capture_completion(
            job, lambda: job.execute(create_run_plan(job.experiment, self._cache), shared=None)
        )


class ProcessPool(JobPool):
    """The processes are independent, since killing one of a library's pool breaks all of it."""

    def __init__(self, size: int, is_estimate: bool = False) -> None:
        super().__init__(size)
        thread_count = max(1, count_cores(RuntimeConfig()) // size)
        self._arguments = thread_count, SharedHost(measure_idle_baseline()), is_estimate
        self._processes: list[_JobProcess] = []
        self._idle: list[_JobProcess] = []
        self._active_by_pipe: dict[Any, tuple[_JobProcess, Job]] = {}

    def wait_for_job(self) -> Completion:
        while self._pending and len(self._active_by_pipe) < self.size:
            if not self._idle:
                self._processes.append(_JobProcess(*self._arguments))
                self._idle.append(self._processes[-1])
            process, job = self._idle.pop(), self._pending.popleft()
            self._active_by_pipe[process.pipe] = process, job
            with suppress(OSError):  # If the process has died, receiving from it reports that.
                process.pipe.send(job)
        process, job = self._active_by_pipe.pop(wait(list(self._active_by_pipe))[0])
        try:
            completion: Completion = process.pipe.recv()
        except (EOFError, OSError):
            process.process.join()
            cause = f"Its process ended with code {process.process.exitcode}."
            return Completion(job, error=f"{cause} If memory ran out, lower --jobs.")
        self._idle.append(process)
        return replace(completion, job=job)

    def close(self) -> None:
        if any(isinstance(job, ComparisonRun) for _, job in self._active_by_pipe.values()):
            log_warning("Stopping after these rounds. Press Ctrl-C again to stop at once.")
        for process in self._processes:
            process.parent_pipe.close()
        try:
            for process in self._processes:
                process.process.join()
        finally:
            for process in self._processes:
                process.pipe.close()
                if process.process.is_alive():
                    os.kill(process.process.pid, 9)


class _JobProcess:
    """A process that executes jobs one at a time."""

    def __init__(self, thread_count: int, shared: SharedHost, is_estimate: bool) -> None:
        (self.pipe, child_pipe), (exit_pipe, self.parent_pipe) = Pipe(), Pipe(duplex=False)
        arguments = child_pipe, exit_pipe, thread_count, shared, is_estimate
        # Unlike multiprocessing's contexts, loky's neither forks nor reruns the user's script.
        self.process = get_context("loky").Process(target=_serve_jobs, args=arguments)
        self.process.start()
        child_pipe.close()
        exit_pipe.close()


def _serve_jobs(
    pipe: Any, exit_pipe: Any, default_thread_count: int, shared: SharedHost, is_estimate: bool
) -> None:
    def execute_job(job: Job) -> Any:
        thread_count = job.experiment.runtime.workers or default_thread_count
        torch.set_num_threads(thread_count)
        experiment = apply_overrides(job.experiment, {"runtime.workers": thread_count})
        return job.execute(create_run_plan(experiment, cache), shared=shared)

    run_lock, cache = Lock(), InputCache(is_estimate)
    Thread(target=_exit_with_parent, args=(exit_pipe, run_lock), daemon=True).start()
    with suppress(KeyboardInterrupt, EOFError, OSError):
        while job := pipe.recv():
            with run_lock if isinstance(job, ComparisonRun) else nullcontext():
                completion = capture_completion(job, partial(execute_job, job))
            pipe.send(completion)


def _exit_with_parent(exit_pipe: Any, run_lock: Lock) -> None:
    """Exit when the parent closes `exit_pipe` or dies, after any active run has checkpointed."""
    wait([exit_pipe])
    while not run_lock.acquire(blocking=False):
        time.sleep(0.1)
        request_stop()
    os._exit(0)
