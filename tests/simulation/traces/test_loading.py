import tomllib
from datetime import datetime

import numpy as np
import pytest
import tomli_w
from pydantic import ValidationError

from wattflower.config.network import TraceOptions

THREE_DAYS = "user,cell,start,end\nann,a,2014-06-21 10:00,2014-06-24 10:00\n"


@pytest.mark.parametrize("trace", ["synthetic-wlan", "traces/june.csv"])
@pytest.mark.parametrize("start", ["random", 3600, datetime(2014, 6, 21, 10), "2014-06-21 10:00"])
def test_options_round_trip_through_toml(trace, start, tmp_path):
    table = {"trace": trace, "trace-start": start, "trace-dates": "day-first"}
    options = TraceOptions.model_validate(table, context=tmp_path)
    assert options.trace == (tmp_path / trace if "/" in trace else trace)
    assert (
        TraceOptions.model_validate(tomllib.loads(tomli_w.dumps(options.dump_table()))) == options
    )


def test_invalid_start_error_lists_the_valid_forms():
    with pytest.raises(ValidationError, match=r"'noon' should be a number of seconds, .* 'random'"):
        TraceOptions(trace_start="noon")


@pytest.mark.parametrize("start", [86_400, "2014-06-22T10:00:00", "2014-06-22T18:00:00+08:00"])
def test_trace_is_shifted_to_the_configured_start(start, write_file, load_trace):
    assert load_trace(write_file(THREE_DAYS), trace_start=start).end_seconds == 2 * 86_400


def test_random_start_leaves_one_day_if_possible(write_file, load_trace):
    path = write_file(THREE_DAYS)
    durations = [
        load_trace(path, seed=seed, trace_start="random").end_seconds for seed in [*range(30), 0]
    ]
    assert 86_400 <= min(durations) < 2 * 86_400 < max(durations) <= 3 * 86_400
    assert durations[0] == durations[-1]
    assert load_trace(write_file("user,start,end\n1,0,60"), trace_start="random").end_seconds == 60


def test_start_outside_the_trace_is_rejected(write_file, get_load_error):
    path = write_file(THREE_DAYS)
    span = "spans 2014-06-21 10:00:00 to 2014-06-24 10:00:00"
    assert span in get_load_error(path, trace_start="2014-06-21T09:00:00")
    assert "spans 0 to 259,200 s" in get_load_error(path, trace_start=259_200)
    assert "has no dates" in get_load_error("synthetic", trace_start="2014-06-21T09:00:00")


def test_file_is_cached_until_it_changes(write_file, load_trace, caplog):
    path = write_file(THREE_DAYS + "bob,a,,\n")
    for seed in range(3):
        load_trace(path, seed=seed, trace_start=seed)
    assert caplog.text.count("Rejected rows") == 1
    assert load_trace(write_file(THREE_DAYS.replace("24", "22"))).end_seconds == 86_400


@pytest.mark.parametrize(
    ("gap_seconds", "expected_offline_time"), [(None, 100), (89, 100), (90, 300)]
)
def test_gaps_are_bridged_up_to_the_limit(
    load_trace, write_file, gap_seconds, expected_offline_time
):
    sessions = "1,a,0,100\n1,c,10,20\n1,b,190,300\n1,b,391,400\n2,b,0,400\n3,b,410,420"
    trace = load_trace(
        write_file(f"user,cell,start,end\n{sessions}"), trace_gap_seconds=gap_seconds
    )
    assert trace.get_offline_times(np.array([0, 1]), 0).tolist() == [expected_offline_time, 400]
    # During a bridged gap, the user is already in its next cell.
    assert trace.count_cell_users(np.array([1]), 150).tolist() == [1 + (gap_seconds == 90)]
    assert trace.get_online_users(405).tolist() == []
    assert ("bridged" in trace.description) == bool(gap_seconds)


def test_synthetic_trace_is_not_bridged_and_says_so(load_trace):
    bridged, original = load_trace("synthetic", trace_gap_seconds=90), load_trace("synthetic")
    np.testing.assert_equal(bridged.arrays, original.arrays)
    assert (
        bridged.description
        == f"{original.description} Its handovers have no gaps, so none is bridged."
    )
