"""A grid's carbon intensity over time, read from a table with a row for each timestamp."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from wattflower.config.carbon import MAX_GRAMS_PER_KWH, CarbonConfig
from wattflower.data.readers import tables
from wattflower.errors import (
    InputError,
    format_suggestion,
    log_warning,
    prefix_errors,
    require_path,
)
from wattflower.simulation.ledger import Floats
from wattflower.simulation.traces.columns import StringEncoder
from wattflower.simulation.traces.dates import infer_date_order, parse_dates
from wattflower.simulation.traces.intervals import Seconds
from wattflower.simulation.traces.timestamps import parse_timestamps

_TIME_KEY = r"(.*\W)?(time-?stamp|date-?time|time|start|from|hour)(\W.*)?"
_DATE_KEY = r"(.*\W)?(date|day)(\W.*)?"
_HINT = "Write times as 2020-06-21 10:00."


@dataclass(frozen=True)
class IntensitySeries:
    """A step function of time, which repeats after its end."""

    name: str
    boundaries: Seconds
    """The Unix time at which each step starts, and then that at which the last one ends."""
    grams_per_kwh: Floats
    start_time: float
    """The Unix time at which the run starts."""

    @property
    def description(self) -> str:
        first, end = map(_format_time, self.boundaries[[0, -1]])
        return (
            f"{self.name} from {_format_time(self.start_time)} UTC, by the simulated clock. It "
            f"spans {first} to {end}, and then repeats"
        )

    def compute_mean(self, start_seconds: float, end_seconds: float) -> float:
        """Return the mean intensity between two times since the start of the run."""
        offsets = self._offsets
        seconds = self.start_time - self.boundaries[0] + np.array([start_seconds, end_seconds])
        cycles, phases = np.divmod(seconds, offsets[-1])
        first, last = offsets.searchsorted(phases, "right") - 1
        if first == last and cycles[0] == cycles[1]:
            return float(self.grams_per_kwh[first])
        integrals = cycles * self._integrals[-1] + np.interp(phases, offsets, self._integrals)
        return float((integrals[1] - integrals[0]) / (seconds[1] - seconds[0]))

    @cached_property
    def _offsets(self) -> Seconds:
        return self.boundaries - float(self.boundaries[0])

    @cached_property
    def _integrals(self) -> Floats:
        return np.insert((np.diff(self.boundaries) * self.grams_per_kwh).cumsum(), 0, 0)


def load_intensity_series(config: CarbonConfig) -> IntensitySeries | None:
    if not config.path:
        return None
    stat = require_path(config.path, "carbon.path").stat()
    with prefix_errors(f"carbon.path: {config.path}"):
        series = _read_series(config.path, config.column, (stat.st_size, stat.st_mtime_ns))
    if not (start := config.start):
        return series
    start_time = start.replace(tzinfo=start.tzinfo or UTC).timestamp()
    if not series.boundaries[0] <= start_time < series.boundaries[-1]:
        span = " to ".join(map(_format_time, series.boundaries[[0, -1]]))
        raise InputError(f"carbon.start: {start} is outside carbon.path, which spans {span} UTC.")
    return replace(series, start_time=start_time)


@lru_cache(maxsize=8)
def _read_series(path: Path, requested_column: str | None, cache_key: object) -> IntensitySeries:
    if path.suffix.lower() in tables.WORKBOOK_SUFFIXES:
        raise InputError("a workbook is not supported. Save the sheet as CSV in UTF-8.")
    table = tables.read_table(path, lambda keys: any(_find_time_columns(keys)))
    time, date = _find_time_columns(table.cells)
    if not (time := time or date):
        raise InputError("the table needs a header, with a column named timestamp.")
    if len(table.cells) < 2:
        raise InputError("the table needs two rows or more. Set a constant as carbon.grid.")
    column = _select_column(
        [key for key in table.cells if key not in (time, date)], requested_column
    )
    times, values = _parse_times(table.cells, time, date), table.parse_numbers([column])[:, 0]
    is_invalid = (values < 0) | (values > MAX_GRAMS_PER_KWH)
    tables.reject_cells(table.cells[column], is_invalid, f"is not from 0 to {MAX_GRAMS_PER_KWH:g}")
    hint = " Keep one row for each time, in UTC or with its offset."
    tables.reject_cells(table.cells[time], pd.Index(times).duplicated(), "is repeated", hint)
    order = times.argsort()
    steps = np.diff(times := times[order])
    if len(gaps := np.flatnonzero(steps > 1.5 * np.median(steps))):
        log_warning(
            f"{path}: gaps keep the preceding value: {len(gaps):,}, first after "
            f"{_format_time(times[gaps[0]])} UTC."
        )
    boundaries = np.append(times, times[-1] + np.median(steps))
    return IntensitySeries(f"{column} in {path.name}", boundaries, values[order], times[0])


def _find_time_columns(keys: set[str] | pd.DataFrame) -> list[str | None]:
    """Return the first time column and the first date column, or None for each."""
    return [next(filter(partial(re.fullmatch, p), keys), None) for p in (_TIME_KEY, _DATE_KEY)]


def _select_column(columns: list[str], requested: str | None) -> str:
    if not columns:
        raise InputError("the table has no column of grams per kWh.")
    if requested and (key := tables.normalize_column_name(requested)) in columns:
        return key
    if not requested and len(columns) == 1:
        return columns[0]
    cause = f": no column is called {requested!r}" if requested else " must name the intensities"
    raise InputError(f"carbon.column{cause}. {format_suggestion(requested or '', columns)}")


def _parse_times(cells: pd.DataFrame, time: str, date: str | None) -> Seconds:
    encoder = StringEncoder()
    timestamps = parse_timestamps(cells[time], cells.get(date), encoder, is_year_first=True)
    order = infer_date_order(encoder.codes, is_shanghai_export=False, hint=_HINT)
    # A negative code marks a timestamp without a date, and indexes one of the last two elements.
    times = np.r_[parse_dates(encoder.codes, order), np.nan, np.nan][timestamps.date]
    times += timestamps.seconds
    tables.reject_cells(cells[time], np.isnan(times), "is not a date and time", f" {_HINT}")
    return np.asarray(times)


def _format_time(unix_time: float) -> str:
    return f"{datetime.fromtimestamp(unix_time, UTC):%Y-%m-%d %H:%M}"
