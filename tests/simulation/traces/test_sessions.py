import gzip
from datetime import date, datetime, time

import numpy as np
import pytest
from openpyxl import Workbook

from wattflower.data.readers import tables

#: From 22:00, user 2 is online for three hours, over midnight. User 10 joins its cell for the
#: last hour, and user 30 has half an hour in no known cell.
SESSIONS = [
    ("10", "31.2/121.4", datetime(2014, 6, 22, 0), datetime(2014, 6, 22, 1)),
    ("2", "31.2/121.4", datetime(2014, 6, 21, 23), datetime(2014, 6, 22, 1)),
    ("30", "", datetime(2014, 6, 22, 0), datetime(2014, 6, 22, 0, 30)),
    ("2", "31.2/121.5", datetime(2014, 6, 21, 22), datetime(2014, 6, 21, 23, 30)),
]
HEADER = "user,cell,start,end"


def assert_matches_sessions(trace):
    users = np.arange(3)
    assert (trace.user_count, trace.end_seconds) == (3, 10_800)
    assert trace.get_offline_times(users, 0).tolist() == [10_800, 0, 0]
    assert trace.get_online_users(7199).tolist() == [0]
    assert trace.get_offline_times(users, 7200).tolist() == [10_800, 10_800, 9000]
    assert trace.count_cell_users(users, 7200).tolist() == [2, 2, 1]


def format_table(header=HEADER, row="{u},{c},{s},{e}", sessions=SESSIONS):
    """Format each session with the template `row`: u is the user, c the cell, s and e the times."""
    return "\n".join([header, *(row.format(u=u, c=c, s=s, e=e) for u, c, s, e in sessions), ""])


def format_dated_table(time_format):
    return format_table(row=f'{{u}},{{c}},"{{s:{time_format}}}","{{e:{time_format}}}"')


SECONDS = f"{HEADER}\n10,a,7200.5,10800.5\n2,a,3600.5,10800.5\n30,,7200.5,9000.5\n2,b,0.5,5400.5\n"
FORMATS = {
    "Shanghai's export": format_table(
        "start_time,end_time,location,user_id",
        "{s.day}/6/2014 {s.hour}:{s:%M},{e.day}/6/2014 {e.hour}:{e:%M},{c},{u}",
    ),
    "Wifidog": format_table(
        "conn_id,timestamp_in,node_id,timestamp_out,user_id", "7,{s},{c},{e},{u}"
    ),
    "reversed": format_table(sessions=SESSIONS[::-1]),
    "Windows": "\ufeff" + format_table().replace(",", ";").replace("\n", "\r\n"),
    "title": "Sessions, June\n\n" + format_table("User ID,Cell,Start Time,End Time"),
    "ISO": format_dated_table("%Y-%m-%dT%H:%M:%S.000Z"),
    "American": format_dated_table("%m/%d/%y %I:%M %p"),
    "German": format_dated_table("%d.%m.%Y %H:%M"),
    "month names": format_dated_table("%b %d, %Y %H:%M"),
    "bare midnights": format_table().replace(" 00:00:00", ""),
    "zones": format_table().replace("2014-06-21 22:00:00", "2014-06-22T03:30:00+05:30"),
    "times of day": format_table(f"date,{HEADER}", "{s:%Y%m%d},{u},{c},{s:%H:%M},{e:%H:%M}"),
    "two dates": format_table(
        f"start date,end date,{HEADER}", "{s:%Y-%m-%d},{e:%Y-%m-%d},{u},{c},{s:%H:%M},{e:%H:%M}"
    ),
    "seconds": SECONDS,
    "decimal commas": SECONDS.replace(",", ";").replace(".", ","),
}


@pytest.mark.parametrize("text", FORMATS.values(), ids=FORMATS)
def test_all_formats_give_the_same_sessions(text, write_file, load_trace):
    trace = load_trace(write_file(text))
    assert_matches_sessions(trace)
    assert trace.description == "The trace sessions.csv: 4 sessions of 3 users."


