"""Hybrid centralized and federated learning, which Drainakis et al. 2023 propose in section 4.4."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from wattflower import CloudTraining, Nodes, Search, ServerRound, Train, Upload

from .selection import ClientSelection

Share = Annotated[float, Field(ge=0, le=1)]
_SHARE_SEARCH = Search(choices=[0.25, 0.5, 0.75, "cheapest"])


class Hybrid(ClientSelection):
    """Each client uploads its raw data or trains. The cloud trains their mean on the uploads."""

    full_name = "hybrid centralized and federated learning"
    compressible: ClassVar[bool] = True

    upload_share: Annotated[Share | Literal["cheapest"], _SHARE_SEARCH] = "cheapest"
    """The fraction of clients that upload, or `cheapest`: each one for which that costs less."""

    def task(self, r: ServerRound, node: int) -> Train | Upload:
        if "uploaders" not in r.memory:
            r.memory["uploaders"] = set(np.flatnonzero(self.choose_uploaders(r)).tolist())
        return Upload() if node in r.memory["uploaders"] else r.train

    def cloud(self, r: ServerRound, arrived: Nodes) -> CloudTraining | None:
        return CloudTraining(arrived[r.held[arrived]], r.train)

    def count_training_clients(self, r: ServerRound) -> int | None:
        return r.nodes - int(self.choose_uploaders(r).sum())

    def choose_uploaders(self, r: ServerRound) -> NDArray[np.bool_]:
        """Return the mask of the clients that upload, which holds for the whole run."""
        if self.upload_share != "cheapest":
            ranks = r.generator("uploaders").permutation(r.nodes)
            return ranks < round(self.upload_share * r.nodes)
        # A shard is uploaded once, however often its client is selected.
        costs, use_count = r.expected, 1.0
        if r.rounds and not r.shards_once:
            use_count += (r.rounds - 1) * min(self.clients_per_round / r.nodes, 1)
        centralized_joules = costs.shard_upload_joules + use_count * costs.cloud_train_joules
        return centralized_joules < use_count * costs.federated_joules
