"""Allocation of a cluster's CPUs and GPUs to processes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from math import ceil

import torch

from wattflower.errors import InputError

MAX_DEFAULT_PROCESSES = 8  # Per node. Each loads a copy of torch, so further cores become threads.


@dataclass(frozen=True)
class ClusterNode:
    """A Ray node. A host may run several."""

    id: str
    cpus: int
    gpus: int = 0
    memory_bytes: float = 0


@dataclass(frozen=True)
class Placement:
    """The resources of one process. Without a `node_id`, it runs anywhere and reserves nothing."""

    core_count: int
    node_id: str | None = None
    gpus: int = 0


def validate_device(device: str) -> None:
    """Check that `device` exists. Call it in the process that will train."""
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("runtime.device: torch finds no CUDA device. Use 'auto' or 'cpu'.")


def filter_usable_nodes(nodes: Sequence[ClusterNode], device: str) -> list[ClusterNode]:
    """Return the GPU nodes if there are any and `device` allows them, or else the CPU nodes."""
    # The order in which Ray lists nodes is arbitrary, and runs must be reproducible.
    usable = sorted((node for node in nodes if node.cpus), key=lambda node: (-node.cpus, node.id))
    if not usable:
        raise InputError("runtime.address: no node of the cluster has a CPU resource.")
    gpu_nodes = [node for node in usable if node.gpus and device != "cpu"]
    if device == "cuda" and not gpu_nodes:
        raise InputError("runtime.device: the cluster has no GPU. Use 'auto' or 'cpu'.")
    return gpu_nodes or [replace(node, gpus=0) for node in usable]


def place_workers(nodes: Sequence[ClusterNode], worker_count: int | None) -> list[Placement]:
    """Place the workers. On CPUs, an explicit `worker_count` is also the total number of cores."""
    if not worker_count:
        return create_placements(list_round_robin(nodes))
    selected = allocate_nodes(nodes, worker_count, "runtime.workers")
    return create_placements(selected) if nodes[0].gpus else [Placement(1, n.id) for n in selected]


def list_round_robin(
    nodes: Sequence[ClusterNode], cores_per_process: int | None = None
) -> list[ClusterNode]:
    """List each node once for each process that fits on it, in round-robin order."""

    def get_capacity(node: ClusterNode) -> int:
        if node.gpus:
            return min(node.gpus, node.cpus // (cores_per_process or 1))
        return node.cpus // (cores_per_process or ceil(node.cpus / MAX_DEFAULT_PROCESSES))

    cycles = zip_longest(*([node] * get_capacity(node) for node in nodes))
    return [node for cycle in cycles for node in cycle if node]


def allocate_nodes(
    nodes: Sequence[ClusterNode], process_count: int, config_key: str, cores_per_process: int = 1
) -> list[ClusterNode]:
    """Return the node of each process. `config_key` is the setting that gave `process_count`."""
    available = list_round_robin(nodes, cores_per_process)
    if process_count > len(available):
        cpus = "1 CPU" if cores_per_process == 1 else f"{cores_per_process} CPUs"
        hint = " To use its CPUs, set runtime.device=cpu." if nodes[0].gpus else ""
        raise InputError(
            f"{config_key}: {process_count} exceeds the cluster capacity of {len(available)}, "
            f"with {'1 GPU' if nodes[0].gpus else cpus} per process.{hint}"
        )
    return available[:process_count]


def create_placements(nodes: Sequence[ClusterNode]) -> list[Placement]:
    """Place one process for each entry of `nodes`, dividing each node's CPUs equally."""
    counts = Counter(nodes)
    return [Placement(node.cpus // counts[node], node.id, min(1, node.gpus)) for node in nodes]