def test_compressed_file_is_read_in_chunks(tmp_path, load_trace, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 2)
    text = FORMATS["Wifidog"] + "\n\n\n7,0,a,1,2,surplus\n"
    (tmp_path / "wifidog.csv.gz").write_bytes(gzip.compress(text.encode()))
    trace = load_trace(tmp_path / "wifidog.csv.gz")
    assert_matches_sessions(trace)
    assert "1 with more values than the header (first at row 9 " in trace.description


def test_custom_column_names(write_file, load_trace):
    path = write_file(
        format_table("Who,Mast,On,From,To", "{u},{c},{s:%d %B %Y},{s:%H:%M},{e:%H:%M}")
    )
    names = {"user": "who", "cell": "MAST", "date": "On", "start": "from", "end": "to"}
    assert_matches_sessions(
        load_trace(path, **{f"{role}_column": name for role, name in names.items()})
    )


def write_workbook(path, rows):
    workbook = Workbook()
    workbook.active.append(["Notes on the data"])
    sheet = workbook.create_sheet("June")
    for row in rows:
        sheet.append(row)
    workbook.create_sheet("Empty")
    workbook.save(path)


def test_directory_with_both_shanghai_formats(tmp_path, write_file, load_trace, caplog):
    times = ["month", "date", "start time", "end time"]
    joined_rows = [[*times, "location(latitude/lontitude)", "user id"]]
    for user, cell, start, end in SESSIONS[:1]:
        joined_rows.append([201406, start.day, start, end, cell, user])
    split_rows = [[*times, "latitude", "longitude", "user id"]]
    for user, cell, start, end in SESSIONS[1:]:
        coordinates = map(float, cell.split("/")) if cell else [None] * 2
        split_rows.append([201406, start.day, start, end, *coordinates, user])
    write_workbook(tmp_path / "data_6.1~6.15.xlsx", joined_rows)
    write_workbook(tmp_path / "data_6.16~6.30.xlsx", split_rows)
    write_file("The source of the data", "README.md")
    write_file("lock file", "~$data_6.1~6.15.xlsx")
    assert_matches_sessions(load_trace(tmp_path))
    assert "skipped: README.md" in caplog.text
    assert "skipped: Sheet" in caplog.text


def test_workbook_with_dates_and_times_of_day(tmp_path, load_trace):
    rows = [["user", "date", "start", "end"], ["ann", date(2014, 2, 1), time(23), time(0, 30)]]
    write_workbook(tmp_path / "night.xlsx", rows)
    assert load_trace(tmp_path / "night.xlsx").end_seconds == 5400


def test_rejected_rows_are_counted_by_cause(write_file, load_trace, caplog):
    invalid_rows = [
        ",a,2014-06-21 10:00,2014-06-21 11:00",
        "4,a,2014-02-31 10:00,2014-06-21 11:00",
        "4,a,17,2014-06-21 11:00",
        "4,a,2014-06-21 10:00,",
        "4,a,2014-06-21 10:00,0000-00-00 00:00:00",
        "4,a,2014-06-21 10:00,2014-06-21 25:00",
        "4,a,2014-06-21 10:00,2014-06-21 09:00",
        "4,a,2014-06-21 10:00,2014-06-21 10:00",
    ]
    trace = load_trace(write_file(format_table() + "\n".join(invalid_rows), "s.csv"))
    assert_matches_sessions(trace)
    assert trace.description in caplog.text
    assert trace.description.endswith(
        "Rejected rows: 3 with a missing or unreadable end (first at row 9 of s.csv); "
        "2 with a missing or unreadable start (first at row 7 of s.csv); "
        "1 with no user (first at row 6 of s.csv); "
        "1 with an end before the start (first at row 12 of s.csv); "
        "1 with zero duration (first at row 13 of s.csv)."
    )


