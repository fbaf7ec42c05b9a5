"""The queries that every availability trace answers."""

from abc import ABC, abstractmethod
from copy import copy
from math import ceil
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wattflower.data.label_encoding import Indices
from wattflower.simulation.traces.dates import DAY_SECONDS
from wattflower.simulation.traces.intervals import Seconds

UNKNOWN_CELL = -1
#: A binary fraction is subtracted and added back without rounding, so a time returned by one query
#: denotes the same timestamp in the next.
TICKS_PER_SECOND = 1024


class BaseTrace(ABC):
    """Users are numbered from 0, and `seconds` counts from the start of the run.

    It is a scalar, or has one value for each of `users`.
    """

    def __init__(self, user_count: int, end_seconds: float, description: str) -> None:
        self.user_count, self.end_seconds, self.description = user_count, end_seconds, description
        self._offset_seconds = 0.0

    @property
    @abstractmethod
    def arrays(self) -> list[NDArray[np.generic]]:
        """The arrays that are fingerprinted. Stored runs depend on their order and dtypes."""

    @property
    def max_random_start_seconds(self) -> float:
        return max(0, self.end_seconds - DAY_SECONDS)

    def shift_start(self, seconds: float) -> Self:
        """Return a copy for a run that starts `seconds` into the trace."""
        offset_seconds, shifted = ceil(seconds * TICKS_PER_SECOND) / TICKS_PER_SECOND, copy(self)
        shifted._offset_seconds += offset_seconds
        shifted.end_seconds -= offset_seconds
        return shifted

    def get_earliest_online_time(self, users: Indices | None, seconds: Seconds | float) -> float:
        """Return the first time from `seconds` at which any of `users` (None: all) is online."""
        users = np.arange(self.user_count) if users is None else users
        return float(self.get_next_online_times(users, seconds).min(initial=np.inf))

    @abstractmethod
    def get_online_users(self, seconds: float) -> Indices:
        """Return the sorted users that are online at `seconds`."""

    @abstractmethod
    def get_offline_times(self, users: Indices, seconds: Seconds | float) -> Seconds:
        """Return the first time from `seconds` at which each of `users` is offline."""

    @abstractmethod
    def get_next_online_times(self, users: Indices, seconds: Seconds | float) -> Seconds:
        """Return the first time from `seconds` at which each of `users` is online, or inf."""

    @abstractmethod
    def count_cell_users(self, users: Indices, seconds: Seconds | float) -> Indices:
        """Count the online users in the cell of each of `users`, or 1 for a user in no cell."""
