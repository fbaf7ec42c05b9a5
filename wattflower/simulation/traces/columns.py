"""Identifies the columns of a session table, and encodes their values as integers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wattflower.config.network import TraceOptions
from wattflower.data.label_encoding import encode_labels, warn_similar_names
from wattflower.data.readers import tables
from wattflower.errors import InputError, format_suggestion

type Codes = NDArray[np.int32]

#: In order of precedence. They include the headers of Shanghai Telecom and Wifidog.
DEFAULT_KEYS = {
    "user": ("user-id", "user", "userid", "client-id", "client", "device-id", "device"),
    "start": ("start-time", "timestamp-in", "start", "starttime", "begin", "start-date"),
    "end": ("end-time", "timestamp-out", "end", "endtime", "stop", "end-date"),
    "cell": (
        *("cell-id", "cell", "cellid", "node-id", "ap", "access-point", "base-station"),
        *("location", "location(latitude/lontitude)", "location(latitude/longitude)"),
    ),
    "date": ("start-date", "date", "day"),
}
COORDINATE_KEYS = (("latitude", "longitude"), ("lat", "lon"))
#: The columns of Drainakis et al.'s export of Shanghai Telecom, whose dates are day first.
SHANGHAI_EXPORT = ("user-id", "start-time", "end-time", ("location",))


@dataclass(frozen=True)
class SessionColumns:
    user: str
    start: str
    end: str
    cell: tuple[str, ...]
    """No column, one column of names, or two of coordinates."""
    start_date: str | None
    end_date: str | None
    trailing: list[str]
    """The columns to the right of the header, which are empty in a valid row."""

    @property
    def is_shanghai_export(self) -> bool:
        return (self.user, self.start, self.end, self.cell) == SHANGHAI_EXPORT

    @classmethod
    def from_table(cls, table: pd.DataFrame, options: TraceOptions) -> Self:
        columns = {tables.normalize_column_name(column): column for column in table}
        named = [column for column in table if not column.startswith(tables.UNNAMED_PREFIX)]

        def find_column(role: str) -> str | None:
            column = next((columns[k] for k in _get_keys(role, options) if k in columns), None)
            requested = getattr(options, f"{role}_column")
            if column or not (requested or role in ("user", "start", "end")):
                return column
            cause = f": no column is called {requested!r}" if requested else ""
            cause = cause or f" must name each session's {role}"
            hint = format_suggestion(requested or role, named or _infer_header(table))
            raise InputError(f"network.{role}-column{cause}. {hint}")

        user, start, end, cell, date = map(find_column, DEFAULT_KEYS)
        coordinates = next((pair for pair in COORDINATE_KEYS if set(pair) <= set(columns)), ())
        trailing = list(table.columns[table.columns.get_loc(named[-1]) + 1 :]) if named else []
        cell_columns, end_date = (cell,) if cell else coordinates, columns.get("end-date")
        return cls(str(user), str(start), str(end), cell_columns, date, end_date, trailing)


def is_header(options: TraceOptions, keys: set[str]) -> bool:
    """Accept two known `keys`, so that a header that lacks the third gets a specific error."""
    return sum(not keys.isdisjoint(_get_keys(role, options)) for role in DEFAULT_KEYS) >= 2


def _get_keys(role: str, options: TraceOptions) -> tuple[str, ...]:
    requested = getattr(options, f"{role}_column")
    return (tables.normalize_column_name(requested),) if requested else DEFAULT_KEYS[role]


def _infer_header(table: pd.DataFrame) -> list[str]:
    head = table.head(tables.HEAD_LINE_COUNT)
    return [name for name in head.loc[(head != "").sum(axis="columns").idxmax()] if name]


class StringEncoder:
    """Assigns codes in order of appearance. A missing value has the code -1."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}

    def encode(self, texts: pd.Series) -> Codes:
        indices, distinct = texts.factorize()
        codes, is_present = np.full(len(distinct), -1, np.int32), ~is_missing(distinct)
        names = distinct[is_present].tolist()
        codes[is_present] = [self.codes.setdefault(name, len(self.codes)) for name in names]
        return np.asarray(codes[indices])

    def renumber_by_name(self, codes: Codes) -> Codes:
        """Renumber `codes` from 0 in name order, so that the result is independent of row order."""
        used = np.unique(codes[codes >= 0])
        numbers = np.full(len(self.codes) + 1, -1, np.int32)
        names, numbers[used] = encode_labels(np.array(list(self.codes), str)[used])
        warn_similar_names(names, "Names in the trace")
        return numbers[codes]


def is_missing(texts: pd.Series | pd.Index) -> NDArray[np.bool_]:
    return np.asarray(texts.str.lower().isin(tables.MISSING_VALUES))
