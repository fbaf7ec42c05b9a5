"""Read access to the directory of a recommendation. No code that its configs name is imported."""

from functools import cached_property
from pathlib import Path

import pandas as pd

from wattflower.config.options import resolve_path
from wattflower.errors import escape_text, require_path
from wattflower.reporting.html_page import DetailLevel
from wattflower.reporting.ranking import Ranking
from wattflower.reporting.recommendation_report import statements
from wattflower.reporting.recommendation_report.output import RecommendationReport
from wattflower.reporting.recommendation_report.tables import get_named_candidates
from wattflower.reporting.result import Result
from wattflower.storage.recommendation import Candidate, RecommendationRecord
from wattflower.storage.run_directory import RecommendationDirectory


class Recommendation:
    """The result of `recommend`. `record` has all of recommendation.json."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = resolve_path(Path(folder), Path())
        self._directory = RecommendationDirectory(self.folder)
        require_path(self._directory.record, "recommendation directory")
        self.record = RecommendationRecord.read(self.folder)
        self.report = self._directory.report

    def __repr__(self) -> str:
        return f"Recommendation({str(self.folder)!r})"

    @property
    def winner(self) -> Candidate | None:
        """None if no candidate reached the target in every seed within the constraints."""
        return self.record.winner

    @property
    def candidates(self) -> list[Candidate]:
        return self.record.candidates

    @property
    def best_config(self) -> Path | None:
        """The path of the winner's best.toml."""
        return self._directory.best_config if self.winner else None

    @property
    def verdict(self) -> str:
        return escape_text(" ".join(statements.build_conclusion(self.record)))

    @property
    def trials(self) -> pd.DataFrame:
        """One row per trial, with a column for each searched key."""
        return pd.DataFrame(
            trial.model_dump(
                exclude={"settings", "curve", "metric", "final_value", "constant_value"}
            )
            | {
                f"validation_{self.record.target.get_metric().column}": trial.best_value,
                **trial.settings,
            }
            for trial in self.record.history
        )

    def write_report(self, detail_level: DetailLevel = "page") -> None:
        self._report.write_page(self.report, detail_level)

    def print_summary(self) -> None:
        self._report.print_summary(self.report)

    def read_runs(self, candidate: Candidate, label: str | None = None) -> list[Result]:
        """Return the confirmation runs of `candidate`, one for each seed."""
        names = candidate.confirmation.runs if candidate.confirmation else []
        return [
            Result(self._directory.confirmation / name, label or candidate.strategy)
            for name in names
        ]

    @cached_property
    def _report(self) -> RecommendationReport:
        candidates = get_named_candidates(self.record).items()
        runs = [run for label, candidate in candidates for run in self.read_runs(candidate, label)]
        return RecommendationReport(self.record, Ranking(runs), self.best_config)
