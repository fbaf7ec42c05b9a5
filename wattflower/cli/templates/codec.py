"""A codec that compresses model updates."""

from torch import Tensor

from wattflower import Codec


class Template(Codec):
    """Sends each value of an update as bfloat16."""

    def size_bytes(self, values: int) -> int:
        return 2 * values

    def roundtrip(self, change: Tensor) -> Tensor:
        return change.bfloat16().float()
