import pytest

from wattflower.runtime.placement import ClusterNode, Placement, filter_usable_nodes, place_workers


@pytest.mark.parametrize(
    ("nodes", "worker_count", "placements"),
    [
        (
            [ClusterNode("head", 0), ClusterNode("a", 2), ClusterNode("b", 1)],
            None,
            [(1, "a"), (1, "b"), (1, "a")],
        ),
        ([ClusterNode("a", 64)], None, [(8, "a")] * 8),
        ([ClusterNode("a", 64), ClusterNode("b", 64)], 3, [(1, "a"), (1, "b"), (1, "a")]),
        ([ClusterNode("a", 64), ClusterNode("b", 8, gpus=2)], None, [(4, "b", 1)] * 2),
    ],
)
def test_place_workers(nodes, worker_count, placements):
    assert place_workers(filter_usable_nodes(nodes, "auto"), worker_count) == [
        Placement(*placement) for placement in placements
    ]
