from types import SimpleNamespace

import numpy as np

from wattflower.strategies import Adaptive


def test_node_backs_off_on_loss_plateau_and_stops_on_low_battery():
    """Node 0's loss decreases, node 1's does not, and node 2's charge falls to 5% in round 3."""
    memory, losses, training_rounds = {}, np.full(3, np.nan), {0: [], 1: [], 2: []}
    for index in range(18):
        battery = np.array([np.inf, 100, 100 if index < 3 else 5])
        r = SimpleNamespace(index=index, nodes=3, online=np.arange(3), memory=memory, train=None)
        r.losses, r.battery_joules = losses, battery
        for node in Adaptive(longest_rest=4).train(r):
            losses[node] = 1 + index / 1000 if node == 1 else 0.9**index
            training_rounds[node].append(index)
    assert training_rounds == {0: list(range(18)), 1: [0, 1, 3, 6, 11, 16], 2: [0, 1, 2]}
