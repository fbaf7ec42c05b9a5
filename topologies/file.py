"""A custom graph, from an edge list or a graph file."""

import re
from pathlib import Path
from typing import Annotated

import networkx as nx
import numpy as np
from pydantic import Field

from wattflower.data.label_encoding import encode_labels, warn_similar_names
from wattflower.errors import (
    InputError,
    format_first_items,
    log_warning,
    prefix_errors,
    require_path,
)

from .columns import SourceColumn, TargetColumn


def load_graph(
    nodes: int,
    seed: int,
    path: Annotated[Path, Field(description="An edge list, or a GraphML, GML or GEXF file.")],
    source_column: SourceColumn = None,
    target_column: TargetColumn = None,
) -> nx.Graph:
    """A custom graph, from an edge list or graph file. Nodes are indexed in name order."""
    require_path(path, "topology.path")
    with prefix_errors(f"topology.path: {path}"):
        source = _read_graph(path, nodes, source_column, target_column)
        names, indices = encode_labels(np.array(list(source), str))
        warn_similar_names(names, f"{path}: nodes")
        if len(names) != nodes:
            actual = f"{len(names):,} nodes: {format_first_items(names)}"
            raise InputError(f"data.clients is {nodes:,}, but the graph has {actual}.")
    index = dict(zip(source, indices.tolist(), strict=True))
    graph = nx.empty_graph(nodes)
    graph.add_edges_from(sorted(sorted((index[u], index[v])) for u, v in source.edges()))
    if loops := list(nx.selfloop_edges(graph)):
        loop_names = format_first_items(names[node] for node, _ in loops)
        log_warning(f"{path}: self-loops are ignored, at {loop_names}.")
        graph.remove_edges_from(loops)
    return graph


def _read_graph(path: Path, node_count: int, source: str | None, target: str | None) -> nx.Graph:
    # Every command imports the topologies, and pandas is slow to import.
    from wattflower.simulation.traces.edge_list import read_edge_list

    suffix = Path(re.sub(r"\.(gz|bz2)$", "", path.name.lower())).suffix
    if suffix not in _READERS:
        return nx.from_edgelist(read_edge_list(path, node_count, source, target).tolist())
    if source or target:
        raise InputError(f"a {suffix} file has no topology.source-column or target-column.")
    graph = _READERS[suffix](path)
    if graph.is_directed() or any(attributes for *_, attributes in graph.edges(data=True)):
        log_warning(f"{path}: edge directions and attributes are ignored.")
    return graph


def _read_gml(path: Path) -> nx.Graph:
    """Name the nodes by `label` if all labels are distinct, and otherwise by `id`."""
    from wattflower.data.readers.tables import open_text

    with open_text(path) as file:
        # The Internet Topology Zoo has parallel edges, which networkx requires to be declared.
        text = re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1 ", file.read(), count=1)
    graph = nx.parse_gml(text, label="id")
    labels = {node: str(label) for node, label in graph.nodes(data="label") if label is not None}
    label_count = len(encode_labels(np.array(list(labels.values()), str))[0])
    return nx.relabel_nodes(graph, labels) if label_count == len(graph) else graph


_READERS = {
    ".graphml": nx.read_graphml,
    ".xml": nx.read_graphml,
    ".gml": _read_gml,
    ".gexf": nx.read_gexf,
    ".adjlist": nx.read_adjlist,
}
