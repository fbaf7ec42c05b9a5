"""Prices a finished run under other constants, by replaying the outputs of its training."""

import shutil
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

from wattflower.config.loading import flatten_table
from wattflower.config.pricing import is_pricing_key
from wattflower.errors import RunError
from wattflower.experiments.comparison_runs import ComparisonRun
from wattflower.experiments.run_loop import RunLoop
from wattflower.experiments.run_plan import RunPlan, create_run_plan
from wattflower.experiments.single_run import report_run, write_config
from wattflower.runtime.input_cache import InputCache
from wattflower.storage.checkpoint import lock_run
from wattflower.storage.run_directory import RunDirectory

type Scheduler = Callable[[Sequence[ComparisonRun]], Generator[ComparisonRun]]


def reprice_run(source: Path, plan: RunPlan, directory: Path) -> bool:
    """Write the run of `plan`, which differs from the finished `source` only in pricing keys.

    If it would not have trained as `source` did, leave `directory` empty and return False.
    """
    directory.mkdir(exist_ok=True)
    with lock_run(directory):
        write_config(plan.experiment, directory)
        try:
            RunLoop(plan, directory, source=source).run(plan.label, progress=False)
        except RunError:  # Training reports it again, unless only the replay caused it.
            for path in directory.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            return False
    return True


class RepricingQueue:
    """Of the runs that differ only in pricing keys, trains one and reprices the others."""

    def __init__(
        self, runs: Sequence[ComparisonRun], finished_runs: Sequence[ComparisonRun]
    ) -> None:
        self.first_runs: list[ComparisonRun] = []
        """The runs that are executed in any case."""
        self._pairs: list[tuple[ComparisonRun, ComparisonRun]] = []
        sources = {_create_training_key(run): run for run in finished_runs if not run.is_estimate}
        for run in runs:
            source = run if run.is_estimate else sources.setdefault(_create_training_key(run), run)
            if source is run or RunDirectory(run.directory).state.exists():
                self.first_runs.append(run)
            else:
                self._pairs.append((source, run))

    def execute_runs(self, scheduler: Scheduler, cache: InputCache) -> Generator[ComparisonRun]:
        """Yield each run as it ends. Those that cannot be repriced are trained last."""
        if self.first_runs:
            yield from scheduler(self.first_runs)
        retrained_runs = []
        for source, run in self._pairs:
            if source.is_finished and _try_repricing(source, run, cache):
                yield run
            else:
                retrained_runs.append(run)
        if retrained_runs:
            yield from scheduler(retrained_runs)


def _try_repricing(source: ComparisonRun, run: ComparisonRun, cache: InputCache) -> bool:
    """Return whether `run` has ended."""
    with run.isolate_failure():
        if not reprice_run(source.directory, create_run_plan(run.experiment, cache), run.directory):
            return False
        report_run(run.directory, run.name, "tables")
    return True


def _create_training_key(run: ComparisonRun) -> str:
    table = flatten_table(run.experiment.dump_table())
    return repr([(key, value) for key, value in table if not is_pricing_key(key)])
