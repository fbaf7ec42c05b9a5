"""One run of a comparison. A failure is recorded in its summary, and the other runs continue."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from wattflower.config.experiment import Experiment
from wattflower.errors import InputError, format_error, log_warning
from wattflower.experiments.run_plan import RunPlan
from wattflower.experiments.single_run import execute_run, write_config
from wattflower.meters.session import SharedHost
from wattflower.reporting.html_page import DetailLevel
from wattflower.reporting.result import Result
from wattflower.storage.checkpoint import lock_run
from wattflower.storage.run_directory import RunDirectory
from wattflower.storage.summary import Summary, create_summary, record_failure


@dataclass(frozen=True)
class ComparisonRun:
    experiment: Experiment
    directory: Path
    name: str
    is_estimate: bool = False

    @property
    def is_finished(self) -> bool:
        return (summary := self.read_summary()) is not None and summary.status == "finished"

    def read_summary(self) -> Summary | None:
        """Return None if the run has not started."""
        has_started = RunDirectory(self.directory).summary.exists()
        return Result(self.directory).summary if has_started else None

    def execute(
        self, plan: RunPlan, progress: bool = False, shared: SharedHost | None = None
    ) -> None:
        """Draw no figures: they take longer than a small run, and the comparison has its own."""
        self.directory.mkdir(exist_ok=True)
        detail_level: DetailLevel | None = None if self.is_estimate else "tables"
        execute_run(plan, self.directory, self.name, progress, detail_level, shared)

    @contextmanager
    def isolate_failure(self) -> Iterator[None]:
        """Catch any Exception and record it in the summary, so that the comparison continues."""
        try:
            yield
        except Exception as error:
            self.mark_failed(format_error(error))

    def mark_failed(self, cause: str) -> None:
        if self.is_finished:
            log_warning(f"{self.directory} finished, but: {cause}")
            return
        experiment, name = self.experiment, self.experiment.strategy.short_name
        try:
            with lock_run(self.directory):
                if not RunDirectory(self.directory).config.exists():
                    write_config(experiment, self.directory)
                summary = self.read_summary()
                summary = summary or create_summary(experiment, name, is_estimate=self.is_estimate)
                record_failure(self.directory, summary, cause)
        except InputError as error:  # Another process holds the lock.
            log_warning(str(error))
        except OSError:  # The disk is full.
            log_warning(f"{self.directory} failed: {cause}")
