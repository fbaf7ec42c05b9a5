"""Delimited files in which users' text stays text when a spreadsheet opens them."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

_FORMULA = r"\s*[=+\-@]|[\t\r]"
_NUMBER = r"[+-][0-9.,]+([eE][+-]?[0-9]+)?"
_PROBE_ROW_COUNT = 1000


def escape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before each cell and header that resembles a formula but is no number."""
    return _escape_frame(frame)[0]


def write_delimited(frame: pd.DataFrame, file: BinaryIO, separator: str) -> None:
    """Write `frame` with its formulas escaped. pandas would convert each cell in Python."""
    frame, text_columns = _escape_frame(frame)
    # Arrow quotes either every string or none.
    needs_quotes = any(cells.str.contains(f'["\n{separator}]').any() for cells in text_columns)
    style = "needed" if needs_quotes else "none"
    frame[:0].to_csv(file, sep=separator, index=False, lineterminator="\n")
    options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=style)
    csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), file, options)


def _escape_frame(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[pd.Series]]:
    """Return the escaped frame, and those of its columns that hold text."""
    escaped = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), str))
    text_columns = {name: _escape_cells(escaped[name]) for name in _list_text_columns(escaped)}
    for name, cells in text_columns.items():
        escaped[name] = cells
    header = list(_escape_cells(frame.columns.to_series().astype(str)))
    return escaped.set_axis(header, axis="columns"), list(text_columns.values())


def _list_text_columns(frame: pd.DataFrame) -> Iterator[str]:
    """Omit columns of numerals, since parsing them is much faster than matching a pattern."""
    for name, cells in frame.select_dtypes(exclude="number").items():
        # A cast that fails is slow, so a prefix is tried first.
        if not (_has_only_numerals(cells[:_PROBE_ROW_COUNT]) and _has_only_numerals(cells)):
            yield name


def _has_only_numerals(cells: pd.Series) -> bool:
    """Arrow also parses `-inf` and `-nan(A1)`, which a spreadsheet evaluates as formulas."""
    try:
        numbers = pa.array(cells.mask(cells == "")).cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return bool(np.isfinite(numbers.drop_null().to_numpy()).all())


def _escape_cells(strings: pd.Series) -> pd.Series:
    if (is_formula := strings.str.match(_FORMULA)).any():
        strings = strings.mask(is_formula & ~strings.str.fullmatch(_NUMBER), "'" + strings)
    # The CSV writer does not quote a lone carriage return, and readers start a new row there.
    return strings.str.replace("\r", " ")
