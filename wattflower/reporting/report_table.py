"""A report table and its conversion to text, CSV and LaTeX, each with user text escaped."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from wattflower.errors import escape_text
from wattflower.reporting.formatting import format_quantity
from wattflower.reporting.intervals import Mean
from wattflower.storage.spreadsheet import escape_formulas

type Cell = str | Mean | None
type Row = dict[str, Cell]

_MISSING = "\N{EN DASH}"
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # After a row's \\, a bracket or an asterisk would be parsed as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "²": r"\textsuperscript{2}",
        "µ": r"\textmu{}",
        _MISSING: r"\textendash{}",
    }
)


@dataclass(frozen=True)
class ReportTable:
    name: str  # The stem of its CSV and LaTeX files.
    rows: Sequence[Mapping[str, Cell]]
    caption: str
    margin_columns: Sequence[str] = ()  # These display their margin. CSV includes all margins.
    wraps_text: bool = False

    @property
    def headings(self) -> list[str]:
        """The headings of the columns with at least one non-empty cell."""
        headings = dict.fromkeys(heading for row in self.rows for heading in row)
        return [heading for heading in headings if any(row.get(heading) for row in self.rows)]

    def format_rows(self) -> list[dict[str, str]]:
        headings = self.headings
        return [{h: self._format_cell(h, row.get(h)) for h in headings} for row in self.rows]

    def build_frame(self) -> pd.DataFrame:
        """Return unrounded values in base units, with a margin column after each mean."""
        columns: dict[str, list[object]] = {}
        for heading in self.headings:
            cells = [row.get(heading) for row in self.rows]
            means = [cell for cell in cells if isinstance(cell, Mean)]
            unit = means[0].unit.replace("%", "share") if means else ""
            title = f"{heading} ({unit})" if unit else heading
            columns[title] = [getattr(cell, "value", cell) for cell in cells]
            if any(mean.margin is not None for mean in means):
                columns[f"{title} margin"] = [getattr(cell, "margin", None) for cell in cells]
        return pd.DataFrame(columns)

    def format_latex(self) -> str:
        rows = [self.headings, *(list(row.values()) for row in self.format_rows())]
        header, *body = (" & ".join(map(_escape_latex, row)) + r" \\" for row in rows)
        column_count = len(rows[0])
        paragraph = f"p{{{0.85 / column_count:.2f}\\linewidth}}"
        columns = paragraph * column_count if self.wraps_text else "l" + "r" * (column_count - 1)
        comments = [f"% {escape_text(self.caption)}", r"% Requires \usepackage{booktabs}."]
        lines = [r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
        return "\n".join(
            [*comments, f"\\begin{{tabular}}{{{columns}}}", *lines, "\\end{tabular}\n"]
        )

    def _format_cell(self, heading: str, cell: Cell) -> str:
        if isinstance(cell, Mean):
            margin = cell.margin if heading in self.margin_columns else None
            return format_quantity(cell.value, cell.unit, margin)
        return _MISSING if cell is None else escape_text(cell)


def format_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV, with an apostrophe before any text that resembles a formula."""
    return str(escape_formulas(frame).to_csv(index=False, lineterminator="\n"))


def _escape_latex(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", text.translate(_LATEX_ESCAPES))
