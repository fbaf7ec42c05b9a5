import pytest

from wattflower import RunError


def test_mixing_unsent_model_is_rejected(run_experiment, write_plugin):
    source = """
class Invalid(GossipStrategy):
    def send(self, r): return r.edges[r.edges.senders != 4]
    def mix(self, r, arrived): return super().mix(r, r.edges)
"""
    with pytest.raises(RunError, match="node 0 mixes in the model of node 4"):
        run_experiment(write_plugin("Invalid", source))


def test_second_slot_doubles_traffic_and_does_not_affect_first(run_experiment, write_plugin):
    source = 'class TwoSlots(GossipStrategy):\n    slots = ("model", "unused")'
    single, double = run_experiment("dpsgd"), run_experiment(write_plugin("TwoSlots", source))
    assert double.summary.bytes == 2 * single.summary.bytes
    assert double.rounds.loss.iloc[-1] == pytest.approx(single.rounds.loss.iloc[-1])
