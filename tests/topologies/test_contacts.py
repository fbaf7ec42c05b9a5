import gzip

import pytest

from wattflower.errors import InputError
from wattflower.topologies.contacts import load_contact_graph

#: A chain of four people, 5-7-9-11, whose edges are in the windows 0, 0 and 1, and 5.
CHAIN = "1100\t11\t9\n1000\t5\t7\n1000\t9\t7\n1000\t7\t9\n1020\t7\t9\n"


def format_chain(header, row_format):
    rows = (line.split() for line in CHAIN.splitlines())
    return header + "".join(f"\n{row_format.format(*row, n=n)}" for n, row in enumerate(rows))


FORMATS = {
    "index and day": format_chain(",contact_time,day,id1,id2", "{n},{0},1,{1},{2}"),
    "pandas default names": format_chain(",0,1,2", "{n},{0},{1},{2}"),
    "named index": format_chain("id,moment,who,whom", "{n},{0},{1},{2}"),
    "duplicate unused columns": format_chain("t,i,j,role,role", "{0},{1},{2},A,B"),
    "interleaved attributes": format_chain("t,i,Ci,j,Cj", "{0},{1},A,{2},B"),
    "numbered attributes": format_chain("class1,class2,x,y,Time (s)", "A,B,{1},{2},{0}"),
    "unknown time last": format_chain("user_a,user_b,moment", "{1},{2},{0}"),
    "published": CHAIN,
    "with classes": CHAIN.replace("\n", "\t1A\t2B\n"),
    "header": "t,i,j\n" + CHAIN.replace("\t", ","),
    "time last": "a b time\n11 9 1100\n5 7 1000\n9 7 1000\n7 9 1020\n",
    "title": "Who met whom\t\t\n\n" + CHAIN,
    "unnormalized names": CHAIN.replace("\t7\t", "\tZoe\u0301\xa0B\t").replace("\t7", "\tZoé B"),
    "comment": "% Who met whom in 2016\n" + CHAIN + "1040\t5\t5\n",
}


@pytest.fixture
def build_graph(tmp_path):
    def build_graph(text=CHAIN, node_count=4, seed=0, **options):
        (tmp_path / "tij.dat").write_text(text)
        return load_contact_graph(node_count, seed, tmp_path / "tij.dat", **options)

    return build_graph


def list_windows(graph):
    seconds, windows = 0, []
    while links := graph.links(len(windows), seconds):
        windows.append((links.from_seconds, links.until_seconds, len(links.pairs)))
        seconds = links.until_seconds
    return windows


@pytest.mark.parametrize("text", FORMATS.values(), ids=FORMATS)
def test_rounds_iterate_over_non_empty_windows(text, build_graph):
    assert list_windows(build_graph(text)) == [(0, 20, 2), (20, 40, 1), (100, 120, 1)]


def test_similar_names_log_a_warning(build_graph, caplog):
    build_graph("0 ann bob\n20 Ann bob\n", node_count=3)
    assert "people that look alike stay separate: Ann, ann" in caplog.text


def test_longer_window_deduplicates_pairs(build_graph):
    assert list_windows(build_graph(window=60)) == [(0, 60, 2), (60, 120, 1)]


def test_late_round_uses_the_current_window(build_graph):
    chain = build_graph()
    assert [chain.links(1, seconds).from_seconds for seconds in (25, 40)] == [20, 100]
    degrees = chain.overall().degree
    assert sorted(degree for _, degree in degrees) == [1, 1, 2, 2]
    assert [degrees[node] for node in chain.links(1, 25).pairs[0]] == [2, 2]


def test_time_starts_at_the_first_contact_between_sampled_people(build_graph):
    triangle = "0 a b\n50 b c\n50 c b\n90 a c\n110 a c\n130 a c\n"
    outcomes = {
        tuple(list_windows(build_graph(triangle, node_count=2, seed=seed))) for seed in range(12)
    }
    assert outcomes == {((0, 20, 1),), ((0, 20, 1), (20, 40, 1), (40, 60, 1))}


@pytest.mark.parametrize(
    ("text", "node_count", "message"),
    [
        (CHAIN, 5, "data.clients is 5, but the file has 4 people"),
        ("0 1 1\n0 2 2\n", 2, "the 2 sampled people have no contacts"),
        ("1480486100000 1 2\n", 2, "seem to be milliseconds"),
        ("2024030908 1 2\n2024030909 1 2\n", 2, "or dates in the format"),
        ("i,j,time_ms\n1,2,500\n", 2, "Set topology.time-column"),
        (",11,12\n20,11,12\n", 2, "row 1, column 1: the value is missing"),
        ("t,i,j\n0,ann,\n20,ann,bob\n", 2, "row 2, j: the value is missing"),
        ("1 2\n2 3\n", 2, "Write a time and two people"),
        (CHAIN + "#VALUE!\t5\t7\n", 4, "row 6, column 1: '#VALUE!' is not a number"),
    ],
)
def test_invalid_file_is_rejected(text, node_count, message, build_graph):
    with pytest.raises(InputError, match=f"^topology.path: .*tij.dat: .*{message}"):
        build_graph(text, node_count)


def test_real_conference_trace_matches_its_rows(real_data):
    path = real_data / "traces" / "tij_WS16.dat.gz"
    rows = [
        tuple(map(int, line.split())) for line in gzip.decompress(path.read_bytes()).splitlines()
    ]
    conference = load_contact_graph(138, 0, path)
    assert conference.overall().number_of_edges() == len({frozenset(row[1:]) for row in rows})
    windows = list_windows(conference)
    assert [start + 1480486100 for start, _, _ in windows] == sorted({row[0] for row in rows})
    assert sum(pairs for *_, pairs in windows) == 153_371


@pytest.mark.parametrize(
    ("header", "row_format", "columns"),
    [
        ("", "{n} {0} {1} {2}", ("2", "3", "4")),
        ("t i j", "{n} {0} {1} {2}", ("2", "3", "4")),
        ("", "{1} {2} {0}", ("3", "1", "2")),
        ("", "{1} {2} 1 {0}", ("4", "1", "2")),
        ("t,room,who,whom", "{0},3,{1},{2}", (None, "who", "whom")),
        ("end_time,start_time,i,j", "2000,{0},{1},{2}", ("start_time", None, None)),
    ],
)
def test_ambiguous_columns_require_the_column_options(header, row_format, columns, build_graph):
    text = format_chain(header, row_format)
    with pytest.raises(InputError, match=r"Set topology\.time-column, topology\.source-column"):
        build_graph(text)
    options = dict(zip(("time_column", "source_column", "target_column"), columns, strict=True))
    assert list_windows(build_graph(text, **options)) == [(0, 20, 2), (20, 40, 1), (100, 120, 1)]
