import gzip
import json
import pickle
import shlex
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wattflower.errors import InputError
from wattflower.simulation.traces.capacity import load_capacities
from wattflower.simulation.traces.fedscale import CONVERSION_COMMAND
from wattflower.simulation.traces.periodic import REPLAY_SECONDS, PeriodicTrace

DEVICES = {
    "10": {"active": [], "inactive": [], "finish_time": 100},
    "1": {"active": [0, 40, 90], "inactive": [10, 40, 100], "finish_time": 100, "model": "A"},
    "2": {"active": [20, 140], "inactive": [50, 170], "finish_time": 150},
}
ALL_USERS = np.arange(3)


@pytest.fixture
def write_json(write_file):
    return lambda document: write_file(json.dumps(document), "trace.json")


def is_active(record, seconds):
    phase = seconds % record["finish_time"]
    return any(a <= phase < b for a, b in zip(record["active"], record["inactive"], strict=True))


def test_each_device_is_replayed_modulo_its_finish_time(load_trace, write_json):
    trace = load_trace(write_json(DEVICES))
    assert "4 intervals of 3 devices" in trace.description
    assert "skipped: 1." in trace.description
    assert trace.get_online_users(40).tolist() == [1]
    # Device 1 continues into its next period, and device 2's interval is cut at finish_time.
    assert trace.get_offline_times(ALL_USERS, 295).tolist() == [310, 300, 295]
    assert trace.get_next_online_times(ALL_USERS, 310).tolist() == [390, 320, np.inf]
    assert trace.get_earliest_online_time(None, 310) == 320
    assert trace.count_cell_users(ALL_USERS, 295).tolist() == [1, 1, 1]


def test_replay_ends_after_a_year(load_trace, write_json):
    always_online = {"1": {"active": [0], "inactive": [100], "finish_time": 100}}
    trace = load_trace(write_json(always_online), trace_start=1000)
    assert trace.get_offline_times(np.array([0]), 5).tolist() == [REPLAY_SECONDS - 1000]
    assert trace.get_earliest_online_time(None, REPLAY_SECONDS - 1000) == np.inf


def test_random_start_is_within_the_longest_period(load_trace, write_json):
    traces = [load_trace(write_json(DEVICES), seed=s, trace_start="random") for s in range(20)]
    starts = [REPLAY_SECONDS - trace.end_seconds for trace in traces]
    assert 0 <= min(starts) < 100 < max(starts) <= 150


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    sessions=st.lists(st.tuples(*(st.integers(0, n) for n in (2, 19, 9))), min_size=1, max_size=8),
    max_gap=st.integers(0, 6),
    offset=st.integers(0, 30),
)
def test_queries_match_a_table_of_every_second(sessions, max_gap, offset):
    periods = np.array([20, 23, 31])
    user, start, extra_seconds = np.array(sessions).T
    end = np.minimum(start + 1 + extra_seconds, periods[user])
    trace = PeriodicTrace(user, start * 1.0, end * 1.0, periods * 1.0, "", max_gap)
    trace = trace.shift_start(offset)
    for index, period in enumerate(periods):
        record = {"active": start[user == index], "inactive": end[user == index]}
        record["finish_time"] = period
        states = "".join(str(int(is_active(record, t))) for t in range(offset - 40, 200))
        for gap in [*range(1, max_gap + 1)] * 2:  # Twice, since adjacent matches overlap.
            states = states.replace(f"1{'0' * gap}1", "1" * (gap + 2))
        states, times = states[40:-10], np.arange(70)
        for state, query in (("0", trace.get_offline_times), ("1", trace.get_next_online_times)):
            expected = [states.find(state, time) for time in times]
            actual = query(np.full(70, index), times * 1.0)
            assert np.where(actual < 1000, actual, -1).tolist() == expected


def test_real_traces(load_trace, real_data):
    path = real_data / "traces" / "fedscale_availability.json"
    trace, records = load_trace(path), json.loads(path.read_text())
    assert "6,296 intervals of 100 devices" in trace.description
    for seconds in range(0, 30 * 86_400, 99_991):
        expected = [int(key) - 1 for key, record in records.items() if is_active(record, seconds)]
        assert trace.get_online_users(seconds).tolist() == expected
    capacities = load_capacities(path.with_name("fedscale_device_capacity.json"))
    assert capacities.inference_seconds_per_sample[:3].tolist() == [0.153, 0.039, 0.022]
    assert len(capacities.bytes_per_second) == 100


@pytest.mark.parametrize(
    "settings", [{"strategy.name": "relay"}, {"strategy.name": "fl", "protocol": "drainakis"}]
)
def test_run_waits_for_the_first_interval(run_experiment, write_json, settings):
    record = {"active": [500], "inactive": [900], "finish_time": 1000}
    settings = settings | {"network.trace": write_json(dict.fromkeys("123456", record))}
    summary = run_experiment("fl", settings | {"network.trace-start": 1950}, estimate=True).summary
    assert 550 < summary.sim_seconds < 600


def test_compressed_json_is_read(load_trace, tmp_path):
    (path := tmp_path / "trace.JSON.gz").write_bytes(gzip.compress(json.dumps(DEVICES).encode()))
    assert load_trace(path).user_count == 3


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"active": [20]}, "device '2': active has 1 values, but inactive has 2"),
        ({"active": ["20", "140"]}, "device '2': active and inactive must be lists of seconds"),
        ({"active": [np.nan, 140]}, "must be finite"),
        ({"finish_time": 0}, "device '2': finish_time is 0, not a number from 1 to"),
        ({"inactive": [20, 100]}, "no device has an interval"),
    ],
)
def test_invalid_record_is_rejected(get_load_error, write_json, changes, expected_message):
    assert expected_message in get_load_error(write_json({"2": DEVICES["2"] | changes}))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('{"1": {"computation": 1, "communication": 1}}', "device '1' has no active"),
        ('{"1": {}, "1": {}}', "'1' is given twice"),
        ("[]", "there are no devices"),
        ('{"1": {"active": [', "not valid JSON"),
    ],
)
def test_other_json_is_rejected(get_load_error, write_file, text, expected_message):
    assert expected_message in get_load_error(write_file(text, "trace.json"))


def test_table_options_are_rejected(get_load_error, write_json):
    assert "network.user-column applies" in get_load_error(write_json(DEVICES), user_column="id")


def test_pickle_is_rejected_with_the_documented_conversion(get_load_error, tmp_path):
    record = {"computation": np.float64(20), "communication": np.float64(8000)}
    devices = OrderedDict({10: record | {"computation": np.int64(50)}, 9: record})
    (path := tmp_path / "client_device_capacity").write_bytes(pickle.dumps(devices))
    assert CONVERSION_COMMAND in get_load_error(path)
    with pytest.raises(InputError, match=r"^device.path: .* never unpickled"):
        load_capacities(path)
    assert CONVERSION_COMMAND in (Path(__file__).parents[3] / "docs" / "data.md").read_text()
    subprocess.run([sys.executable, *shlex.split(CONVERSION_COMMAND)[1:], path], check=True)
    capacities = load_capacities(path.with_suffix(".json"))
    assert capacities.inference_seconds_per_sample.tolist() == [0.02, 0.05]
    assert capacities.bytes_per_second.tolist() == [1e6, 1e6]


@pytest.mark.parametrize("value", [0, -1, "20", None, True, np.inf])
def test_invalid_capacity_is_rejected(write_json, value):
    with pytest.raises(InputError, match="device '7': communication is"):
        load_capacities(write_json({"7": {"computation": 20, "communication": value}}))
