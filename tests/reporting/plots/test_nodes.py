from dataclasses import replace

import numpy as np

from wattflower.reporting.plots.nodes import plot_topology


def test_client_statistics_store_graph_and_class_counts(run_experiment):
    settings = {"topology.name": "ring", "data.partition": "classes", "data.clients": 10}
    clients = run_experiment("dpsgd", settings).client_statistics
    assert sorted(clients.edges[clients.edges[:, 0] == 0, 1]) == [1, 9]
    assert (clients.class_counts > 0).sum(1).max() == 2
    assert list(clients.class_counts.sum(1)) == sorted(clients.samples, reverse=True)


def test_directed_edges_and_large_graph_are_plotted(run_experiment):
    ring = run_experiment("dpsgd", {"topology.name": "ring"}).client_statistics
    directed = replace(ring, edges=np.array([[0, 1], [1, 0], [1, 2], [2, 3], [3, 4], [4, 5]]))
    links, arrows, _ = plot_topology(directed, np.arange(6.0), "").axes[0].collections
    assert (len(links.get_segments()), arrows.N) == (1, 4)
    large = run_experiment("dpsgd", {"topology.name": "ring", "data.clients": 400}, estimate=True)
    assert (large.folder / "clients.npz").stat().st_size < 3000
    figure = plot_topology(large.client_statistics, large.energy_breakdown.client_joules, "")
    assert set(figure.axes[0].collections[0].get_offsets()[:, 0]) == {2}
