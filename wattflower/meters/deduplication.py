"""Deduplication of one host's intervals, which may overlap and arrive in any order."""

from collections import deque
from collections.abc import Sequence
from itertools import takewhile
from math import inf
from operator import attrgetter

from wattflower.meters.readings import MeasurementInterval, Reading, Zone

type Intervals = Sequence[MeasurementInterval]
type Deltas = dict[Zone, tuple[float, float]]  # The counter delta, and its duration in seconds.

_HISTORY_LENGTH = 1000


class IntervalDeduplicator:
    def __init__(self) -> None:
        # Each interval is paired with the maximum end time so far, which bounds a backward search.
        self._history: deque[tuple[float, MeasurementInterval]] = deque(maxlen=_HISTORY_LENGTH)
        self._max_end_seconds = -inf

    def add_intervals(self, intervals: Intervals) -> Deltas:
        """Return the deltas that `intervals` cover and no earlier interval did."""
        first = intervals[0]
        if len(intervals) == 1 and first.start_seconds >= self._max_end_seconds:
            seconds = first.seconds
            deltas = {zone: (delta, seconds) for zone, delta, _ in first.readings}
        else:
            deltas = self._subtract_history(intervals)
        for interval in intervals:
            self._max_end_seconds = max(self._max_end_seconds, interval.end_seconds)
            self._history.append((self._max_end_seconds, interval))
        return deltas

    def _subtract_history(self, intervals: Intervals) -> Deltas:
        get_start = attrgetter("start_seconds")
        start = min(map(get_start, intervals))
        overlapping = takewhile(lambda entry: entry[0] > start, reversed(self._history))
        previous = [interval for _, interval in overlapping]
        # Time before the oldest interval in a full history may have been counted, so it is omitted.
        horizon = previous[-1:] if len(previous) == _HISTORY_LENGTH else []
        before = _merge_intervals([*horizon, *sorted(previous, key=get_start)])
        after = _merge_intervals([*horizon, *sorted([*previous, *intervals], key=get_start)])
        deltas = {}
        for zone, (delta, seconds) in after.items():
            previous_delta, previous_seconds = before.get(zone, (0, 0))
            deltas[zone] = max(delta - previous_delta, 0), max(seconds - previous_seconds, 0)
        return deltas


def _merge_intervals(intervals: Intervals) -> Deltas:
    """Sum the range of each interval that extends past the end of all preceding ones."""
    deltas: Deltas = {}
    last_seen: dict[Zone, tuple[float, float]] = {}
    for interval in intervals:
        for reading in interval.readings:
            zone, delta, seconds = reading.zone, reading.delta, interval.seconds
            end_seconds, counter = last_seen.get(zone, (-inf, 0))
            if interval.end_seconds <= end_seconds:
                continue
            if interval.start_seconds < end_seconds:
                seconds = interval.end_seconds - end_seconds
                delta = _compute_delta_since(counter, reading, seconds / interval.seconds)
            total_delta, total_seconds = deltas.get(zone, (0, 0))
            deltas[zone] = total_delta + delta, total_seconds + seconds
            last_seen[zone] = interval.end_seconds, reading.counter
    return deltas


def _compute_delta_since(counter: float, reading: Reading, fraction: float) -> float:
    """Return the delta in the last `fraction` of an interval, which started at value `counter`."""
    zone, estimate = reading.zone, reading.delta * fraction
    if zone.sampled:
        return estimate
    delta = reading.counter - counter
    if zone.range_joules:  # The counters determine the remainder, and the clock the wrap count.
        delta += round((estimate - delta) / zone.range_joules) * zone.range_joules
    return min(max(delta, 0), reading.delta)
