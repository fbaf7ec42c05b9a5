import networkx as nx
import numpy as np
import pytest

from wattflower.errors import InputError
from wattflower.topologies.file import load_graph

#: A triangle with one pendant node.
EDGES = [(0, 1), (0, 2), (1, 2), (2, 3)]

FORMATS = {
    "from 0": "0 1\n0 2\n1 2\n2 3\n",
    "from 1": "1,2\n1,3\n2,3\n3,4",
    "numeric order": "10\t100\n2\t9\n9\t10\n2\t10\n",
    "names": "ann bob\nann cy\nbob cy\ncy dee\n",
    "unnormalized names": "Ase\u0301,Bo  Ek\nAs\u00e9,Cy\nBo\xa0Ek,Cy\u200b\nCy,Dee\n",
    "quoted names": '"a a" "b b"\n"a a" "c c"\n"b b" "c c"\n"c c" "d d"\n',
    "numbered names": "n1,n2\nn1,n3\nn2,n3\nn3,n10\n",
    "a node called source": "source,a\nsource,b\na,b\nsource,z\n",
    "names and numbers": "hub 1\nhub 2\nhub leaf\n1 2\n",
    "both directions": "0 1\n1 0\n0 2\n2 0\n1 2\n2 3\n3 3\n",
    "weights": "0;1;0,5\n0;2;1,5\n1;2;1\n2;3;2\n",
    "one weight": "0 1 0.5\n0 2\n1 2\n2 3\n",
    "comments": "# Nodes: 4, edges: 4\n% sym\n0 1 # first\n\n0  2\n1\t2\n2 3\n",
    "Windows": "\ufeffSource;Target\r\n0;1\r\n0;2\r\n;\r\n1;2\r\n2;3\r\n",
    "pandas": ",weight,source,target\n0,9,0,1\n1,9,0,2\n2,9,1,2\n3,9,2,3\n",
    "title": "Links of lab 3, by day, in May\n\n0 1\n0 2\n1 2\n2 3\n",
    "pandas index": ",node_a,node_b\n0,0,1\n1,0,2\n2,1,2\n3,2,3\n",
    "pandas default names": ",0,1\n0,0,1\n1,0,2\n2,1,2\n3,2,3\n",
    "pandas saved twice": ",Unnamed: 0,x,y\n0,0,0,1\n1,1,0,2\n2,2,1,2\n3,3,2,3\n",
    "header equals node names": ",a,b\n7,a,b\n5,a,c\n5,b,c\n9,c,d\n",
    "R write.csv": '"","V1","V2"\n"1",0,1\n"2",0,2\n"3",1,2\n"4",2,3\n',
    "edge id": "edge_id,left,right\n0,0,1\n1,0,2\n2,1,2\n3,2,3\n",
    "weight first": "Weight (kg),left,right\n3,0,1\n2,0,2\n1,1,2\n0,2,3\n",
    "fractions first": "strength,left,right\n0.5,0,1\n2,0,2\n1,1,2\n3,2,3\n",
    "reordered": "x,ToNodeId,FromNodeId\n3,0,1\n2,0,2\n1,1,2\n0,2,3\n",
    "duplicate unused columns": "u,v,x,x\n0,1,5,5\n0,2,5,5\n1,2,5,5\n2,3,5,5\n",
    "title above weights": "Edge list\n0 1 2\n0 2 2\n1 2 3\n2 3 1\n",
    "node count": "4\n0 1\n0 2\n1 2\n2 3\n",
    "node count in CSV": "4,\n1,2\n1,3\n2,3\n3,4\n",
    "both counts": "4 4\n0 1\n0 2\n1 2\n2 3\n",
    "counts on two rows": "4\n4\n0 1\n0 2\n1 2\n2 3\n",
    "Matrix Market": "%%MatrixMarket matrix coordinate\n4 4 4\n2 1\n3 1\n3 2\n4 3\n",
    "first edge resembles counts": "4 3\n1 2\n1 3\n2 3\n",
    "weighted Matrix Market": "4 4 4\n2 1 1\n3 1 2\n3 2 1\n4 3 7\n",
    "nodes called u and v": "s t\ns u\nt u\nu v\n",
    "custom header": "i,j\n0,1\n0,2\n1,2\n2,3\n",
    "custom header above names": "Our lab\nleft,right\nann,bob\nann,cy\nbob,cy\ncy,dee\n",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "edges.txt"


def read_edges(path):
    graph = load_graph(4, 0, path)
    assert (type(graph), list(graph)) == (nx.Graph, [0, 1, 2, 3])
    return list(graph.edges)


@pytest.mark.parametrize("text", FORMATS.values(), ids=FORMATS)
def test_every_edge_list_format_gives_the_same_graph(text, path):
    path.write_bytes(text.encode())
    assert read_edges(path) == EDGES


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("graph.edgelist", nx.write_edgelist),
        ("graph.edgelist.gz", nx.write_edgelist),
        ("graph.csv", lambda graph, path: nx.write_edgelist(graph, path, delimiter=",")),
        ("graph.txt", nx.write_weighted_edgelist),
        ("graph.txt", lambda graph, path: np.savetxt(path, list(graph.edges()))),
        ("graph.gml", nx.write_gml),
        ("graph.gml.gz", nx.write_gml),
        ("graph.gexf", nx.write_gexf),
        ("graph.adjlist", nx.write_adjlist),
        ("graph.GraphML", nx.write_graphml),
    ],
)
def test_files_written_by_libraries_are_read(name, write, tmp_path):
    graph = nx.MultiDiGraph(EDGES[::-1])
    graph.add_edge(1, 0, weight=2.5, colour="dark red")
    write(graph, tmp_path / name)
    assert read_edges(tmp_path / name) == EDGES


