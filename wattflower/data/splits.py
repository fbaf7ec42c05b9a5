"""Selects the rows that are held out for validation and testing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from wattflower.data.label_encoding import Indices, rank_within_groups
from wattflower.errors import InputError

#: BatchNorm cannot train on one sample.
MIN_SHARD_SIZE = 2
HELD_OUT_WRITERS = "held-out writers"

#: The fraction to hold out, by split name.
type Fractions = Mapping[str, float]


@dataclass(frozen=True)
class Split:
    """Disjoint, shuffled row indices of a data set."""

    train: Indices
    held_out: Mapping[str, Indices]
    description: str
    """The origin of the held-out rows, for reports."""


@dataclass(frozen=True)
class SplitGenerators:
    rng: np.random.Generator
    test_rng: np.random.Generator | None = None
    """If set, it alone determines the test split."""

    def permute_items(self, count: int, test_count: int, from_end: bool = False) -> Indices:
        """Return a permutation whose first `test_count` items, or last, become the test split."""
        if not self.test_rng:
            return self.rng.permutation(count)
        order = self.test_rng.permutation(count)
        self.rng.shuffle(order[test_count:])
        return order[::-1] if from_end else order


def count_test_items(total: int, fractions: Fractions) -> int:
    return _count_held_out(total, fractions).get("test", 0)


def hold_out_samples(sample_count: int, fractions: Fractions, generators: SplitGenerators) -> Split:
    rows = generators.permute_items(sample_count, count_test_items(sample_count, fractions))
    return _hold_out(rows, np.arange(sample_count), fractions)


def hold_out_suffixes(rows: Indices, writers: Indices, overlap: int, fractions: Fractions) -> Split:
    """Hold out `fractions` from the end of each writer's text, after gaps of `overlap` windows.

    `rows` are all windows of some writers, shuffled. `writers` has one entry for every window.
    """
    sizes, ranks = np.bincount(writers), rank_within_groups(writers)[rows]
    usable = sizes - overlap * len(fractions)
    counts = {name: np.rint(usable * value).astype(np.int64) for name, value in fractions.items()}
    is_long_enough = usable - sum(counts.values()) >= MIN_SHARD_SIZE
    ends, held_out = sizes[writers[rows]], {}
    for name, count in counts.items():
        lengths = (count * is_long_enough)[writers[rows]]
        held_out[name] = rows[(ends - lengths <= ranks) & (ranks < ends)]
        if not len(held_out[name]):
            raise InputError(
                f"data.{name}-fraction: no role's text is long enough to hold out windows that "
                "do not overlap the rest. Lower data.window, or provide more text."
            )
        ends = ends - lengths - overlap * (lengths > 0)
    return Split(rows[ranks < ends], held_out, "the ends of the writers' texts, after a gap")


def hold_out_latest(
    times: NDArray[np.float64], fractions: Fractions, rng: np.random.Generator
) -> Split:
    """Hold out the latest rows for testing, and the preceding ones for validation.

    All writers share each boundary, and rows with equal times are on the same side of it.
    """
    _, ranks, counts = np.unique(times, return_inverse=True, return_counts=True)
    if len(counts) <= len(fractions):
        raise InputError(
            f"data.split: a split by time needs {len(fractions) + 1} different times, but the data "
            f"have {len(counts)}."
        )
    starts, rows = np.r_[0, counts.cumsum()], rng.permutation(len(times))
    end, held_out = len(counts), {}
    for index, (name, count) in enumerate(_count_held_out(len(times), fractions).items()):
        start = abs(starts - (starts[end] - count)).argmin().clip(len(fractions) - index, end - 1)
        held_out[name] = rows[(start <= ranks[rows]) & (ranks[rows] < end)]
        end = start
    return Split(rows[ranks[rows] < end], held_out, "the latest rows")


def count_training_writers(writer_count: int, fractions: Fractions) -> int:
    return writer_count - sum(_count_held_out(writer_count, fractions).values())


def hold_out_writers(
    rows: Indices, writers: Indices, writer_order: Indices, fractions: Fractions
) -> Split:
    """Hold out `fractions` of the writers, from the end of `writer_order`."""
    if (training_count := count_training_writers(len(writer_order), fractions)) < 1:
        raise InputError(
            f"{_format_keys(fractions)}: holding out whole writers leaves none of "
            f"{len(writer_order):,} to train on. Lower the fractions, or set data.split to random."
        )
    row_writers = writers[rows]
    groups = _slice_by_counts(writer_order[::-1], _count_held_out(len(writer_order), fractions))
    held_out = {name: rows[np.isin(row_writers, group)] for name, group in groups.items()}
    train = rows[np.isin(row_writers, writer_order[:training_count])]
    return Split(train, held_out, HELD_OUT_WRITERS)


def hold_out_within_writers(
    rows: Indices, writers: Indices, fractions: Fractions, generators: SplitGenerators
) -> Split:
    """Hold out `fractions` of `rows`, and keep MIN_SHARD_SIZE rows of each writer for training."""
    candidates = np.flatnonzero(rank_within_groups(writers[rows]) >= MIN_SHARD_SIZE)
    order = generators.permute_items(len(candidates), count_test_items(len(rows), fractions))
    split = _hold_out(rows, candidates[order], fractions)
    return replace(split, description="a random split that includes the training writers")


def _hold_out(rows: Indices, candidates: Indices, fractions: Fractions) -> Split:
    """Hold out `fractions` of `rows`, at the first of the indices `candidates`."""
    counts = _count_held_out(len(rows), fractions)
    if (total := sum(counts.values())) > len(candidates) or total == len(rows):
        keys = _format_keys(fractions)
        raise InputError(f"{keys}: holding out {total} of {len(rows)} samples leaves too few.")
    held_out = _slice_by_counts(rows[candidates], counts)
    return Split(np.delete(rows, candidates[:total]), held_out, "a random split")


def _count_held_out(total: int, fractions: Fractions) -> dict[str, int]:
    return {name: max(1, round(total * fraction)) for name, fraction in fractions.items()}


def _slice_by_counts(items: Indices, counts: Mapping[str, int]) -> dict[str, Indices]:
    ends = np.cumsum(list(counts.values()), dtype=np.int64)
    return dict(zip(counts, np.split(items, ends), strict=False))


def _format_keys(fractions: Fractions) -> str:
    return " and ".join(f"data.{name}-fraction" for name in fractions)
