"""Parses a column of timestamps into dates and seconds since midnight.

The date order is known only after all rows are read, so dates remain codes until then.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wattflower.data.readers.tables import TextTable
from wattflower.simulation.traces.columns import Codes, StringEncoder
from wattflower.simulation.traces.dates import parse_unix_times
from wattflower.simulation.traces.intervals import Seconds

#: The date codes of timestamps that have no date.
TIME_OF_DAY, PLAIN_SECONDS = -1, -2
#: It matches thousands separators too, so that they are rejected with a specific error.
SECONDS = r"[+-]?\d+([.,]\d{3})*([.,]\d*)?([eE][+-]?\d+)?"
#: Some locales put a no-break space before AM and PM.
TIME_SUFFIX = "[ \xa0\u202f]*([AP]M|UTC|GMT)"
#: A date and a time without punctuation, as in 20240309T0800 and 20240309080000.
COMPACT_TIME = r"(19|20)\d{6}([T _-]\d\d(\d\d){0,2}(Z|[+-]\d{4})?|\d{4}(\d\d)?)"
#: These are valid numbers of seconds too.
AMBIGUOUS_COMPACT_TIME = r"(19|20)\d{6}(\d\d)?"
DATE_AND_HOUR = r"^(?:(?P<date>.*?)[\sT]+)?(?P<hour>[01]?\d|2[0-4])$"


class Timestamps(NamedTuple):
    date: Codes
    seconds: Seconds
    """NaN for invalid text."""


def parse_timestamps(
    texts: pd.Series, dates: pd.Series | None, encoder: StringEncoder, is_year_first: bool
) -> Timestamps:
    """Parse `texts`, taking the date from `dates` where a text is only a time of day."""
    date, seconds = np.empty(len(texts), np.int32), np.empty(len(texts))
    has_colon = texts.str.contains(":", regex=False).to_numpy()
    date[has_colon], seconds[has_colon] = _parse_clock_times(texts[has_colon], encoder)
    date[~has_colon], seconds[~has_colon] = _parse_other(texts[~has_colon], encoder, is_year_first)
    if dates is not None and (is_undated := has_colon & (date == TIME_OF_DAY)).any():
        # Dates in a workbook have the time 00:00:00.
        stripped = dates[is_undated].str.replace(r"[ T]0?0:00.*", "", regex=True)
        date[is_undated] = encoder.encode(stripped)
    return Timestamps(date, seconds)


def _parse_clock_times(texts: pd.Series, encoder: StringEncoder) -> Timestamps:
    # Millions of timestamps have few distinct strings on either side of the first colon.
    halves = pc.split_pattern(pa.array(texts, pa.large_string()), ":", max_splits=1)
    prefix_codes, prefixes = pc.list_element(halves, 0).to_pandas().factorize()
    suffix_codes, suffixes = pc.list_element(halves, 1).to_pandas().factorize()
    fields, suffixes = prefixes.str.extract(DATE_AND_HOUR), pd.Series(suffixes).str.upper()
    hour = fields["hour"].to_numpy(float)[prefix_codes]
    meridiem = np.select([suffixes.str.contains(mark) for mark in ("AM", "PM")], [0, 12], np.nan)
    hour = np.where(np.isnan(meridiem[suffix_codes]), hour, hour % 12 + meridiem[suffix_codes])
    suffixes = suffixes.str.replace(TIME_SUFFIX, "", regex=True).str.replace(",", ".")
    seconds = 3600 * hour + parse_unix_times("1970-01-01 00:" + suffixes, "ISO8601")[suffix_codes]
    return Timestamps(encoder.encode(fields["date"].fillna(""))[prefix_codes], seconds)


def _parse_other(texts: pd.Series, encoder: StringEncoder, is_year_first: bool) -> Timestamps:
    """Parse each of `texts` as a compact time, a number of seconds, or else a date at midnight."""
    date, seconds = np.full(len(texts), PLAIN_SECONDS, np.int32), np.zeros(len(texts))
    pattern = f"({COMPACT_TIME}|{AMBIGUOUS_COMPACT_TIME})" if is_year_first else COMPACT_TIME
    is_compact = texts.str.fullmatch(pattern).to_numpy()
    times_of_day = texts[is_compact].str[8:].str.lstrip("T _-").replace("", "00")
    seconds[is_compact] = parse_unix_times("19700101T" + times_of_day, "ISO8601")
    is_number = texts.str.fullmatch(SECONDS).to_numpy() & ~is_compact
    seconds[is_number] = TextTable(texts[is_number].to_frame()).parse_numbers([texts.name])[:, 0]
    date[~is_number] = encoder.encode(texts.mask(is_compact, texts.str[:8])[~is_number])
    seconds[date == TIME_OF_DAY] = np.nan
    return Timestamps(date, seconds)
