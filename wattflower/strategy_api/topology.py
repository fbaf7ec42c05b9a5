"""The communication graph of a gossip run."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from wattflower.config.component import ComponentConfig
from wattflower.errors import InputError, WattflowerError, format_error
from wattflower.seeds import Purpose, derive_seed
from wattflower.simulation.edges import Edges
from wattflower.strategy_api.mixing import compute_spectral_gap, metropolis_hastings
from wattflower.system.memory import MemoryRequirement, validate_fits

if TYPE_CHECKING:  # A run with a server does not import it.
    import networkx as nx

_MAX_ATTEMPTS = 100
_BYTES_PER_LINK = 1200  # In networkx, and later in the ledger rows of one round.
_DENSITY_KEYS = ("degree", "links", "probability")


@dataclass(frozen=True)
class Links:
    pairs: NDArray[np.int64]
    """One row of two nodes per link, without duplicates."""
    from_seconds: float = 0
    """The earliest simulated time at which the round starts."""
    until_seconds: float = 0
    """The earliest simulated time at which the round ends."""
    one_way: bool = False
    """Whether each pair is a sender and a receiver. Mixing then preserves the mean model only if
    the graph is balanced and no message is lost."""


class ChangingGraph(ABC):
    @abstractmethod
    def overall(self) -> "nx.Graph":
        """Return the union of the links of all rounds, which must be connected."""

    @abstractmethod
    def links(self, round: int, seconds: float) -> Links | None:
        """Return the links of `round`, which can start at `seconds`, or None to end the run."""


def connected_draw(draw: Callable[[Random], "nx.Graph"], seed: int) -> "nx.Graph":
    """Call `draw` until its graph is connected, at most 100 times, and return the last graph."""
    import networkx as nx

    rng = Random(seed)
    for _ in range(_MAX_ATTEMPTS):
        if nx.is_connected(graph := draw(rng)):
            break
    return graph


@dataclass(frozen=True)
class TopologySnapshot:
    edges: Edges
    from_seconds: float = 0
    until_seconds: float = 0


class Topology:
    """The validated graph of a `[topology]` table. `edges` is the union over all rounds."""

    def __init__(self, config: ComponentConfig, node_count: int, seed: int) -> None:
        import networkx as nx

        self.node_count = node_count
        prefix = f"topology: {config.name} on {node_count} nodes"
        link_count = _estimate_link_count(config, node_count)
        keys = [f"topology.{key}" for key in config.dump_table() if key in _DENSITY_KEYS]
        hint = f"Lower {' or '.join(['data.clients', *keys])}, or choose a sparser topology"
        description = f"a graph of {link_count:,} links"
        validate_fits(MemoryRequirement(link_count * _BYTES_PER_LINK, description, hint))
        try:
            graph = config.build(node_count, derive_seed(seed, Purpose.TOPOLOGY))
            self._dynamic_graph = graph if isinstance(graph, ChangingGraph) else None
            union = nx.Graph(self._dynamic_graph.overall() if self._dynamic_graph else graph)
        except WattflowerError:
            raise
        except Exception as error:
            raise InputError(f"{prefix} cannot be built. {format_error(error)}") from error
        if set(union) != set(range(node_count)):
            raise InputError(f"{prefix} must number its nodes from 0 to {node_count - 1}.")
        if not nx.is_connected(union):
            components = sorted(nx.connected_components(union), key=len)
            raise InputError(
                f"{prefix} is disconnected, so consensus is impossible: it has {len(components)} "
                f"parts, and node {min(components[0])} cannot reach node {min(components[-1])}. "
                f"Use more links{config.format_numeric_options()} or more clients."
            )
        self.edges, self.is_dynamic = Edges.both_ways(list(union.edges)), bool(self._dynamic_graph)

    def get_snapshot(self, round_index: int, seconds: float) -> TopologySnapshot | None:
        if not self._dynamic_graph:
            return TopologySnapshot(self.edges)
        if (links := self._dynamic_graph.links(round_index, seconds)) is None:
            return None
        pairs = links.pairs
        edges = Edges(pairs[:, 0], pairs[:, 1], True) if links.one_way else Edges.both_ways(pairs)
        return TopologySnapshot(edges, links.from_seconds, links.until_seconds)


def compute_graph_metrics(topology: Topology | None) -> dict[str, float]:
    """Return its entries of `gossip` in summary.json."""
    if not topology:
        return {}
    matrix = metropolis_hastings(topology.edges, topology.node_count)
    return {"spectral_gap": compute_spectral_gap(matrix)}


def _estimate_link_count(config: ComponentConfig, node_count: int) -> int:
    """Estimate the families that can be dense, and assume a spanning tree for any other."""
    options, pair_count = config.dump_table(), node_count * (node_count - 1) // 2
    match config.name:
        case "complete":
            return pair_count
        case "erdos-renyi" if "probability" in options:
            return round(pair_count * float(options["probability"]))
        case "erdos-renyi" | "exponential" | "one-peer-exponential":
            return min(pair_count, node_count * node_count.bit_length())
        case "regular" | "small-world" if options.get("degree", node_count) < node_count:
            return node_count * int(options["degree"]) // 2
        case "scale-free" if options["links"] < node_count:
            return int(options["links"] * (node_count - options["links"]))
    return node_count - 1
