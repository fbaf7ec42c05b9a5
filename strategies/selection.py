"""Energy-aware client selection, after Oort (arXiv 2010.06081). Open in Drainakis et al. 2023."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from wattflower import Nodes, ServerRound, ServerStrategy

from .battery_priority import compute_battery_priority


class ClientSelection(ServerStrategy):
    selection: Literal["random", "energy"] = "random"
    """`energy` favours clients with a high loss per joule and a high charge."""

    def select(self, r: ServerRound) -> Nodes:
        if self.selection == "random":
            return super().select(r)
        # Weighted sampling without replacement, so that no client is excluded permanently.
        keys = -np.log(r.lots("selection", r.online)) / self.compute_utility(r)[r.online]
        return np.sort(r.online[np.argsort(keys)[: self.clients_per_round]])

    def compute_utility(self, r: ServerRound) -> NDArray[np.float64]:
        """Return the sampling weights. A client that has not trained gets the maximum loss."""
        costs, max_loss = r.expected, np.nanmax(np.r_[r.losses, 1e-9])
        losses = np.nan_to_num(r.losses, nan=max_loss).clip(1e-9)
        sample_counts = np.array([r.train.samples(size) for size in r.samples.tolist()])
        joules = costs.train_joules + costs.send_joules + costs.receive_joules + 1e-12
        return np.asarray(compute_battery_priority(r, joules) * losses * sample_counts / joules)
