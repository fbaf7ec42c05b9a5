"""Runs a plan from its last checkpoint, and restarts it with new workers when one is lost."""

from pathlib import Path
from weakref import WeakSet

from wattflower.errors import InputError, RunError, WorkerLostError, log_warning
from wattflower.experiments.run_loop import RunLoop
from wattflower.experiments.run_plan import RunPlan, recreate_run_plan
from wattflower.meters.session import SharedHost
from wattflower.reporting.result import Result
from wattflower.storage.run_directory import RunDirectory
from wattflower.storage.summary import record_failure

_MAX_RESTARTS = 3  # From the same checkpoint.

_active_loops: WeakSet[RunLoop] = WeakSet()


def run_with_recovery(
    plan: RunPlan, directory: Path, name: str, progress: bool, shared: SharedHost | None = None
) -> bool:
    """Return whether a stop was requested during the last round, which still finished."""
    _active_loops.add(loop := RunLoop(plan, directory, shared))
    if RunDirectory(directory).summary.exists() and not (plan.is_estimate or loop.first_round):
        log_warning(f"{directory} has no checkpoint, so the run starts again from round 0.")
    restart_count = 0
    while True:
        try:
            loop.run(name, progress)
        except WorkerLostError as error:
            cause, previous_round = str(error), loop.first_round
        else:
            return loop.stop_event.is_set()
        try:
            _active_loops.add(loop := RunLoop(plan := recreate_run_plan(plan), directory, shared))
        except InputError as error:
            raise _abort_run(directory, f"{cause} The run cannot restart: {error}") from None
        restart_count = 1 if loop.first_round > previous_round else restart_count + 1
        if restart_count > _MAX_RESTARTS:
            raise _abort_run(
                directory,
                f"{cause} The run restarted {_MAX_RESTARTS} times from round {previous_round}, and "
                "never reached its next checkpoint. If memory ran out, lower runtime.workers.",
            )
        log_warning(f"{cause} The run continues from round {loop.first_round} with new workers.")


def request_stop() -> None:
    """Make this process's run save a checkpoint and stop after its round. Any thread may call."""
    for loop in _active_loops:
        loop.stop_event.set()


def _abort_run(directory: Path, cause: str) -> RunError:
    record_failure(directory, Result(directory).summary, cause)
    return RunError(cause)
