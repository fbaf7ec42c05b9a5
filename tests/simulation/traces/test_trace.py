from math import inf

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from wattflower.simulation.traces.trace import Trace

#: User 0 has a handover from cell 0 to 1. User 1 has a session in cell 1 nested in one in cell 0.
SESSIONS = [(0, 1, 10, 20), (1, 0, 5, 30), (0, 0, 0, 10), (1, 1, 12, 15), (2, -1, 40, 50)]
USERS = np.arange(3)


def create_trace(sessions):
    return Trace(*zip(*sessions, strict=True))


def test_sessions_are_half_open_intervals():
    trace = create_trace(SESSIONS)
    assert (trace.user_count, trace.end_seconds) == (3, 50)
    online = [trace.get_online_users(seconds).tolist() for seconds in (0, 5, 10, 20, 30, 40, 50)]
    assert online == [[0], [0, 1], [0, 1], [1], [], [2], []]


def test_handover_does_not_end_the_online_interval():
    assert create_trace(SESSIONS).get_offline_times(USERS, 6).tolist() == [20, 30, 6]


def test_latest_open_session_determines_the_cell():
    trace = create_trace(SESSIONS)
    counts = [trace.count_cell_users(USERS, seconds).tolist() for seconds in (6, 11, 12, 15)]
    assert counts == [[2, 2, 1], [1, 1, 1], [2, 2, 1], [1, 1, 1]]


def test_earliest_online_time():
    trace = create_trace(SESSIONS)
    assert [trace.get_earliest_online_time(None, seconds) for seconds in (7, 30, 50)] == [
        7,
        40,
        inf,
    ]
    assert trace.get_earliest_online_time(np.array([1, 2]), 0) == 5
    assert trace.get_earliest_online_time(np.array([0, 1]), 30) == inf


def test_returned_times_round_trip_in_a_shifted_trace():
    starts = np.random.default_rng(0).uniform(1, 2, 200) + np.arange(200) * 1000
    trace = Trace(np.zeros(200), np.zeros(200), starts, starts + 0.1).shift_start(0.3)
    seconds = 0.0
    for _ in starts:
        seconds = trace.get_earliest_online_time(None, seconds)
        assert trace.get_online_users(seconds).tolist() == [0]
        (seconds,) = trace.get_offline_times(np.array([0]), seconds)
        assert trace.get_online_users(seconds).tolist() == []


def find_cell(sessions, user, seconds):
    """Return the cell of `user` at `seconds` by a linear scan, or None if it is offline."""
    open_sessions = [
        (start, end, cell)
        for session_user, cell, start, end in sessions
        if session_user == user and start <= seconds < end
    ]
    return max(open_sessions)[2] if open_sessions else None


SESSION = st.tuples(st.integers(0, 3), st.integers(-1, 2), st.integers(0, 20), st.integers(1, 12))


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(SESSION, min_size=1, max_size=25), st.integers(0, 5))
def test_queries_match_a_linear_scan(rows, offset):
    sessions = [(user, cell, start, start + length) for user, cell, start, length in rows]
    trace = create_trace(sessions).shift_start(offset)
    users, times = np.arange(4), range(35)
    cells = [[find_cell(sessions, user, time + offset) for user in users] for time in times]

    def find_offline_time(user, time):
        return next(later for later in times[time:] if cells[later][user] is None)

    def count_users(user, time):
        return 1 if cells[time][user] in (None, -1) else cells[time].count(cells[time][user])

    def find_online_time(user, time):
        return next((later for later in times[time:] if cells[later][user] is not None), inf)

    for time in times:
        online = [user for user in users if cells[time][user] is not None]
        assert trace.get_online_users(time).tolist() == online
        earliest = min(find_online_time(user, time) for user in users)
        assert trace.get_earliest_online_time(None, time) == earliest
        user_times = (time + 3 * users) % len(times)
        offline_times = list(map(find_offline_time, users, user_times))
        assert trace.get_offline_times(users, user_times).tolist() == offline_times
        counts = list(map(count_users, users, user_times))
        assert trace.count_cell_users(users, user_times).tolist() == counts
        earliest = min(map(find_online_time, users[2:], user_times[2:]))
        assert trace.get_earliest_online_time(users[2:], user_times[2:]) == earliest
