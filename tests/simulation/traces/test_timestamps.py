"""Ambiguous timestamps and summary rows are read correctly, or rejected by key."""

import pytest


def format_sessions(*times):
    return "user,cell,start,end\n" + "".join(f"ann,a,{start},{end}\n" for start, end in times)


@pytest.mark.parametrize(
    ("start", "end", "options", "expected_hours"),
    [
        ("24-03-09 08:00", "24-03-10 08:00", {}, 24),
        ("24/02/28 08:00", "24/03/01 09:00", {}, 49),
        ("24-Mar-09 08:00", "24-Mar-10 08:00", {}, 24),
        ("24-03-09", "24-03-11", {}, 48),
        ("24-03-09 08:00", "24-03-09 10:00", {}, 2),
        ("21/06/14 08:00", "22/06/14 08:00", {}, 24),
        ("09-Mar-24 08:00", "10-Mar-24 08:00", {}, 24),
        ("12/31/13 23:00", "01/01/14 01:00", {}, 2),
        ("24-03-09 08:00", "24-03-10 08:00", {"trace_dates": "day-first"}, 365 * 24),
        ("24-03-09 08:00", "24-04-09 08:00", {"trace_dates": "year-first"}, 31 * 24),
        ("2024030923", "2024031001", {"trace_dates": "year-first"}, 2),
        ("20240229", "20240301", {"trace_dates": "year-first"}, 24),
        ("2024030908", "2024031808", {"trace_dates": "seconds"}, 0.25),
        ("202403092330", "202403100100", {}, 1.5),
        ("20240309233000", "20240310010000", {}, 1.5),
        ("20240309T233000Z", "20240310T020000+0100", {}, 1.5),
        ("20240309_2330", "20240310_0100", {}, 1.5),
        ("1403091200", "1403092100", {}, 0.25),
        ("2024999900", "2025003500", {}, 1),
        ("2024-03-09 11:30 PM", "2024-03-10 12:30:00 AM UTC", {}, 1),
        ("2024-03-09 23:00+01:00", "2024-03-09 24:00", {}, 2),
    ],
)
def test_session_duration(start, end, options, expected_hours, write_file, load_trace):
    trace = load_trace(write_file(format_sessions((start, end))), **options)
    assert trace.end_seconds == 3600 * expected_hours


@pytest.mark.parametrize(
    "times",
    [
        [("24-03-09 08:00", "24-04-09 08:00")],
        [("24-02-28 08:00", "24-02-29 08:00"), ("24-02-30 08:00", "24-03-01 08:00")],
        [("2024030908", "2024030910")],
        [("20240309", "20240310")],
        [("24030908", "24030910")],
        [("2403090800", "2403091000")],
    ],
)
def test_ambiguous_times_are_rejected_by_key(times, write_file, get_load_error):
    assert "Set network.trace-dates" in get_load_error(write_file(format_sessions(*times)))


def test_numeric_times_with_a_date_column(write_file, load_trace, get_load_error):
    path = write_file("user,date,start,end\nann,2024-03-09,0800,0930\nann,2024-03-10,0800,0900\n")
    assert "times of day for the column 'date'" in get_load_error(path)
    assert "network.date-column is set" in get_load_error(path, date_column="date")
    assert load_trace(path, trace_dates="seconds").end_seconds == 130


@pytest.mark.parametrize(
    ("times", "options", "expected_message"),
    [
        ([("2024-03-09", "2024-03-10")], {"trace_dates": "seconds"}, "times are not numbers"),
        ([("today", "now")], {}, "no row can be used"),
        ([(0, 5), (1, 5), (-1e300, 5)], {}, "seem to be milliseconds"),
    ],
)
def test_invalid_times_are_rejected(times, options, expected_message, write_file, get_load_error):
    assert expected_message in get_load_error(write_file(format_sessions(*times)), **options)


@pytest.mark.parametrize(
    "row",
    [
        ",Total,30,300",
        ",Grand Total,30,300",
        ",bob Total,20,200",
        "TOTAL:,2,30,300",
        ",Mean,15,150",
    ],
)
def test_summary_row_is_not_a_user(row, write_file, load_trace):
    trace = load_trace(write_file(f"id,user,start,end\n1,ann,10,100\n2,bob,20,200\n{row}\n"))
    assert (trace.user_count, trace.end_seconds) == (2, 190)
    assert "1 with a summary label such as Total (first at row 4 " in trace.description


def test_user_with_the_name_of_a_statistic_is_kept(write_file, load_trace):
    assert load_trace(write_file("user,start,end\nSum,0,5\nann,0,5\nSum,7,9\n")).user_count == 2
