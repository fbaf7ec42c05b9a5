"""Shard sizes, and the partitioners, each of which returns the client index of every sample."""

import heapq
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from wattflower.data.label_encoding import Indices, rank_within_groups
from wattflower.data.splits import MIN_SHARD_SIZE

UNASSIGNED = -1
#: In Drainakis et al., the minimum shard, a batch of 128, is about 1/40 of the mean of 5,311.
_MEAN_TO_MINIMUM_RATIO = 40
_FITTING_ITERATION_COUNT = 100


@dataclass(frozen=True)
class ShardSizes:
    targets: NDArray[np.int64]
    """One per client. Their sum is the number of training samples."""
    minimum: int
    """The size that each client gets even if a partitioner cannot meet `targets`."""


def draw_shard_sizes(
    sample_count: int, client_count: int, exponent: float | None, batch_size: int, rng: Generator
) -> ShardSizes:
    """Rescale Zipf draws (Drainakis et al. 2023, 3.3). If `exponent` is None, sizes are equal."""
    mean = sample_count // client_count
    if exponent is None:
        equal_sizes = allocate_counts(sample_count, np.ones(client_count))
        return ShardSizes(equal_sizes, min(MIN_SHARD_SIZE, mean))
    minimum = min(max(MIN_SHARD_SIZE, min(batch_size, mean // _MEAN_TO_MINIMUM_RATIO)), mean)
    draws = rng.zipf(exponent, client_count).astype(np.float64)
    # Clamp the k smallest to the minimum and scale the rest. The correct k minimizes the factor.
    unclamped_sums = np.sort(draws)[::-1].cumsum()[::-1]
    factor = ((sample_count - minimum * np.arange(client_count)) / unclamped_sums).min()
    excess = np.maximum(factor * draws - minimum, np.finfo(float).eps)
    extra_counts = allocate_counts(sample_count - minimum * client_count, excess)
    return ShardSizes(minimum + extra_counts, minimum)


def allocate_counts(total: int, weights: NDArray[Any]) -> NDArray[np.int64]:
    """Return integers that sum to `total`, each within 1 of its proportion by `weights`."""
    sums = weights.cumsum()
    ends: NDArray[np.int64] = np.rint(sums / sums[-1] * total).astype(np.int64)
    return np.diff(ends, prepend=0)


def partition_iid(sizes: ShardSizes) -> Indices:
    return np.repeat(np.arange(len(sizes.targets)), sizes.targets)


def divide_writers(rows: Indices, writers: Indices, client_count: int) -> Indices:
    """Divide the largest writers into ranges of consecutive `rows`, one range per client."""
    sizes = np.bincount(writers)
    shard_counts = np.ones_like(sizes)
    for _ in range(client_count - len(sizes)):
        shard_counts[(sizes / (shard_counts + 1)).argmax()] += 1
    shard_sizes = [
        allocate_counts(int(n), np.ones(k)) for n, k in zip(sizes, shard_counts, strict=True)
    ]
    clients = np.empty_like(writers)
    clients[np.lexsort((rows, writers))] = np.arange(client_count).repeat(np.hstack(shard_sizes))
    return clients


def partition_dirichlet(y: Indices, sizes: ShardSizes, alpha: float, rng: Generator) -> Indices:
    """Divide each class by one Dirichlet draw (Yurochkin et al. 2019), as Flower does.

    Redrawing until every shard has `sizes.minimum` samples may not terminate, so smaller shards
    take random samples from larger ones instead.
    """
    clients = np.arange(len(sizes.targets))
    concentration = alpha * sizes.targets / sizes.targets.mean()
    client_indices = np.empty_like(y)
    for rows in _group_indices(y):
        row_counts = allocate_counts(len(rows), rng.dirichlet(concentration))
        client_indices[rows] = clients.repeat(row_counts)
    deficits = np.maximum(sizes.minimum - np.bincount(client_indices, minlength=len(clients)), 0)
    surplus_rows = np.flatnonzero(rank_within_groups(client_indices) >= sizes.minimum)
    moved_rows = rng.choice(surplus_rows, deficits.sum(), replace=False)
    # Sorting by class keeps the filled shards as skewed as the others.
    client_indices[moved_rows[y[moved_rows].argsort(kind="stable")]] = clients.repeat(deficits)
    return client_indices


def partition_by_class(y: Indices, sizes: ShardSizes, class_limit: int, rng: Generator) -> Indices:
    """Assign at most `class_limit` classes to each client (Drainakis et al. 2023, 3.3).

    All samples of an assigned class are used, and a shard cannot be larger than its classes, so
    shard sizes may differ from `sizes.targets`.
    """
    _, y, class_sizes = np.unique(y, return_inverse=True, return_counts=True)
    if class_limit >= len(class_sizes):
        return partition_iid(sizes)
    clients, labels, reserved = _assign_classes(class_sizes, sizes, class_limit, rng)
    remaining = class_sizes - np.bincount(labels, reserved, len(class_sizes)).astype(np.int64)

    # Iterative proportional fitting: alternately match the shard sizes and the class sizes.
    weights = np.ones(len(clients))
    for _ in range(_FITTING_ITERATION_COUNT):
        for groups, targets in (clients, sizes.targets - sizes.minimum), (labels, remaining):
            weights *= targets[groups] / np.bincount(groups, weights)[groups]
            weights += 1e-9

    client_indices, rows_by_label = np.full_like(y, UNASSIGNED), _group_indices(y)
    for pairs in _group_indices(labels):
        label = labels[pairs[0]]
        counts = reserved[pairs] + allocate_counts(remaining[label], weights[pairs])
        client_indices[rows_by_label[label]] = np.repeat(clients[pairs], counts)
    return client_indices


def _assign_classes(
    class_sizes: Indices, sizes: ShardSizes, class_limit: int, rng: Generator
) -> Indices:
    """Return three rows: a client, one of its classes, and the samples reserved for its minimum.

    Larger clients choose first: unassigned classes, then those that can still fill a minimum,
    then those with the largest remaining supply. Noise varies which classes co-occur.
    """
    unreserved, supply = class_sizes.tolist(), class_sizes.tolist()
    noise = iter(rng.random(len(class_sizes) + class_limit * len(sizes.targets)).tolist())
    demand = float(sizes.targets.mean()) / class_limit
    heap = sorted((0, -size - demand * next(noise), label) for label, size in enumerate(supply))
    assignments = []
    for client in np.argsort(-sizes.targets, kind="stable").tolist():
        labels = [heapq.heappop(heap)[-1] for _ in range(min(class_limit, len(heap)))]
        deficit, demand = sizes.minimum, int(sizes.targets[client]) / len(labels)
        for index, label in enumerate(sorted(labels, key=unreserved.__getitem__)):
            reserved = min(unreserved[label], -(-deficit // (len(labels) - index)))
            assignments.append((client, label, reserved))
            deficit -= reserved
            unreserved[label] -= reserved
            supply[label] -= demand
            if unreserved[label]:
                priority = 1 if unreserved[label] >= sizes.minimum else 2
                heapq.heappush(heap, (priority, -supply[label] - demand * next(noise), label))
    return np.array(assignments).T


def _group_indices(keys: Indices) -> list[Indices]:
    """Return the indices of each distinct value of `keys`, in ascending order of value."""
    order = keys.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
