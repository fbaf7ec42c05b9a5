"""Detects and parses the columns of a table that contain dates or times."""

import re
import warnings
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from wattflower.errors import InputError, prefix_errors

ISO_FORMAT = "ISO8601"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}|\d{8}T\d+"
    rf"|\d\d?[ -]{_MONTH}[ -]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}}"
)
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?(\s?[AaPp][Mm])?"
_TIMESTAMP = rf"(\w+, )?({_DATE})(Z|,?[ T].*)?|{_TIME}"
#: pandas does not guess a format for a time without a date.
_TIME_FORMATS = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_SAMPLE_SIZE, _GUESS_COUNT = 1000, 20
_HINT = 'Set data.time-format, such as "%d/%m/%Y %H:%M", or list it in data.ignore-columns.'


def has_timestamps(strings: pd.Series, requested_format: str | None) -> bool:
    """Return whether most of `strings` resemble a date or a time, or match `requested_format`."""
    values = strings.dropna()
    sample = values.iloc[:: 1 + len(values) // _SAMPLE_SIZE]
    is_timestamp = sample.str.fullmatch(_TIMESTAMP)
    if requested_format:
        is_timestamp |= ~np.isnan(_parse_seconds(sample, requested_format))
    return bool(is_timestamp.mean() > 0.5)


def infer_time_format(strings: pd.Series, requested_format: str | None) -> str:
    """Return the format of all `strings`. Raise if the order of day and month is ambiguous."""
    values = strings.dropna().drop_duplicates()
    for time_format in filter(None, (requested_format, ISO_FORMAT)):
        if not np.isnan(_parse_seconds(values.head(1), time_format)[0]):
            return time_format
    formats = _guess_formats(values.iloc[:: 1 + len(values) // _GUESS_COUNT]) or _TIME_FORMATS
    seconds = {time_format: _parse_seconds(values, time_format) for time_format in formats}
    best, *others = sorted(seconds, key=lambda name: np.isnan(seconds[name]).sum())
    for other in others:
        if (
            not np.isnan(seconds[other]).any()
            and (differs := seconds[other] != seconds[best]).any()
        ):
            raise InputError(
                f"{strings.name}: {values[differs].iloc[0]!r} may have the day or the month first. "
                f'Set data.time-format to "{best}" or "{other}".'
            )
    return ISO_FORMAT if np.isnan(seconds[best]).all() else best


def parse_timestamps(strings: pd.Series, time_format: str) -> NDArray[np.float64]:
    """Return Unix times, with NaN for missing values. ISO 8601 is valid under any `time_format`."""
    seconds = _parse_seconds(strings, time_format)
    if (is_invalid := np.isnan(seconds) & strings.notna().to_numpy()).any():
        seconds[is_invalid] = _parse_seconds(strings[is_invalid], ISO_FORMAT)
    if (is_invalid := is_invalid & np.isnan(seconds)).any():
        value = strings[is_invalid].iloc[0]
        raise InputError(
            f"{strings.name}: {value!r} does not match the format {time_format}. {_HINT}"
        )
    return seconds


def _guess_formats(values: pd.Series) -> list[str]:
    formats = set()
    for value, is_day_first in product(values, (False, True)):
        text, *meridiem = re.split(r"(\s?)[AaPp][Mm]$", value)  # pandas misreads 12-hour times.
        with warnings.catch_warnings(action="ignore"):
            guess = guess_datetime_format(text, dayfirst=is_day_first)
        # No convention puts the day between the year and the month.
        if guess and not re.match("%Y.?%d", guess):
            formats.add(f"{guess.replace('%H', '%I')}{meridiem[0]}%p" if meridiem else guess)
    return sorted(formats)


def _parse_seconds(strings: pd.Series, time_format: str) -> NDArray[np.float64]:
    # pandas accepts "now" and "today" under any format.
    strings = strings.where(strings.str.contains(r"\d"))
    with prefix_errors("data.time-format"):
        times = pd.to_datetime(strings, format=time_format, errors="coerce", utc=True)
    return np.array((times - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds(), np.float64)
