"""The interface between the work of a command and the processes that execute it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from wattflower.config.experiment import Experiment
from wattflower.errors import format_error
from wattflower.experiments.comparison_runs import ComparisonRun
from wattflower.experiments.run_plan import RunPlan
from wattflower.meters.session import SharedHost


class Job(Protocol):
    """A picklable run or trial. The pool builds the plan of its `experiment`."""

    @property
    def experiment(self) -> Experiment: ...

    def execute(self, plan: RunPlan, *, shared: SharedHost | None) -> Any: ...


@dataclass(frozen=True)
class Completion:
    job: Job
    result: Any = None
    error: str | None = None
    """Set if the job raised an exception, or its process died."""


def capture_completion(job: Job, function: Callable[[], Any]) -> Completion:
    try:
        return Completion(job, function())
    except Exception as error:
        return Completion(job, error=format_error(error))


class JobPool(ABC):
    """Starts the submitted jobs in order, at most `size` at a time."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pending: deque[Job] = deque()

    def submit_job(self, job: Job) -> None:
        self._pending.append(job)

    @abstractmethod
    def wait_for_job(self) -> Completion:
        """Start pending jobs on the idle workers, and return the next one that ends."""

    def execute_runs(self, runs: Sequence[ComparisonRun]) -> Generator[ComparisonRun]:
        """Yield each run as it ends. A failure is recorded in its summary."""
        self._pending.extend(runs)
        for _ in runs:
            completion = self.wait_for_job()
            run = completion.job
            assert isinstance(run, ComparisonRun)
            if completion.error:
                run.mark_failed(completion.error)
            yield run
