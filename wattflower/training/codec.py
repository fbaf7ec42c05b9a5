"""Lossy compression of model updates."""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from wattflower.config.options import Options
from wattflower.models.builder import Model


class Codec(Options):
    """A compression scheme for weight updates. Its fields are its options."""

    consensus_step: Annotated[float, Field(gt=0, le=1)] | None = None
    """The step size of gossip averaging. By default it is smaller for coarser compression."""

    @abstractmethod
    def size_bytes(self, values: int) -> int:
        """Return the message size for `values` numbers, including indices and scales."""

    @abstractmethod
    def roundtrip(self, change: Tensor) -> Tensor:
        """Encode the flat update `change`, and return what the receiver decodes."""


class ModelCodec:
    """A codec bound to a model. Buffers stay uncompressed, or a variance could become negative."""

    def __init__(self, codec: Codec, model: Model) -> None:
        self.codec, self._trainable_mask = codec, model.layout.trainable_mask
        trainable_count = int(self._trainable_mask.sum())
        self._uncompressed_count = len(self._trainable_mask) - trainable_count
        uncompressed_bytes = self._uncompressed_count * torch.float32.itemsize
        self.size_bytes = codec.size_bytes(trainable_count) + uncompressed_bytes

    @cached_property
    def consensus_step(self) -> float:
        """The default is q / (2 - q), where the codec preserves a fraction q of a squared norm.

        CHOCO-SGD's step is proportional to q (Koloskova et al. 2019). The constant is empirical:
        about q / 2 for coarse messages, rising to 1 for lossless ones.
        """
        if self.codec.consensus_step:
            return self.codec.consensus_step
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            probe = torch.randn(int(self._trainable_mask.sum()))
            decoded = self.codec.roundtrip(probe.clone())
        # The squared cosine also applies to unbiased codecs, whose error may exceed the input.
        fraction = torch.cosine_similarity(probe, decoded, dim=0).item() ** 2
        return float(f"{fraction / (2 - fraction):.2g}")  # Rounded, so that all processors agree.

    def roundtrip(self, change: Tensor) -> Tensor:
        if not self._uncompressed_count:
            return self.codec.roundtrip(change)
        mask = self._trainable_mask.to(change.device)
        return torch.masked_scatter(change, mask, self.codec.roundtrip(change[mask]))
