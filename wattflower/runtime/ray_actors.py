"""Groups of Ray actors that can run the driver's code."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from wattflower.errors import LocatedError, RunError, WorkerLostError, format_error
from wattflower.runtime.code_upload import pickle_user_code_by_value, read_package_sources
from wattflower.runtime.placement import Placement
from wattflower.runtime.ray_bootstrap import Process
from wattflower.system.telemetry import is_flower_simulation

_START_TIMEOUT_SECONDS, _CLEANUP_TIMEOUT_SECONDS = 60, 1
_WORKER_LOST_ERRORS = (
    exceptions.ActorUnschedulableError,
    exceptions.NodeDiedError,
    exceptions.ObjectLostError,
    exceptions.OutOfMemoryError,
    exceptions.RayActorError,
    exceptions.WorkerCrashedError,
)


@contextmanager
def start_actor_group(placements: Sequence[Placement]) -> Iterator[list[Any]]:
    """Yield the handle of a `Process` actor for each of `placements`."""
    with pickle_user_code_by_value():
        sources = ray.put(read_package_sources() if any(p.node_id for p in placements) else {})
        actor_class: Any = ray.remote(Process)
        processes = [actor_class.options(**_get_options(p)).remote(sources) for p in placements]
        try:
            _wait_until_started(processes)
            yield processes
        finally:
            calls = [process.delete_sources.remote() for process in processes]
            ray.wait(calls, num_returns=len(calls), timeout=_CLEANUP_TIMEOUT_SECONDS)
            for process in processes:
                ray.kill(process)


def get_results(calls: Iterable[Any]) -> list[Any]:
    """Wait for `calls`, and translate Ray's exceptions into those of `wattflower.errors`."""
    try:
        return ray.get(list(calls))
    except exceptions.RayError as error:
        cause = error.cause if isinstance(error, exceptions.RayTaskError) else error
        if isinstance(cause, LocatedError):
            raise cause from None
        if isinstance(cause, _WORKER_LOST_ERRORS):
            raise WorkerLostError(f"A Ray worker was lost ({type(cause).__name__}).") from error
        prefix = "" if isinstance(cause, RunError) else "A Ray worker failed. "
        raise RunError(prefix + format_error(cause)) from error


def _get_options(placement: Placement) -> dict[str, Any]:
    if not placement.node_id:
        return {"num_cpus": 0}
    return {
        # Under `flwr run`, the actor pool of Flower has reserved every CPU.
        "num_cpus": 0 if is_flower_simulation() else placement.core_count,
        "num_gpus": placement.gpus,
        "scheduling_strategy": NodeAffinitySchedulingStrategy(placement.node_id, soft=False),
    }


def _wait_until_started(processes: Sequence[Any]) -> None:
    calls = [process.run.remote(bool) for process in processes]
    _, pending = ray.wait(calls, num_returns=len(calls), timeout=_START_TIMEOUT_SECONDS)
    if pending:
        raise RunError(
            f"{len(pending)} of {len(calls)} workers found no free CPU or GPU within "
            f"{_START_TIMEOUT_SECONDS} s. Wait for other jobs to finish, or request fewer workers."
        )
