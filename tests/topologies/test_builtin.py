import networkx as nx
import pytest

import wattflower
from wattflower.strategy_api.topology import Topology

SETTINGS = {"strategy.name": "dpsgd", "data.name": "synthetic", "data.clients": 4, "rounds": 1}


def build_graph(name, node_count, seed=0, **options):
    config = wattflower.load({"topology": {"name": name, **options}}).topology
    edges = Topology(config, node_count, seed).edges
    directed = nx.DiGraph(zip(edges.senders.tolist(), edges.receivers.tolist(), strict=True))
    assert len(edges) == 2 * nx.Graph(directed).number_of_edges()
    return nx.Graph(directed)


@pytest.mark.parametrize(
    ("name", "node_count", "options", "expected_degrees"),
    [
        ("regular", 100, {}, [6] * 100),
        ("regular", 3, {}, [2] * 3),
        ("regular", 60, {"degree": 57}, [57] * 60),
        ("regular", 40, {"degree": 2}, [2] * 40),
        ("ring", 5, {}, [2] * 5),
        ("ring", 2, {}, [1, 1]),
        ("line", 4, {}, [1, 2, 2, 1]),
        ("star", 4, {}, [3, 1, 1, 1]),
        ("torus", 12, {}, [4] * 12),
        ("complete", 5, {}, [4] * 5),
        ("exponential", 16, {}, [7] * 16),
        ("small-world", 20, {"rewire": 0, "degree": 4}, [4] * 20),
        ("erdos-renyi", 5, {"probability": 1}, [4] * 5),
    ],
)
def test_node_degrees(name, node_count, options, expected_degrees):
    graph = build_graph(name, node_count, **options)
    assert [graph.degree[node] for node in range(node_count)] == expected_degrees


def test_exponential_offsets_are_powers_of_two():
    assert sorted(build_graph("exponential", 16)[0]) == [1, 2, 4, 8, 12, 14, 15]


def test_scale_free_graph_adds_links_edges_per_node():
    assert build_graph("scale-free", 50, links=2).number_of_edges() == 2 * 48


@pytest.mark.parametrize("name", ["regular", "erdos-renyi", "small-world", "scale-free"])
def test_random_graphs_depend_on_the_seed(name):
    assert (
        build_graph(name, 30).edges
        == build_graph(name, 30).edges
        != build_graph(name, 30, seed=1).edges
    )


@pytest.mark.parametrize(
    ("name", "node_count", "options", "message"),
    [
        ("regular", 5, {"degree": 3}, "3 or the node count, 5, must be even"),
        ("regular", 6, {"degree": 6}, "6 nodes cannot each have 6"),
        ("regular", 6, {"degree": 1}, "disconnected.* 3 parts"),
        ("erdos-renyi", 50, {"probability": 0.001}, "disconnected"),
        ("torus", 7, {}, "not 1 by 7"),
        ("torus", 12, {"rows": 5}, "5 does not divide the node count, 12"),
        ("small-world", 5, {}, "cannot each have 6"),
        ("scale-free", 3, {}, "3 must be less than the node count, 3"),
    ],
)
def test_infeasible_or_disconnected_graph_is_rejected(name, node_count, options, message):
    with pytest.raises(wattflower.InputError, match=message):
        build_graph(name, node_count, **options)


def test_run_reports_the_spectral_gap(run_experiment):
    result = run_experiment("dpsgd", {"topology.name": "ring"})
    assert result.summary.gossip["spectral_gap"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("node_count", [1, 2])
def test_default_graph_supports_one_or_two_nodes(run_experiment, node_count):
    result = run_experiment("skiptrain-pl", {"data.clients": node_count})
    assert result.summary.bytes == 2 * 2444 * 2 * (node_count - 1)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("contacts", "window", 1e-300),
        ("contacts", "window", 1e308),
        ("erdos-renyi", "probability", 1e-320),
        ("regular", "degree", 10**9),
        ("small-world", "degree", 10**9),
        ("scale-free", "links", 10**9),
        ("torus", "rows", 10**9),
    ],
)
def test_out_of_range_option_is_rejected_by_key(name, key, value, tmp_path):
    settings = SETTINGS | {"topology.name": name, f"topology.{key}": value}
    if name == "contacts":
        settings["topology.path"] = tmp_path / "contacts.txt"
    with pytest.raises(wattflower.InputError, match=rf"topology\.{key}"):
        wattflower.estimate({}, settings, out=tmp_path / "run", progress=False)


def test_column_numbers_may_be_integers(tmp_path):
    (tmp_path / "edges.txt").write_text("0 0 1\n1 0 2\n2 0 3\n")
    columns = {"topology.source-column": 2, "topology.target-column": 3}
    settings = SETTINGS | columns | {"topology.path": tmp_path / "edges.txt"}
    result = wattflower.estimate({}, settings, out=tmp_path / "run", progress=False)
    sent_bytes = result.ledger.query("activity == 'send'").groupby("node").bytes.sum()
    assert (sent_bytes / sent_bytes.min()).tolist() == [3, 1, 1, 1]
