"""Message compression, for server and gossip strategies."""

from math import ceil
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from wattflower import Codec, Search


def none() -> None:
    """Uncompressed float32 models."""


class TopK(Codec):
    """Top-k sparsification: the largest values of the model delta are sent, with their indices."""

    share: Annotated[float, Field(gt=0, le=1), Search(0.01, 0.5, log=True)] = 0.1
    """The fraction of the values that a message contains."""

    def size_bytes(self, values: int) -> int:
        """Encode the indices as integers or as a bitmap, whichever is smaller."""
        kept_count = ceil(self.share * values)
        return 4 * kept_count + ceil(min(kept_count * (values - 1).bit_length(), values) / 8)

    def roundtrip(self, change: Tensor) -> Tensor:
        indices = change.abs().topk(ceil(self.share * len(change)), sorted=False).indices
        return torch.zeros_like(change).index_copy_(0, indices, change[indices])


class EightBit(Codec):
    """Blockwise quantization: each value of the model delta is rounded to 8 bits."""

    block: Annotated[int, Field(gt=0, le=2**31)] = 1024
    """The number of values per scale factor."""

    def size_bytes(self, values: int) -> int:
        return values + 4 * ceil(values / self.block)

    def roundtrip(self, change: Tensor) -> Tensor:
        block = min(self.block, len(change))
        blocks = torch.nn.functional.pad(change, (0, -len(change) % block)).view(-1, block)
        scales = (blocks.abs().amax(1, keepdim=True) / 127).clamp_min(torch.finfo().tiny)
        return (blocks / scales).round_().mul_(scales).view(-1)[: len(change)]


BUILT_IN = {"none": none, "top-k": TopK, "8-bit": EightBit, "int8": EightBit}
