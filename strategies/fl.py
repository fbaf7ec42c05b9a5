"""Drainakis et al. 2023, section 3.6, where it is called FedAvg."""

from .selection import ClientSelection


class UniformFedAvg(ClientSelection):
    """The selected clients train the global model, and the server takes the unweighted mean."""

    full_name = "federated averaging with uniform weights"
    label = "uniform"

    def weight(self, samples: int) -> float:
        return 1
