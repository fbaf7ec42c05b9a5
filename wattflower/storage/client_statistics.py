"""clients.npz: the statistics of the clients that a report needs, without their data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wattflower.data.samples import FederatedDataset
from wattflower.simulation.devices import DeviceArrays
from wattflower.simulation.edges import Edges
from wattflower.storage.run_directory import RunDirectory, open_atomic

_ARRAY_NAMES = (
    *("samples", "watts", "flops_per_second", "battery_joules", "degrees", "edges"),
    *("labels", "counted", "class_counts"),
)
# These limits keep the file's size independent of the data's.
_MAX_COUNTED_CLIENTS = 100
_MAX_DRAWN_NODES = 300
_MAX_DRAWN_EDGES = 10_000


@dataclass(frozen=True)
class ClientStatistics:
    """An array that does not apply to the run is empty."""

    samples: NDArray[np.int64]
    """The shard size of each client."""
    watts: NDArray[np.float64]
    flops_per_second: NDArray[np.float64]
    battery_joules: NDArray[np.float64]
    """The initial charge. Infinite on mains power, and if batteries do not drain."""
    degrees: NDArray[np.int64]
    edges: NDArray[np.int64]
    """Rows of (sender, receiver), if the graph is small enough to draw."""
    labels: NDArray[np.str_]
    counted: NDArray[np.int64]
    """The clients in `class_counts`, by descending shard size. Only for classification."""
    class_counts: NDArray[np.int64]
    """One row for each client in `counted`, and one column for each label."""

    def save(self, directory: Path) -> None:
        with open_atomic(RunDirectory(directory).clients) as file:
            np.savez_compressed(file, **{name: getattr(self, name) for name in _ARRAY_NAMES})

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as file:
            return cls(**{name: file[name] for name in _ARRAY_NAMES})


def compute_client_statistics(
    dataset: FederatedDataset, devices: DeviceArrays, edges: Edges | None, has_classes: bool
) -> ClientStatistics:
    node_count, class_count = len(dataset.sizes), len(dataset.labels)
    counted_count = min(node_count, _MAX_COUNTED_CLIENTS) if has_classes else 0
    ranks = np.linspace(0, node_count - 1, counted_count).round().astype(np.int64)
    counted = np.argsort(-dataset.sizes, kind="stable")[ranks]
    counts = [np.bincount(dataset.shards[client].y, minlength=class_count) for client in counted]
    degrees, edge_rows = np.zeros(0, np.int64), np.zeros((0, 2), np.int64)
    if edges is not None:
        degrees = np.bincount(edges.senders, minlength=node_count)
        if node_count <= _MAX_DRAWN_NODES and len(edges) <= _MAX_DRAWN_EDGES:
            edge_rows = np.column_stack([edges.senders, edges.receivers])
    return ClientStatistics(
        samples=dataset.sizes,
        watts=devices.watts,
        flops_per_second=devices.flops_per_second,
        battery_joules=devices.battery_joules if devices.drains else np.full(node_count, np.inf),
        degrees=degrees,
        edges=edge_rows,
        labels=np.array(dataset.labels, np.str_),
        counted=counted,
        class_counts=np.array(counts, np.int64).reshape(counted_count, class_count),
    )
