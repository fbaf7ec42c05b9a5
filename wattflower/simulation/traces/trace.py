"""Indexes sessions to find online users, their offline times and the load of their cells."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from wattflower.data.label_encoding import Indices
from wattflower.simulation.traces.base import UNKNOWN_CELL, BaseTrace
from wattflower.simulation.traces.intervals import (
    CellIntervals,
    Integers,
    LatestKeyCache,
    Mask,
    Seconds,
    build_intervals,
    create_time_keys,
    find_latest,
)


class OnlineIntervalIndex:
    """Divides time into buckets, and lists the online intervals that overlap each bucket.

    Four times as many intervals start in a bucket as are open on average. Few intervals therefore
    span two buckets, and a query scans about five times its result, whatever the trace's length.
    """

    def __init__(self, intervals: CellIntervals) -> None:
        self._intervals, starts, ends = intervals, intervals.starts.imag, intervals.offline_times
        indices = np.flatnonzero(intervals.is_first).astype(np.int32)
        self._start_times = np.sort(starts[indices])
        mean_ended_count = np.sort(ends[indices]).searchsorted(self._start_times, "right").mean()
        mean_open_count = (len(indices) + 1) / 2 - mean_ended_count
        self._bucket_times = np.unique(self._start_times[:: int(4 * mean_open_count) + 1])

        first = self._bucket_times.searchsorted(starts[indices], "right").astype(np.int32) - 1
        spans = self._bucket_times.searchsorted(ends[indices]).astype(np.int32) - first
        # Rows are intervals and columns are buckets. Transposing sorts by bucket in linear time.
        rows = np.insert(spans.cumsum(dtype=np.int32), 0, 0)
        columns = np.arange(rows[-1], dtype=np.int32) + (first - rows[:-1]).repeat(spans)
        by_bucket = csr_array((np.ones(len(columns), bool), columns, rows)).tocsc()
        self._offsets, self._indices = by_bucket.indptr, indices[by_bucket.indices]

    def get_online_users(self, seconds: float) -> Indices:
        bucket = max(0, int(self._bucket_times.searchsorted(seconds, "right")) - 1)
        indices = self._indices[self._offsets[bucket] : self._offsets[bucket + 1]]
        starts = self._intervals.starts.take(indices)
        is_open = (starts.imag <= seconds) & (seconds < self._intervals.offline_times.take(indices))
        return np.asarray(starts.real[is_open], np.int64)

    def get_next_start_time(self, seconds: float) -> float:
        index = self._start_times.searchsorted(seconds)
        return float(self._start_times[index]) if index < len(self._start_times) else np.inf


class Trace(BaseTrace):
    """One or more non-empty sessions [start, end), indexed so that a query is a binary search."""

    def __init__(
        self,
        user: ArrayLike,
        cell: ArrayLike,
        start: ArrayLike,
        end: ArrayLike,
        description: str = "",
        max_gap_seconds: float = 0,
    ) -> None:
        user, cell = np.asarray(user, np.int32), np.asarray(cell, np.int32)
        start, end = np.asarray(start, np.float64), np.asarray(end, np.float64)
        self._intervals = intervals = build_intervals(user, cell, start, end, max_gap_seconds)
        self._index = OnlineIntervalIndex(intervals)
        self._departures = create_time_keys(intervals.cells, intervals.compute_end_times())
        self._departures.sort()
        self._arrivals = create_time_keys(intervals.cells, intervals.starts.imag)
        self._arrivals.sort()
        user_count = int(intervals.starts[-1].real) + 1
        super().__init__(user_count, float(intervals.offline_times.max()), description)
        self._latest_starts = LatestKeyCache(intervals.starts, user_count)

    @property
    def arrays(self) -> list[NDArray[np.generic]]:
        intervals = self._intervals
        return [intervals.starts, intervals.cells, intervals.offline_times, self._departures]

    def get_online_users(self, seconds: float) -> Indices:
        return self._index.get_online_users(seconds + self._offset_seconds)

    def get_offline_times(self, users: Indices, seconds: Seconds | float) -> Seconds:
        indices, is_online = self._locate_intervals(users, seconds)
        offline_times = self._intervals.offline_times[indices] - self._offset_seconds
        return np.where(is_online, offline_times, seconds)

    def get_next_online_times(self, users: Indices, seconds: Seconds | float) -> Seconds:
        indices, is_online = self._locate_intervals(users, seconds)
        following = self._intervals.starts.take(indices + 1, mode="clip")
        has_next = (following.real == users) & (following.imag > seconds + self._offset_seconds)
        next_times = np.where(has_next, following.imag - self._offset_seconds, np.inf)
        return np.where(is_online, seconds, next_times)

    def get_earliest_online_time(self, users: Indices | None, seconds: Seconds | float) -> float:
        if users is not None:
            return super().get_earliest_online_time(users, seconds)
        if len(self.get_online_users(time := float(seconds))):
            return time
        return self._index.get_next_start_time(time + self._offset_seconds) - self._offset_seconds

    def count_cell_users(self, users: Indices, seconds: Seconds | float) -> Indices:
        indices, is_online = self._locate_intervals(users, seconds)
        cells = self._intervals.cells[indices]
        # Sorted queries share their search paths, which halves the time for many users.
        order, counts = cells.argsort(), np.empty_like(indices)
        keys = create_time_keys(cells, seconds + self._offset_seconds)[order]
        # Both terms include all intervals of lower-numbered cells, which cancel.
        counts[order] = find_latest(self._arrivals, keys) - find_latest(self._departures, keys)
        return np.where(is_online & (cells != UNKNOWN_CELL), counts, 1)

    def _locate_intervals(self, users: Indices, seconds: Seconds | float) -> tuple[Integers, Mask]:
        """Return each user's last cell interval that has started, and whether it is online."""
        keys = create_time_keys(users, seconds + self._offset_seconds)
        starts, indices = self._intervals.starts, self._latest_starts.find_indices(users, keys)
        is_same_user = (indices >= 0) & (starts.real[indices] == users)
        return indices, is_same_user & (keys.imag < self._intervals.offline_times[indices])