@pytest.mark.parametrize("offset", range(3))
def test_long_row_is_rejected_at_a_chunk_boundary(offset, write_file, load_trace, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 300)
    text = f"{HEADER}\n" + "1,a,0,9\n" * (298 + offset) + "2,Main St,5,10,20\n1,a,0,9\n"
    trace = load_trace(write_file(text))
    assert (trace.user_count, trace.end_seconds) == (1, 9)
    assert f"more values than the header (first at row {300 + offset} " in trace.description


AMBIGUOUS_ROW = "\nann,a,01/02/2014 0:00,02/02/2014 0:00\n"


def test_date_order_comes_from_option_other_rows_or_export_format(write_file, load_trace, tmp_path):
    def get_duration_days(path, **options):
        return load_trace(path, **options).get_offline_times(np.array([0]), 0)[0] / 86_400

    path = write_file(HEADER + AMBIGUOUS_ROW)
    assert get_duration_days(path, trace_dates="day-first") == 1
    assert get_duration_days(path, trace_dates="month-first") == 31
    write_file(f"{HEADER}\nbob,a,03/30/2014 0:00,03/30/2014 1:00", "later.csv")
    assert get_duration_days(tmp_path) == 31
    assert (
        get_duration_days(write_file("user_id,location,start_time,end_time" + AMBIGUOUS_ROW)) == 1
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("user,start,end\nann,0,5\n", "has no cells, so no congestion"),
        (f"{HEADER}\nann,,0,5\nbob,,0,5\n", "has no cells, so no congestion"),
        (f"{HEADER}\nann,a,0,5\nAnn,a,0,5\n", "look alike stay separate: Ann, ann"),
        (f"{HEADER}\nann,a,0,5\nann,a.,5,9\n", "look alike stay separate: a, a."),
        ("user_id,location,start_time,end_time" + AMBIGUOUS_ROW, "are read day first"),
    ],
)
def test_ambiguous_input_logs_a_warning(text, expected_message, write_file, load_trace, caplog):
    load_trace(write_file(text))
    assert expected_message in caplog.text


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "the file is empty"),
        (HEADER, "there are no sessions"),
        (HEADER + AMBIGUOUS_ROW, "may have the day or the month first. Set network.trace-dates"),
        (f"{HEADER}\n1,a,21/6/2014,6/22/2014", "'21/6/2014' has the day first, but '6/22/2014'"),
        (f"{HEADER}\n1,a,10:00,11:00", "times of day need network.date-column"),
        (f"{HEADER}\n1,a,1403344920000,1403344980000", "seem to be milliseconds"),
        (f"{HEADER}\n1,a,41811.43,41811.5", "seem to be spreadsheet serial dates"),
        ("user;start;end\n1;5;1.500,5", "'1.500,5'. Numbers need one mark only"),
        ("usr,start,end\n1,0,5", "user-column must name each session's user. Did you mean 'usr'?"),
        ("who,from,to\n1,0,5", "Choose from: who, from, to"),
    ],
)
def test_invalid_table_is_rejected_with_a_hint(text, expected_message, write_file, get_load_error):
    path = write_file(text)
    message = get_load_error(path)
    assert message.startswith(f"network.trace: {path}: ")
    assert expected_message in message


def test_invalid_path_or_column_is_rejected_with_a_suggestion(write_file, get_load_error, tmp_path):
    assert "has no file that ends in .csv" in get_load_error(tmp_path)
    path = write_file(format_table())
    assert "no column is called 'cel'. Did you mean 'cell'?" in get_load_error(
        path, cell_column="cel"
    )
    assert f"Did you mean {path}?" in get_load_error(tmp_path / "session.csv")
    assert "Did you mean 'synthetic-lte'?" in get_load_error("synthetic_lte")
    write_file("not a workbook", "broken.xlsx")
    assert f"{tmp_path}: broken.xlsx: " in get_load_error(tmp_path)
