"""Converts the rows of one or more tables to sessions, and reports the rejected rows."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from wattflower.config.network import TraceOptions
from wattflower.errors import InputError
from wattflower.simulation.traces import dates
from wattflower.simulation.traces.columns import Codes, SessionColumns, StringEncoder, is_missing
from wattflower.simulation.traces.intervals import Integers, Mask, Seconds
from wattflower.simulation.traces.timestamps import (
    PLAIN_SECONDS,
    TIME_OF_DAY,
    Timestamps,
    parse_timestamps,
)

#: Labels of the rows that spreadsheets and pivot tables add. A statistic may also be a user name.
TOTAL_LABEL = r"(.+ )?(sub-?)?totals?:?|gesamt(ergebnis|summe)?"
STATISTIC_LABEL = r"(sum|summe|average|mean|count|all):?"
SUMMARY_ROW_COUNT = 3
MIN_SERIAL_DAY, MAX_SERIAL_DAY = 25_569, 73_051  # The years 1970 and 2100 in a spreadsheet.
MAX_TIME_OF_DAY = 235_959  # 23:59:59. Hours, 2359 and seconds since midnight are smaller.
HINT = "Write times as 2014-06-21 10:22:00 or as seconds; times of day need network.date-column."


@dataclass(frozen=True)
class Sessions:
    user: Codes
    cell: Codes
    start: Seconds
    end: Seconds
    origin: float | None
    """The Unix time from which `start` and `end` count, or None if the table has no dates."""
    rejection_report: str


@dataclass(frozen=True)
class _Chunk:
    source: str
    row_numbers: Integers
    is_too_long: Mask
    is_summary: Mask
    user: Codes
    cell: Codes
    start: Timestamps
    end: Timestamps


class SessionReader:
    """Accumulates chunks of rows as numbers, which need much less memory than text."""

    def __init__(self, options: TraceOptions) -> None:
        self._options, self._is_shanghai_export = options, True
        self._date_column: str | None = None
        self._users, self._cells, self._dates = StringEncoder(), StringEncoder(), StringEncoder()
        self._chunks: list[_Chunk] = []
        self._rejection_counts: Counter[str] = Counter()
        self._first_rejections: dict[str, str] = {}

    def add_chunk(self, source: str, table: pd.DataFrame, columns: SessionColumns) -> None:
        self._is_shanghai_export &= columns.is_shanghai_export
        self._date_column = self._date_column or columns.start_date
        is_year_first = self._options.trace_dates == "year-first"
        start, end = (
            parse_timestamps(table[time], table.get(date), self._dates, is_year_first)
            for time, date in ((columns.start, columns.start_date), (columns.end, columns.end_date))
        )
        user = self._users.encode(table[columns.user])
        cell = self._cells.encode(_get_cell_names(table, columns))
        is_too_long = (table[columns.trailing] != "").any(axis="columns").to_numpy()
        rows, is_summary = table.index.to_numpy(np.int32), _find_summary_rows(table, columns)
        self._chunks.append(_Chunk(source, rows, is_too_long, is_summary, user, cell, start, end))

    def build_sessions(self) -> Sessions:
        chunks = self._chunks
        if not (row_count := sum(len(chunk.user) for chunk in chunks)):
            raise InputError("there are no sessions.")
        # The majority decides, so that a stray number among dates is not read as a time in 1970.
        numeric_count = sum((chunk.start.date == PLAIN_SECONDS).sum() for chunk in chunks)
        order, is_dated = self._options.trace_dates, 2 * numeric_count <= row_count
        if order == "seconds" and is_dated:
            raise InputError("network.trace-dates is 'seconds', but the times are not numbers.")
        if order is None or order == "seconds":
            order = dates.infer_date_order(self._dates.codes, self._is_shanghai_export)
        # The negative codes PLAIN_SECONDS and TIME_OF_DAY index the last two elements.
        midnights = np.r_[dates.parse_dates(self._dates.codes, order), np.nan, np.nan]
        if not is_dated:
            midnights[:], midnights[PLAIN_SECONDS] = np.nan, 0
        # Popping frees each chunk once it is converted.
        valid = [self._filter_rows(chunks.pop(0), midnights) for _ in range(len(chunks))]
        user, cell, start, end = map(np.concatenate, zip(*valid, strict=True))
        del valid
        report = "; ".join(
            f"{count:,} with {cause} (first at {self._first_rejections[cause]})"
            for cause, count in self._rejection_counts.most_common()
        )
        if not len(user):
            raise InputError(f"no row can be used: {report}. {HINT}")
        if not is_dated:
            self._validate_seconds(start, end)
        first = float(start.min())
        user, cell = self._users.renumber_by_name(user), self._cells.renumber_by_name(cell)
        return Sessions(user, cell, start - first, end - first, first if is_dated else None, report)

    def _filter_rows(self, chunk: _Chunk, midnights: Seconds) -> list[Codes | Seconds]:
        """Return the user, cell, start and end of valid rows. Count the others by first cause."""
        start = midnights[chunk.start.date] + chunk.start.seconds
        # An end without a date is on the day of the start, or else on the next day.
        is_undated = (chunk.end.date == TIME_OF_DAY) & (chunk.start.date >= 0)
        end = midnights[np.where(is_undated, chunk.start.date, chunk.end.date)] + chunk.end.seconds
        end[is_undated & (end < start)] += dates.DAY_SECONDS
        masks_by_cause = {
            "a summary label such as Total": chunk.is_summary,
            "more values than the header": chunk.is_too_long,
            "no user": chunk.user < 0,
            "a missing or unreadable start": np.isnan(start),
            "a missing or unreadable end": np.isnan(end),
            "an end before the start": end < start,
            "zero duration": end == start,
        }
        is_valid = np.ones(len(start), bool)
        for cause, is_invalid in masks_by_cause.items():
            if len(rejected := chunk.row_numbers[is_valid & is_invalid]):
                self._rejection_counts[cause] += len(rejected)
                self._first_rejections.setdefault(cause, f"row {rejected[0]} of {chunk.source}")
            is_valid &= ~is_invalid
        return [chunk.user[is_valid], chunk.cell[is_valid], start[is_valid], end[is_valid]]

    def _validate_seconds(self, start: Seconds, end: Seconds) -> None:
        if self._options.date_column:
            raise InputError(
                "network.date-column is set, but the times are numbers. Write times of day as "
                "08:30, or remove the key if they are seconds from one origin."
            )
        dates.reject_milliseconds(start, HINT)
        if self._options.trace_dates == "seconds":
            return
        example, hint = f"times such as {start[0]:.15g}", "Set network.trace-dates to 'seconds'"
        if MIN_SERIAL_DAY < np.median(start) < MAX_SERIAL_DAY and np.median(end - start) < 1:
            raise InputError(f"{example} seem to be spreadsheet serial dates. {HINT}")
        dates.reject_compact_dates(start, f"{hint}, or to 'year-first' for a 4-digit year.")
        if self._date_column and start.max() <= MAX_TIME_OF_DAY:
            raise InputError(
                f"{example} may be seconds, or times of day for the column {self._date_column!r}. "
                f"{hint}, or write times of day as 08:30."
            )


def _find_summary_rows(table: pd.DataFrame, columns: SessionColumns) -> Mask:
    """Find totals labelled in the user column, and statistics labelled in the last rows."""
    is_summary = table[columns.user].str.fullmatch(f"({TOTAL_LABEL})", case=False)
    for column in {columns.user, table.columns[0]}:
        for row, label in table[column].tail(SUMMARY_ROW_COUNT).items():
            is_label = re.fullmatch(f"{TOTAL_LABEL}|{STATISTIC_LABEL}", label, re.IGNORECASE)
            if is_label and (table[column] == label).sum() == 1:
                is_summary[row] = True
    return np.asarray(is_summary)


def _get_cell_names(table: pd.DataFrame, columns: SessionColumns) -> pd.Series:
    match [table[column] for column in columns.cell]:
        case [names]:
            return names
        case [latitude, longitude]:
            is_unknown = is_missing(latitude) | is_missing(longitude)
            return (latitude + "/" + longitude).mask(is_unknown, "")
    return pd.Series("", table.index)
