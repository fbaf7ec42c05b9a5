"""The value types that the data package returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wattflower.config.data import TextShape

if TYPE_CHECKING:
    from wattflower.data.preprocessing import TablePreprocessor

#: The dtypes of characters and of a tokenizer's ids. No other input has them.
TOKEN, TOKEN_ID = np.int16, np.int32


@dataclass(frozen=True)
class Samples:
    x: NDArray[Any]
    """Unnormalized inputs of shape (samples, features) or (samples, channels, height, width).

    The dtype is uint8 or float32, or float64 if float32 would lose precision. Text is
    (samples, window) class indices of dtype `TOKEN`, or a tokenizer's ids of dtype int32.
    """
    y: NDArray[Any]
    """Zero-based int64 class indices, or float32 of shape (samples, outputs).

    The floats are standardized regression targets, or the 0 and 1 of a multilabel task.
    """
    writers: NDArray[np.int64] | None = None
    """The index of each sample's writer within its split. Only held-out samples have it."""
    raw_checksums: NDArray[np.uint32] | None = None
    """For held-out samples whose encoding depends on the training rows: a hash of each raw row."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Samples":
        return Samples(**{name: a[rows] for name, a in vars(self).items() if a is not None})

    def compute_majority_fraction(self) -> float:
        """Return the accuracy of always predicting the most frequent class."""
        return float(np.bincount(self.y).max() / len(self))

    def round_to_float32(self) -> "Samples":
        return replace(self, x=self.x.astype(np.float32)) if self.x.dtype == np.float64 else self

    @staticmethod
    def join(shards: Sequence["Samples"]) -> "Samples":
        return Samples(np.concatenate([s.x for s in shards]), np.concatenate([s.y for s in shards]))


@dataclass(frozen=True)
class Scaling:
    """The model's input is (x - offset) / scale. Both broadcast against one sample.

    It is computed in their dtype: float32, or float64 if float32 would lose precision.
    """

    offset: NDArray[np.floating]
    scale: NDArray[np.floating]

    @staticmethod
    def create_identity() -> "Scaling":
        return Scaling(np.zeros(1, np.float32), np.ones(1, np.float32))


@dataclass(frozen=True)
class FederatedDataset:
    """A partitioned data set. Its shards, validation samples and test samples are disjoint."""

    shards: Sequence[Samples]
    """One non-empty shard per client."""
    validation: Samples
    """Shuffled, as `test` is, so that any slice is an unbiased sample."""
    test: Samples
    labels: tuple[str, ...]
    """The name of each output of the network: a class, a label or a regression target.

    Empty for `causal-lm`, whose outputs are the tokenizer's vocabulary.
    """
    scaling: Scaling
    bytes_per_sample: float
    description: str
    """The source, the partition and the held-out splits, for reports."""
    assumptions: tuple[str, ...] = ()
    """What an estimate assumed about a data set that was not downloaded."""
    source_checksum: str | None = None
    """The checksum of the samples in `data.path`, before splitting."""
    validation_window_indices: NDArray[np.int64] | None = None
    """For text: the index of each validation window, in text order."""
    window_overlap: int = 0
    """For text: windows whose indices differ by at most this may share a character."""
    target_scaling: Scaling | None = None
    """For regression: a target in the user's units is `y * scale + offset`, in float64."""
    preprocessor: "TablePreprocessor | None" = None
    """For a table: converts raw rows to the format of `Samples.x`."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        shape = self.test.x.shape[1:]
        return TextShape(shape) if self.test.x.dtype in (TOKEN, TOKEN_ID) else shape

    @property
    def size_bytes(self) -> int:
        sample_count = int(self.sizes.sum()) + len(self.validation) + len(self.test)
        return sample_count * self.shards[0].x[:1].nbytes

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        return np.array([len(shard) for shard in self.shards], np.int64)
