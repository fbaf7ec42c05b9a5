"""The built-in topologies. Each is a `function(nodes, seed)` that returns a graph."""

from . import classic, erdos_renyi, exponential, regular, scale_free, small_world, torus
from .contacts import load_contact_graph
from .file import load_graph

BUILT_IN = {
    "regular": regular.build_regular,
    "ring": classic.build_ring,
    "line": classic.build_line,
    "star": classic.build_star,
    "torus": torus.build_torus,
    "complete": classic.build_complete,
    "erdos-renyi": erdos_renyi.build_erdos_renyi,
    "small-world": small_world.build_small_world,
    "scale-free": scale_free.build_scale_free,
    "exponential": exponential.build_exponential,
    "one-peer-exponential": exponential.build_one_peer_exponential,
    "file": load_graph,
    "contacts": load_contact_graph,
}
