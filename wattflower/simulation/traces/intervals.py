"""Converts sessions, which may overlap, to cell intervals, which do not.

A cell interval is a user's time in one cell. Adjacent cell intervals form an online interval.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# NumPy sorts complex numbers by real part, then imaginary part. With a user or cell as the real
# part and a time as the imaginary part, one binary search covers many timelines without rounding.
type TimeKeys = NDArray[np.complex128]
type Seconds = NDArray[np.float64]
type Integers = NDArray[np.signedinteger]
type Mask = NDArray[np.bool_]


def create_time_keys(ids: Integers | Seconds, seconds: Seconds | float) -> TimeKeys:
    keys = ids.astype(np.complex128)
    keys.imag = seconds
    return keys


def find_latest(sorted_keys: TimeKeys, queries: TimeKeys) -> Integers:
    """Return the index of the last of `sorted_keys` at or before each of `queries`, or -1."""
    return sorted_keys.searchsorted(queries, "right") - 1


class LatestKeyCache:
    """`find_latest` for users. The clock advances little, so most previous results still hold."""

    def __init__(self, sorted_keys: TimeKeys, user_count: int) -> None:
        self._keys, self._indices = sorted_keys, np.zeros(user_count, np.int64)

    def find_indices(self, users: Integers, queries: TimeKeys) -> Integers:
        keys, indices = self._keys, self._indices.take(users, mode="clip")
        is_stale = (queries < keys[indices]) | (queries >= keys.take(indices + 1, mode="clip"))
        is_stale |= indices < 0
        indices[is_stale] = find_latest(keys, queries[is_stale])
        self._indices.put(users, indices, mode="clip")
        return indices


@dataclass(frozen=True)
class CellIntervals:
    starts: TimeKeys
    """The user and the start time, sorted."""
    cells: Integers
    offline_times: Seconds
    """The end of the enclosing online interval."""
    is_first: Mask
    """Whether the cell interval starts an online interval."""

    def compute_end_times(self) -> Seconds:
        end_times = self.offline_times.copy()
        np.copyto(end_times[:-1], self.starts.imag[1:], where=~self.is_first[1:])
        return end_times


def build_intervals(
    user: Integers, cell: Integers, start: Seconds, end: Seconds, max_gap_seconds: float = 0
) -> CellIntervals:
    """Take the cell from a user's open session that started last, or on a tie the longest one.

    A session that follows a gap of at most `max_gap_seconds` is extended back over that gap.
    """
    order = _sort_sessions(user, cell, start, end)
    starts, cell, end = create_time_keys(user[order], start[order]), cell[order], end[order]
    del order
    max_ends = create_time_keys(starts.real, end)
    np.maximum.accumulate(max_ends, out=max_ends)
    is_first = np.r_[True, starts[1:] > max_ends[:-1]]
    if max_gap_seconds:
        is_bridged = is_first[1:] & (starts[1:] <= max_ends[:-1] + 1j * max_gap_seconds)
        np.copyto(starts[1:], max_ends[:-1], where=is_bridged)
        is_first[1:] &= ~is_bridged
    offline_times = max_ends.imag[np.roll(is_first, -1)][is_first.cumsum() - 1]
    nested = np.flatnonzero(end < max_ends.imag)
    del max_ends

    # When a nested session ends, its user returns to the cell of a session that is still open.
    returns = np.sort(create_time_keys(starts.real[nested], end[nested]))
    previous = find_latest(starts, returns)
    cell = np.insert(cell, previous + 1, cell[_find_open(end, nested, previous, returns.imag)])
    offline_times = np.insert(offline_times, previous + 1, offline_times[previous])
    del end
    starts = np.insert(starts, previous + 1, returns)
    return CellIntervals(starts, cell, offline_times, np.insert(is_first, previous + 1, False))


def _sort_sessions(user: Integers, cell: Integers, start: Seconds, end: Seconds) -> Integers:
    """Order by `user`, `start`, `end` and `cell`. A lexsort of only the ties is 3 times faster."""
    if ((user[1:] > user[:-1]) | (user[1:] == user[:-1]) & (start[1:] > start[:-1])).all():
        return np.arange(len(user))
    order = start.argsort()
    order = order[user[order].argsort(kind="stable")]
    equals_next = (np.diff(start[order]) == 0) & (np.diff(user[order]) == 0)
    is_tied = np.r_[equals_next, False] | np.r_[False, equals_next]
    ties = order[is_tied]
    order[is_tied] = ties[np.lexsort((cell[ties], end[ties], start[ties], user[ties]))]
    return order


def _find_open(end: Seconds, nested: Integers, max_indices: Integers, seconds: Seconds) -> Integers:
    """Return the last session up to each of `max_indices` that ends after each of `seconds`."""
    # Pointer jumping finds each nested session's enclosing session in logarithmic time.
    enclosing = np.arange(-1, len(end) - 1)
    while len(nested := nested[end[enclosing[nested]] <= end[nested]]):
        enclosing[nested] = enclosing[enclosing[nested]]
    indices, pending = max_indices.copy(), np.arange(len(max_indices))
    while len(pending := pending[end[indices[pending]] <= seconds[pending]]):
        indices[pending] = enclosing[indices[pending]]
    return indices
