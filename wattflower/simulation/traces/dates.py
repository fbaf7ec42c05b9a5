"""Parses dates, infers their field order, and rejects numeric times that are not seconds."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wattflower.config.network import DateOrder
from wattflower.errors import InputError, log_warning
from wattflower.simulation.traces.intervals import Seconds

DAY_SECONDS = 86_400
#: A space matches any punctuation.
UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
FORMATS_BY_ORDER = {
    "day-first": ("%d %m %Y", "%d %m %y", "%d %b %y"),
    "month-first": ("%m %d %Y", "%m %d %y", "%d %b %y", "%b %d %y"),
    "year-first": ("%y %m %d", "%y %b %d"),
}
#: The numeric range of each format. Ten digits below 1.97e9 are Unix times before 2032.
COMPACT_FORMATS = {
    "%Y%m%d": (1.97e7, 2.1e7),
    "%y%m%d%H": (1e7, 1e8),
    "%Y%m%d%H": (1.97e9, 2.1e9),
    "%y%m%d%H%M": (1.97e9, 1e10),
}
MAX_SECONDS = 1e11  # As Unix time, the year 5138.
SAMPLE_SIZE = 1000
HINT = "Set network.trace-dates to 'day-first', 'month-first' or 'year-first'."


def parse_unix_times(texts: pd.Series, *formats: str) -> Seconds:
    """Parse each of `texts` with the first of `formats` that matches, or as NaN if none does."""
    seconds = np.full(len(texts), np.nan)
    texts = texts.where(texts.str.contains(r"\d"))  # pandas accepts "now" under any format.
    for time_format in formats:
        times = pd.to_datetime(texts, format=time_format, errors="coerce", utc=True)
        parsed = (times - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds()
        seconds = np.where(np.isnan(seconds), parsed, seconds)
    return seconds


def parse_dates(dates: Iterable[str], order: DateOrder) -> Seconds:
    """Return the Unix time at which each of `dates` starts, or NaN if it is invalid."""
    texts = pd.Series(list(dates), dtype=str)
    texts = texts.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", regex=True)
    texts = texts.str.replace(r"[\s\xa0,./-]+", " ", regex=True).str.strip()
    return parse_unix_times(texts, *UNAMBIGUOUS_FORMATS, *FORMATS_BY_ORDER[order])


def infer_date_order(dates: Iterable[str], is_shanghai_export: bool, hint: str = HINT) -> DateOrder:
    """Return the order that `dates` or a known export format imply. Raise if it is ambiguous."""
    texts = np.array(list(dates), object)
    by_day, by_month = parse_dates(texts, "day-first"), parse_dates(texts, "month-first")
    if _is_year_first(texts, by_day, by_month, hint):
        return "year-first"
    day_first = next(iter(texts[np.isnan(by_month) & ~np.isnan(by_day)]), None)
    month_first = next(iter(texts[np.isnan(by_day) & ~np.isnan(by_month)]), None)
    ambiguous = next(iter(texts[abs(by_day - by_month) > 0]), None)
    if day_first and month_first:
        raise InputError(f"{day_first!r} has the day first, but {month_first!r} the month. {hint}")
    if ambiguous and not day_first and not month_first:
        if not is_shanghai_export:
            raise InputError(f"{ambiguous!r} may have the day or the month first. {hint}")
        log_warning(
            f"Dates such as {ambiguous!r} are read day first, as in Shanghai Telecom's export. "
            "Set network.trace-dates to override this."
        )
    return "month-first" if month_first else "day-first"


def _is_year_first(
    texts: NDArray[np.object_], by_day: Seconds, by_month: Seconds, hint: str
) -> bool:
    """Resolve two-digit years, as in 24-03-09, or raise if they are ambiguous.

    The wrong order turns consecutive days into consecutive years, so an order is plausible only
    if it parses every date and leaves no gap of a year.
    """
    by_year = parse_dates(texts, "year-first")
    is_ambiguous = ~np.isnan(by_year) & (by_year != by_day)
    is_date = ~(np.isnan(by_year) & np.isnan(by_day) & np.isnan(by_month))
    if not is_ambiguous.any():
        return False
    if is_date.sum() == 1:  # Every valid order gives the same relative times.
        return bool(np.isnan(by_day).all() and np.isnan(by_month).all())
    max_gaps = (np.diff(np.sort(times[is_date])).max() for times in (by_year, by_day, by_month))
    year_first, *other_orders = (gap < 365 * DAY_SECONDS for gap in max_gaps)
    if year_first == any(other_orders):
        raise InputError(f"{texts[is_ambiguous][0]!r} may have the year first or last. {hint}")
    return bool(year_first)


def reject_compact_dates(times: Seconds, hint: str) -> None:
    """Raise if nearly all `times` are valid dates without punctuation, such as 2024030908."""
    sample = times[:: 1 + len(times) // SAMPLE_SIZE]
    texts = pd.Series([f"{time:.15g}" for time in sample])
    for time_format, (low, high) in COMPACT_FORMATS.items():
        # With separators, strptime cannot match the digits 99 as two one-digit fields.
        year_length = 4 if "Y" in time_format else 2
        fields = texts.str[year_length:].str.replace(r"(\d\d)", r" \1", regex=True)
        spaced_format = time_format.replace("%", " %").strip()
        seconds = parse_unix_times(texts.str[:year_length] + fields, spaced_format)
        if (is_date := (low <= sample) & (sample < high) & ~np.isnan(seconds)).mean() >= 0.8:
            raise InputError(
                f"times such as {texts[is_date].iloc[0]} may be seconds, or dates in the format "
                f"{time_format}. {hint}"
            )


def reject_milliseconds(times: Seconds, hint: str) -> None:
    if abs(largest := times[np.abs(times).argmax()]) > MAX_SECONDS:
        raise InputError(f"times such as {largest:.15g} seem to be milliseconds. {hint}")
