"""Memory limits. Requirements are lower bounds, so work that would fit is never rejected."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from wattflower.errors import InputError

PROCESS_BYTES = 300e6  # The private memory of a process that has imported torch and Flower.

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class MemoryRequirement:
    size_bytes: float
    purpose: str
    """A noun phrase that completes "8 GB of it is for"."""
    hint: str


def validate_fits(*requirements: MemoryRequirement, cluster_bytes: float | None = None) -> None:
    """Check `requirements` against `cluster_bytes`, or else with this process against its limit."""
    resident_bytes = 0 if cluster_bytes else _get_resident_bytes()
    total = resident_bytes + sum(item.size_bytes for item in requirements)
    if total > (capacity := cluster_bytes or get_capacity_bytes()):
        largest = max(requirements, key=lambda item: item.size_bytes)
        subject = "the cluster has" if cluster_bytes else "this process may use"
        raise InputError(
            f"This needs at least {_format_size(total)} of memory, and {subject} "
            f"{_format_size(capacity)}. {_format_size(largest.size_bytes)} of it is for "
            f"{largest.purpose}. {largest.hint}."
        )


def get_capacity_bytes() -> float:
    """Return the RAM of the host, or the lower limit of a container or a batch job."""
    return float(min([psutil.virtual_memory().total, *_read_cgroup_limits()]))


def get_free_bytes() -> float:
    available_bytes = float(psutil.virtual_memory().available)
    return min(available_bytes, get_capacity_bytes() - _get_resident_bytes())


def _get_resident_bytes() -> float:
    """Return the resident set size without file-backed pages, which the kernel can reclaim."""
    memory = psutil.Process().memory_info()
    return float(memory.rss - getattr(memory, "shared", 0))


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of this process's cgroup (v1 or v2) and of its ancestors."""
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            root, leaf = _CGROUP_ROOT / controllers, Path(path.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for file in (root / cgroup / name for cgroup in (leaf, *leaf.parents)):
                if file.exists() and (limit := file.read_text().strip()) != "max":
                    yield int(limit)


def _format_size(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:,.1f} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:.0f} MB"
