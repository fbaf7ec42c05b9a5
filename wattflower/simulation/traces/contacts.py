"""Reads the SocioPatterns format: one row per 20 s of contact, with a time and two people."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from wattflower.data.label_encoding import Indices, encode_labels, warn_similar_names
from wattflower.data.readers import tables
from wattflower.data.readers.tables import TextTable
from wattflower.errors import InputError, log_warning
from wattflower.simulation.traces.dates import reject_compact_dates, reject_milliseconds
from wattflower.simulation.traces.intervals import Seconds
from wattflower.simulation.traces.pair_table import PairTable, is_pandas_header

#: The published files have no header. With a header, the time may be in any column.
TIME_KEY = r"(.*\W)?(t|ts|time|timestamp|seconds|epoch|unixtime|when)(\W.*)?"
COLUMN_OPTIONS = "topology.time-column, topology.source-column and topology.target-column"


def read_contacts(
    path: Path, time_column: str | None, source_column: str | None, target_column: str | None
) -> tuple[int, Seconds, Indices]:
    """Return the number of people, and the time and the pair of each contact."""
    cells = tables.read_table(path, lambda keys: False, comment=r"^[#%] .*").cells
    heading_count = _count_headings(cells)
    pair_table = PairTable.from_cells(cells, heading_count)
    if pair_table.cells.shape[1] < 3:
        raise InputError("there are no contacts. Write a time and two people on each line.")
    table = TextTable(pair_table.cells)
    if heading_count > pair_table.has_header:
        log_warning(f"{path}: the contacts start at row {table.cells.index[0]}, below a heading.")
    time, *endpoints = _select_columns(pair_table, time_column, source_column, target_column)
    seconds = table.parse_numbers([time])[:, 0]
    for reject in (reject_milliseconds, reject_compact_dates):
        reject(seconds, f"Write {time} as seconds since the first contact.")
    names, people = encode_labels(np.concatenate(list(map(table.parse_strings, endpoints))))
    warn_similar_names(names, f"{path}: people")
    pairs = people.reshape(2, -1).T
    if (is_loop := pairs[:, 0] == pairs[:, 1]).any():
        count, row = is_loop.sum(), table.cells.index[is_loop][0]
        log_warning(f"{path}: self-contacts are skipped: {count:,}, first at row {row}.")
    return len(names), seconds[~is_loop], pairs[~is_loop]


def _count_headings(cells: pd.DataFrame) -> int:
    """Count the rows that precede the first contact, which may lack a value."""
    for index, row in enumerate(cells.head(tables.HEAD_LINE_COUNT).to_numpy()):
        keys = [tables.normalize_column_name(cell) for cell in row]
        min_value_count = 2 if re.match(r"-?\d|$", keys[0]) else 3
        has_number = any(re.match(r"-?\d", key) for key in keys)
        is_contact = has_number and np.count_nonzero(keys) >= min_value_count
        if is_contact and not is_pandas_header(keys):
            return index
    return len(cells)


def _select_columns(
    table: PairTable, time: str | None, source: str | None, target: str | None
) -> list[str]:
    """Return the time column, then the two person columns."""
    pair = table.find_endpoints(source, target)
    times = [table.get_column(time, "topology.time-column")] if time else []
    candidates = table.get_candidates(pair) if table.has_header else list(table.cells)
    times = times or [column for column in candidates if re.fullmatch(TIME_KEY, column)]
    unassigned = [column for column in candidates if column not in pair + times]
    if not (table.has_header or pair or times):
        unassigned = unassigned[:3]
    columns = (times or unassigned[:1]) + (pair or unassigned[0 if times else 1 :])
    if len(columns) != 3 or len(set(columns)) != 3 or (pair and not times and len(unassigned) > 1):
        raise table.create_error("the time and the two people are not identified", COLUMN_OPTIONS)
    if not time and table.cells.shape[1] > 3 and table.can_start_with_index():
        raise table.create_error("column 1 may be a row index, or the time", COLUMN_OPTIONS)
    # SNAP and KONECT put the time after the people, who mostly occur in both of their columns.
    first, second, third = (set(table.cells[column].unique()) for column in columns)
    is_time_last = _compute_jaccard(first, second) > 2 * _compute_jaccard(second, third)
    if is_time_last and not (times or pair):
        raise table.create_error("the first column seems to hold people, not times", COLUMN_OPTIONS)
    return columns


def _compute_jaccard(first: set[str], second: set[str]) -> float:
    return len(first & second) / len(first | second)
