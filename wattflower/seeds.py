"""Randomness as a function of (seed, purpose, round, node).

No generator state is shared, so no value depends on the strategy, worker count or execution order.
"""

from enum import StrEnum
from functools import lru_cache
from zlib import crc32

import numpy as np
from numpy.typing import NDArray


class Purpose(StrEnum):
    """Names a random stream. The values are hashed into seeds, so changing one changes results.

    Strategies, splits and synthetic traces name additional streams with plain strings.
    """

    SPLIT = "split"
    SHARD_SIZES = "sizes"
    PARTITION = "partition"
    SYNTHETIC_DATA = "synthetic"
    TRACE_START = "trace start"
    TRACE_USERS = "users"
    SHARD_ASSIGNMENT = "seats"
    SEND_RATE = "send"
    RECEIVE_RATE = "receive"
    TOPOLOGY = "topology"
    INITIAL_WEIGHTS = "initial weights"
    DATA_ORDER = "data order"
    DROPOUT = "dropout"
    EVALUATION = "evaluation"
    EVALUATED_NODES = "watched nodes"
    SELECTION = "selection"
    AGGREGATION = "aggregation"
    DISSEMINATION = "spreading"
    ASSUMED_LOSSES = "assumed losses"
    ASSUMED_SCORES = "assumed scores"
    COMPRESSION = "compressing"
    DITHER = "dither"
    DISTRIBUTION_DITHER = "distribution dither"


def create_generator(
    seed: int, purpose: str, round_index: int = 0, node: int = 0
) -> np.random.Generator:
    """Create an independent random stream. The cloud is `node` -1."""
    return np.random.default_rng([seed, crc32(purpose.encode()), round_index, node + 1])


@lru_cache  # Each message of a round derives the same seed.
def derive_seed(seed: int, purpose: str, round_index: int = 0, node: int = 0) -> int:
    """Return a 32-bit seed for another library."""
    return int(create_generator(seed, purpose, round_index, node).integers(2**32))


def draw_uniform(
    seed: int, purpose: str, round_index: int, *nodes: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Sample (0, 1) for each node or node pair, independently of the other entries of `nodes`."""
    bits = np.full(len(nodes[0]), derive_seed(seed, purpose, round_index), np.uint64)
    for column in nodes:
        # SplitMix64 (Steele, Lea and Flood 2014), which allows random access to its stream.
        bits += (column + 2).astype(np.uint64) * 0x9E3779B97F4A7C15
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
        bits ^= bits >> 31
    return ((bits >> 12) + 0.5) / 2**52
