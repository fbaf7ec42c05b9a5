"""SkipTrain with relay's running average, as an ablation that isolates the effect of averaging."""

import numpy as np
from scipy.sparse import block_diag, csr_array, eye_array

from wattflower import Edges, GossipRound, Watch

from .averaging import PolyakAveraging
from .skiptrain import SkipTrain


class AveragedSkipTrain(PolyakAveraging, SkipTrain):
    """As skiptrain, but each node's result is a running average, which it never sends."""

    full_name = "SkipTrain with a running average"

    def sent_slots(self) -> tuple[str, ...]:
        return ("model",)

    def mix(self, r: GossipRound, arrived: Edges) -> csr_array:
        mixing = block_diag([super().mix(r, arrived), eye_array(r.nodes)])
        return self.build_averaging_matrix(np.isin(np.arange(r.nodes), r.online), r.index) @ mixing

    def watch(self, r: GossipRound) -> Watch:
        return Watch(np.arange(r.nodes), "average")
