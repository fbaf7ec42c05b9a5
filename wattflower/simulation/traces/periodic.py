"""FedScale's availability trace, in which each device repeats its intervals with its own period."""

from array import array
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wattflower.data.label_encoding import Indices
from wattflower.errors import InputError, log_warning
from wattflower.simulation.traces.base import TICKS_PER_SECOND, UNKNOWN_CELL, BaseTrace
from wattflower.simulation.traces.dates import DAY_SECONDS
from wattflower.simulation.traces.fedscale import Record, get_number, read_devices
from wattflower.simulation.traces.intervals import (
    Integers,
    LatestKeyCache,
    Mask,
    Seconds,
    build_intervals,
    create_time_keys,
)

#: The replay is finite, so that a wait for an interval too short for any task terminates.
REPLAY_SECONDS = 365 * DAY_SECONDS


class PeriodicTrace(BaseTrace):
    """Sessions [start, end) within [0, period) of their user. No two users share a cell."""

    def __init__(
        self,
        user: Integers,
        start: Seconds,
        end: Seconds,
        periods: Seconds,
        description: str = "",
        max_gap_seconds: float = 0,
    ) -> None:
        super().__init__(len(periods), REPLAY_SECONDS, description)
        cell = np.full(len(user), UNKNOWN_CELL, np.int8)
        intervals = build_intervals(user, cell, start, end, max_gap_seconds)
        starts = self._starts = intervals.starts[intervals.is_first]
        ends = self._ends = intervals.offline_times[intervals.is_first]
        self._periods, self._first_starts = periods, np.full(len(periods), np.inf)

        # A user's last interval may continue into the first interval of the next period.
        first = np.flatnonzero(np.diff(starts.real, prepend=-1))
        last, users = np.r_[first[1:], len(starts)] - 1, starts.real[first].astype(np.int64)
        is_joined = periods[users] - ends[last] + starts.imag[first] <= max_gap_seconds
        joined_ends = np.where(first == last, np.inf, periods[users] + ends[first])
        ends[last[is_joined]], starts.imag[first[is_joined]] = joined_ends[is_joined], 0
        self._first_starts[users] = starts.imag[first]
        self._latest_starts = LatestKeyCache(starts, len(periods))

    @property
    def arrays(self) -> list[NDArray[np.generic]]:
        return [self._starts, self._ends, self._periods]

    @property
    def max_random_start_seconds(self) -> float:
        return min(float(self._periods.max()), super().max_random_start_seconds)

    def get_online_users(self, seconds: float) -> Indices:
        return np.flatnonzero(self._locate_intervals(np.arange(self.user_count), seconds)[1])

    def get_offline_times(self, users: Indices, seconds: Seconds | float) -> Seconds:
        indices, is_online, period_starts = self._locate_intervals(users, seconds)
        offline_times = np.minimum(period_starts + self._ends[indices], self.end_seconds)
        return np.where(is_online, offline_times, seconds)

    def get_next_online_times(self, users: Indices, seconds: Seconds | float) -> Seconds:
        indices, is_online, period_starts = self._locate_intervals(users, seconds)
        following = self._starts.take(indices + 1, mode="clip")
        has_next = (following.real == users) & (indices + 1 < len(self._starts))
        wrapped_starts = self._periods[users] + self._first_starts[users]
        next_times = period_starts + np.where(has_next, following.imag, wrapped_starts)
        next_times[next_times >= self.end_seconds] = np.inf
        return np.where(is_online, seconds, next_times)

    def count_cell_users(self, users: Indices, seconds: Seconds | float) -> Indices:
        return np.ones(len(users), np.int64)

    def _locate_intervals(
        self, users: Indices, seconds: Seconds | float
    ) -> tuple[Integers, Mask, Seconds]:
        """Return each user's latest interval, whether it is online, and its period's start."""
        times = np.minimum(seconds + self._offset_seconds, REPLAY_SECONDS)
        phases = times % self._periods[users]
        indices = self._latest_starts.find_indices(users, create_time_keys(users, phases))
        is_same_user = (indices >= 0) & (self._starts.real[indices] == users)
        is_online = is_same_user & (phases < self._ends[indices]) & (times < REPLAY_SECONDS)
        return indices, is_online, times - phases - self._offset_seconds


class _Device(NamedTuple):
    start: "array[float]"
    end: "array[float]"
    period: float


def read_periodic_trace(path: Path, max_gap_seconds: float) -> PeriodicTrace:
    starts, ends, device_periods = zip(
        *read_devices(path, ("active", "inactive", "finish_time"), _parse_record), strict=True
    )
    user = np.arange(len(starts), dtype=np.int32).repeat(list(map(len, starts)))
    start, end = (np.frombuffer(b"".join(times)) for times in (starts, ends))
    del starts, ends
    if not (np.isfinite(start).all() and np.isfinite(end).all()):
        raise InputError("active and inactive must be finite, but contain NaN or Infinity.")
    reversed_count, periods = int((end < start).sum()), _round_to_ticks(np.array(device_periods))
    # FedScale takes the clock modulo finish_time, so it never reaches a time outside that range.
    start, end = (_round_to_ticks(times.clip(0, periods[user])) for times in (start, end))
    if not (is_valid := start < end).any():
        raise InputError("no device has an interval with a duration before its finish_time.")
    description = (
        f"The FedScale trace {path.name}: {is_valid.sum():,} intervals of {len(periods):,} "
        "devices, each replayed modulo its finish_time, one device a cell."
    )
    if skipped_count := len(is_valid) - is_valid.sum():
        description += f" Intervals without a duration are skipped: {skipped_count:,}."
    if reversed_count:
        log_warning(
            f"{path}: intervals that end before they start are skipped: {reversed_count:,}."
        )
    user, start, end = user[is_valid], start[is_valid], end[is_valid]
    return PeriodicTrace(user, start, end, periods, description, max_gap_seconds)


def _parse_record(record: Record) -> _Device:
    start, end = record["active"], record["inactive"]
    if not (isinstance(start, array) and isinstance(end, array)):
        raise InputError("active and inactive must be lists of seconds.")
    if len(start) != len(end):
        raise InputError(f"active has {len(start):,} values, but inactive has {len(end):,}.")
    return _Device(start, end, get_number(record, "finish_time", 1, REPLAY_SECONDS))


def _round_to_ticks(seconds: Seconds) -> Seconds:
    return np.rint(seconds * TICKS_PER_SECOND) / TICKS_PER_SECOND
