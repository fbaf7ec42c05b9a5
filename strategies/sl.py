"""Drainakis et al. 2023, section 4.6: standard machine learning, as a baseline."""

from typing import Annotated

import numpy as np
from pydantic import Field

from wattflower import CloudTraining, Nodes, Search, ServerRound

from .cl import Centralized


class StandardLearning(Centralized):
    """The cloud waits for most of the data, then trains on all uploaded shards in every round.

    If `r.shards_once` is set, it does so once, and then trains on new uploads as cl does.
    """

    full_name = "centralized learning after most data are uploaded"

    wait_for: Annotated[float, Field(gt=0, le=1), Search(0.1, 1)] = 0.8
    """The fraction of all samples that must arrive before training starts."""

    def cloud(self, r: ServerRound, arrived: Nodes) -> CloudTraining | None:
        if r.samples[r.held].sum() / r.samples.sum() < self.wait_for:
            return None
        if r.shards_once and r.memory.get("started"):
            return super().cloud(r, arrived)
        r.memory["started"] = True
        return CloudTraining(np.flatnonzero(r.held), r.train)