def test_graphml_keeps_isolated_nodes(tmp_path):
    graph = nx.Graph(EDGES[:3])
    graph.add_node(3)
    nx.write_graphml(graph, tmp_path / "graph.graphml")
    assert read_edges(tmp_path / "graph.graphml") == EDGES[:3]


@pytest.mark.parametrize(
    ("format_name", "message"),
    [
        ("weights", "column 3 is not used"),
        ("both directions", "self-loops are ignored, at 3"),
        ("custom header above names", "the edges start at row 3"),
    ],
)
def test_ignored_content_logs_a_warning(format_name, message, path, caplog):
    path.write_text(FORMATS[format_name])
    read_edges(path)
    assert message in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1\n1 2\n", "data.clients is 4, but the graph has 3 nodes"),
        ("# nothing\n", "the file is empty"),
        ("source,target\n", "there are no edges"),
        ("source,target,weight\n0,,1\n2,,3\n", "row 2, target: the value is missing"),
        ("0\n1\n", "there are no edges"),
        ("0,1\n1,\n2,3\n", "row 2, column 2: the value is missing"),
        ("5\n0 1\n1 2\n2 3\n", "data.clients is 4, but row 1 gives a node count of 5"),
        ("4 3\n1 2\n2 3\n2 4\n", "row 1 may be an edge, or the node and edge counts"),
        ("0 1 2\n1 2\n2 3\n", "lists of neighbours, or edges with weights"),
        ("0 1 2 3\n1 2\n2 3\n", "not a matrix or lists of neighbours"),
    ],
)
def test_invalid_edge_list_is_rejected(text, message, path):
    path.write_text(text)
    with pytest.raises(InputError, match=f"^topology.path: .*edges.txt: .*{message}"):
        load_graph(4, 0, path)


def test_similar_node_names_log_a_warning(path, caplog):
    path.write_text("Ann bob\nann bob\nbob cy\n")
    load_graph(4, 0, path)
    assert "nodes that look alike stay separate: Ann, ann" in caplog.text


def test_missing_or_corrupt_file_is_reported(tmp_path):
    (tmp_path / "graph.graphml").write_text("<graphml><node")
    with pytest.raises(InputError, match=r"graph\.graphml: ParseError"):
        load_graph(4, 0, tmp_path / "graph.graphml")
    with pytest.raises(InputError, match=r"Did you mean .*graph\.graphml"):
        load_graph(4, 0, tmp_path / "grahp.graphml")


@pytest.mark.parametrize("header", ["", "x y z\n", '"from" "to"\n'])
def test_ambiguous_columns_require_the_column_options(header, path):
    path.write_text(header + "0 0 1\n1 0 2\n2 1 2\n3 2 3\n")
    with pytest.raises(InputError, match=r"Set topology\.source-column and topology\.target-"):
        load_graph(4, 0, path)
    assert list(load_graph(4, 0, path, "2", "3").edges) == EDGES


def test_column_options_select_by_name_or_number(path):
    path.write_text("Near End,x,Far End\n0,3,1\n0,2,2\n1,1,2\n2,0,3\n")
    assert list(load_graph(4, 0, path, "near_end", "Far End").edges) == EDGES
    with pytest.raises(InputError, match=r"target-column: .* Did you mean 'far-end'"):
        load_graph(4, 0, path, "near_end", "far")
    for columns in (["x"], ["x", "2"]):
        with pytest.raises(InputError, match="two different node columns"):
            load_graph(4, 0, path, *columns)


def test_ring_with_unit_weights_is_not_mistaken_for_an_index(path):
    path.write_text("0 1 1\n1 2 1\n2 3 1\n3 0 1\n")
    assert read_edges(path) == [(0, 1), (0, 3), (1, 2), (2, 3)]


@pytest.mark.parametrize("labels", [["Bern", "Köln", "Oslo", "Rome"], ["z", "None", "None", "a"]])
def test_gml_with_parallel_edges_or_duplicate_labels(labels, tmp_path):
    nodes = [f'node [ id {index} label "{label}" ]' for index, label in enumerate(labels)]
    links = [f"edge [ source {u} target {v} ]" for u, v in [*EDGES, (2, 0), (2, 3)]]
    path = tmp_path / "zoo.gml"
    path.write_text("\n".join(['Creator "x"', "graph", "[", *nodes, *links, "]"]))
    assert read_edges(path) == EDGES
    with pytest.raises(InputError, match=r"a \.gml file has no topology\.source-column"):
        load_graph(4, 0, path, "1", "2")
