"""Drainakis et al. 2023, section 4.6."""

from wattflower import CloudTraining, Nodes, ServerRound

from .cl import Centralized


class CentralizedUnshuffled(Centralized):
    """As cl, but the cloud iterates over the shards sequentially, without shuffling."""

    full_name = "centralized learning without shuffling"

    def cloud(self, r: ServerRound, arrived: Nodes) -> CloudTraining | None:
        return CloudTraining(arrived, r.train.changed(shuffle=False))
