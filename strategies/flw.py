"""McMahan et al. 2017, and Flower's FedAvg. Drainakis et al. 2023 call it FLw."""

from .selection import ClientSelection


class WeightedFedAvg(ClientSelection):
    """The selected clients train the global model, and the server weights them by sample count."""

    full_name = "federated averaging (FedAvg)"
    label = "weighted"

    def weight(self, samples: int) -> float:
        return samples
