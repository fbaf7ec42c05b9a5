"""Maps the values of a `Search` to and from the unit interval. Choices are ordinal."""

from math import exp, log
from typing import Any

from wattflower.config.search import Search

_SIGNIFICANT_DIGITS = 2


def encode_value(search: Search, value: Any) -> float:
    value = clip_value(search, value)
    if search.is_pinned:
        return 0
    if search.choices:
        return search.choices.index(value) / (len(search.choices) - 1)
    low, high, value = (log(x) if search.log else x for x in (*search.bounds, value))
    return float((value - low) / (high - low))


def decode_value(search: Search, fraction: float) -> Any:
    """Round to an integer if the bounds are integers, and otherwise to a readable number."""
    if search.choices:
        return search.choices[min(int(fraction * len(search.choices)), len(search.choices) - 1)]
    low, high = search.bounds
    value = low * exp(fraction * log(high / low)) if search.log else low + fraction * (high - low)
    if isinstance(low + high, int):
        return round(value)
    return clip_value(search, float(f"{value:.{_SIGNIFICANT_DIGITS}g}"))


def clip_value(search: Search, value: Any) -> Any:
    """Return the nearest value of `search`, or its centre if none is nearest."""
    if value is None or (search.choices and value not in search.choices):
        return decode_value(search, 0.5)
    return value if search.choices else min(max(value, search.bounds[0]), search.bounds[1])
