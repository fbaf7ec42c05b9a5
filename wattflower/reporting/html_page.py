"""The self-contained report.html, and the figure and table files that accompany it."""

import warnings
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

from jinja2 import Environment, StrictUndefined, Template
from matplotlib.figure import Figure
from matplotlib.patheffects import Normal
from matplotlib.text import Text

from wattflower.errors import escape_text
from wattflower.reporting import caveats, detail_tables, provenance, quality_tables, ranking_tables
from wattflower.reporting.conclusion import build_conclusion
from wattflower.reporting.figures import TARGET_COST_NAME, FigureSpec, iterate_figure_specs
from wattflower.reporting.html_template import PAGE_TEMPLATE
from wattflower.reporting.plots.canvas import apply_plot_style
from wattflower.reporting.plots.styles import get_colour
from wattflower.reporting.ranking import Ranking
from wattflower.reporting.report_table import ReportTable, format_csv
from wattflower.reporting.result import Result
from wattflower.reporting.strategy_overview import build_best_table, list_tuning_notes
from wattflower.storage.run_directory import OutputDirectory, replace_text
from wattflower.system.forking import map_on_two_cores

type DetailLevel = Literal["tables", "page", "files"]
"""The page without figures, the full page, or the full page with figures/ and tables/."""

_TABLE_BUILDERS = (
    build_best_table,
    ranking_tables.build_target_table,
    ranking_tables.build_runs_table,
    quality_tables.build_metrics_table,
    quality_tables.build_spread_table,
    quality_tables.build_error_table,
    detail_tables.build_activity_table,
    detail_tables.build_battery_table,
    detail_tables.build_traffic_table,
    detail_tables.build_agreement_table,
    detail_tables.build_measured_table,
    detail_tables.build_transfer_table,
    detail_tables.build_cpu_time_table,
    detail_tables.build_carbon_table,
)
_ENVIRONMENT = Environment(
    autoescape=True,
    trim_blocks=True,
    undefined=StrictUndefined,
    # A macro's output is Markup, a subclass of str, and is already escaped.
    finalize=lambda value: escape_text(value) if type(value) is str else value,
)


@dataclass(frozen=True)
class PageContent:
    """The part of a page above its assumptions."""

    template: str
    """The source of `PAGE_TEMPLATE`, or of a template that extends it."""
    tables: Sequence[ReportTable]
    figures: Iterable[FigureSpec]
    colours: Mapping[str, str]
    """By the name in a table's first column."""
    context: Mapping[str, Any]


def write_report(
    runs: Sequence[Result], path: Path, detail_level: DetailLevel = "page", pending_count: int = 0
) -> None:
    """Write the report to `path`. `pending_count` counts planned runs that are not in `runs`."""
    ranking = Ranking(runs, pending_count)
    colours = {n: get_colour(v.strategy) for v in ranking.variants for n in (v.name, v.label)}
    context = {
        "conclusion": build_conclusion(ranking),
        "tuning_notes": list_tuning_notes(ranking),
        "caveats": caveats.list_caveats(ranking),
        "unmeasured_reasons": caveats.list_unmeasured_reasons(ranking),
    }
    tables = [build(ranking) for build in _TABLE_BUILDERS]
    specs = () if detail_level == "tables" else iterate_figure_specs(ranking)
    write_page(
        ranking, PageContent(PAGE_TEMPLATE, tables, specs, colours, context), path, detail_level
    )


def write_page(
    ranking: Ranking, content: PageContent, path: Path, detail_level: DetailLevel
) -> None:
    """Write `content`, followed by the assumptions of the runs in `ranking`."""
    tables = [
        *content.tables,
        provenance.build_assumption_table(ranking),
        provenance.build_constant_table(ranking),
    ]
    directory = OutputDirectory(path.parent) if detail_level == "files" else None
    if directory:
        # One more seed can remove this figure from the report, and leave its files stale.
        for suffix in ("pdf", "png"):
            (directory.figures / f"{TARGET_COST_NAME}.{suffix}").unlink(missing_ok=True)
        _save_tables(tables, directory.tables)
    specs = list(content.figures)
    images = map_on_two_cores(partial(_render_figure, directory=directory), specs)
    versions = (" ".join(item) for run in ranking.runs for item in run.summary.versions.items())
    page = _compile_template(content.template).render(
        content.context,
        base_template=_compile_template(PAGE_TEMPLATE),
        ranking=ranking,
        colours={escape_text(name): colour for name, colour in content.colours.items()},
        tables={table.name: table for table in tables},
        figures=list(zip(specs, images, strict=True)),
        detail_level=detail_level,
        relative_paths=OutputDirectory(Path()),
        assumption_groups=provenance.group_run_assumptions(ranking),
        references=provenance.REFERENCES,
        versions=dict.fromkeys(versions),
    )
    replace_text(path, page)


@cache
def _compile_template(source: str) -> Template:
    return _ENVIRONMENT.from_string(source)


@apply_plot_style
def _render_figure(spec: FigureSpec, directory: OutputDirectory | None) -> str:
    """Return the figure as an SVG data URI, and save it under `directory` if that is set."""
    figure, svg = spec.draw(), BytesIO()
    with warnings.catch_warnings():  # The browser renders SVG text with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(svg, format="svg", metadata={"Date": None})
    if directory:
        _save_figure(figure, directory.figures / spec.name)
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"


def _save_figure(figure: Figure, stem: Path) -> None:
    stem.parent.mkdir(exist_ok=True)
    figure.savefig(stem.with_suffix(".png"), dpi=300, pil_kwargs={"compress_level": 2})
    # Draw text as outlines: publishers reject Type 3 fonts, and TrueType is five times slower.
    for text in figure.findobj(Text):
        text.set_path_effects([Normal()])
    figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})


def _save_tables(tables: Iterable[ReportTable], directory: Path) -> None:
    """Write `tables` as CSV and LaTeX, and delete the stale files of those that are now empty."""
    directory.mkdir(exist_ok=True)
    for table in tables:
        csv_path, latex_path = directory / f"{table.name}.csv", directory / f"{table.name}.tex"
        if table.rows:
            replace_text(csv_path, format_csv(table.build_frame()))
            replace_text(latex_path, table.format_latex())
        else:
            csv_path.unlink(missing_ok=True)
            latex_path.unlink(missing_ok=True)
