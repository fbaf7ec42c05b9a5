"""Writes a recommendation as report.html, and prints it to the terminal."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wattflower.config.loading import flatten_table
from wattflower.reporting import caveats, html_page
from wattflower.reporting.figures import TARGET_COST_NAME, FigureSpec, iterate_figure_specs
from wattflower.reporting.formatting import format_settings
from wattflower.reporting.plots.styles import get_colour
from wattflower.reporting.plots.tuning import plot_tuning
from wattflower.reporting.ranking import Ranking
from wattflower.reporting.recommendation_report import savings, sensitivity, statements, tables
from wattflower.reporting.recommendation_report.template import RECOMMENDATION_TEMPLATE
from wattflower.reporting.terminal import print_tables
from wattflower.storage.recommendation import RecommendationRecord

_RUN_FIGURE_NAMES = (TARGET_COST_NAME, "stakeholders", "client-activities")
_TUNING_CAPTION = (
    "The search on validation data. Markers are the trials that reached the target, and each line "
    "is the least energy so far. The lowest trials are optimistic, so they do not give the ranking."
)


@dataclass(frozen=True)
class RecommendationReport:
    record: RecommendationRecord
    ranking: Ranking
    """Of the confirmation runs."""
    best_config: Path | None

    def write_page(self, path: Path, detail_level: html_page.DetailLevel) -> None:
        record, named = self.record, tables.get_named_candidates(self.record)
        report_tables = [
            tables.build_candidate_table(record),
            sensitivity.build_scenario_table(record),
            tables.build_settings_table(record),
        ]
        full_names = {candidate.strategy: candidate.full_name for candidate in named.values()}
        context = {
            "conclusion": statements.build_conclusion(record),
            "savings": savings.build_saving_rows(record),
            "saving_notes": savings.list_saving_notes(record),
            "facts": self._build_facts(),
            "conditions": sensitivity.list_conditions(record),
            "choices": statements.build_choices(record),
            "commands": self._build_commands(),
            "glossary": " ".join(f"{k}: {name}." for k, name in full_names.items() if k != name),
            "rejections": statements.list_rejections(record),
            "caveats": self._list_warnings(),
            "configs": {
                name: [format_settings({key: value}) for key, value in flatten_table(c.config)]
                for name, c in named.items()
            },
        }
        colours = {name: get_colour(candidate.strategy) for name, candidate in named.items()}
        specs = self._iterate_figure_specs()
        content = html_page.PageContent(
            RECOMMENDATION_TEMPLATE, report_tables, specs, colours, context
        )
        html_page.write_page(self.ranking, content, path, detail_level)

    def print_summary(self, report_path: Path) -> None:
        """The headline is near the end, where a terminal leaves it visible."""
        record = self.record
        saving_rows = [
            {"": metric} | {heading: str(cell) for heading, cell in cells.items()}
            for metric, cells in savings.build_saving_rows(record).items()
        ]
        conditions = [f"  {condition}" for condition in sensitivity.list_conditions(record)]
        paragraphs = [
            [*savings.list_saving_notes(record), *statements.list_rejections(record)],
            _format_definitions(statements.build_choices(record)),
            ["When it would be wrong:", *conditions] if conditions else [],
            statements.build_conclusion(record),
            _format_definitions(self._build_facts()) + self._list_warnings(),
            _format_definitions(self._build_commands() | {"Report": str(report_path)}),
        ]
        print_tables(
            {
                "Candidates (modelled)": tables.build_candidate_table(record).format_rows(),
                "Saving (modelled)": saving_rows,
            },
            [line for lines in paragraphs if lines for line in ("", *lines)][1:],
        )

    def _build_facts(self) -> dict[str, str]:
        assumptions = self.ranking.runs[0].summary.assumptions if self.ranking.runs else []
        return statements.build_facts(self.record, assumptions)

    def _build_commands(self) -> dict[str, str]:
        commands = {"To repeat this recommendation": self.record.command}
        if self.best_config:
            command = shlex.join(["wattflower", "run", str(self.best_config)])
            commands["To run the recommended settings"] = command
        return commands

    def _list_warnings(self) -> list[str]:
        """Every run stops at the target, so the usual caveats about stop reasons are omitted."""
        return caveats.list_caveats(self.ranking, include_stop_reasons=False)

    def _iterate_figure_specs(self) -> Iterator[FigureSpec]:
        names = (*_RUN_FIGURE_NAMES, f"{self.record.target.metric}-joules")
        yield from (spec for spec in iterate_figure_specs(self.ranking) if spec.name in names)
        trials = [trial for trial in self.record.history if trial.stage == "search"]
        if any(trial.status == "reached" for trial in trials):
            draw = partial(plot_tuning, trials, self.record.scope)
            yield FigureSpec("tuning", "tuning", _TUNING_CAPTION, draw)


def _format_definitions(definitions: dict[str, str]) -> list[str]:
    return [f"{label}: {text}" for label, text in definitions.items()]
