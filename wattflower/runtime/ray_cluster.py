"""Queries of and connections to Ray clusters."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
import ray
from ray.exceptions import AuthenticationError

from wattflower.errors import InputError
from wattflower.runtime.placement import ClusterNode
from wattflower.system import private_api
from wattflower.system.telemetry import is_flower_simulation, set_environment_defaults

_QUERY_TIMEOUT_SECONDS = 5


def list_joined_nodes() -> list[ClusterNode]:
    """List the nodes of the cluster that this process has joined, if any."""
    records = ray.nodes() if ray.is_initialized() else []
    return [_create_node(node["NodeID"], node["Resources"]) for node in records if node["Alive"]]


def query_nodes(address: str) -> list[ClusterNode]:
    """List nodes without `ray.init`, which retries for minutes on an invalid address or token."""
    if address == "auto" and ray.is_initialized():
        return list_joined_nodes()
    records = _query_head(address)
    nodes = [_create_node(node.node_id.hex(), node.resources_total) for node in records]
    if ray.is_initialized():
        if {node.id for node in nodes}.isdisjoint(node.id for node in list_joined_nodes()):
            hint = "Call ray.shutdown() first."
            if is_flower_simulation():
                hint = "Set RAY_ADDRESS before the SuperLink starts."
            raise InputError(
                f"runtime.address: this process has joined a cluster other than {address}. {hint}"
            )
    elif not any(Path(node.raylet_socket_name).exists() for node in records):
        raise InputError(
            f"runtime.address: this host is not a node of {address}. Run on one, such as its head."
        )
    return nodes


@contextmanager
def connect_cluster(address: str, **options: Any) -> Iterator[None]:
    """Join `address`, or start a cluster if it is `local`. Reuse and keep an existing session."""
    if ray.is_initialized():
        yield
        return
    _disable_telemetry()
    ray.init(address, logging_level=logging.ERROR, **options)
    try:
        yield
    finally:
        ray.shutdown()


def _query_head(address: str) -> list[Any]:
    _disable_telemetry()
    try:
        resolved_address = private_api.resolve_ray_address(address)
        return private_api.query_alive_nodes(resolved_address, _QUERY_TIMEOUT_SECONDS)
    except (AuthenticationError, grpc.RpcError, grpc.FutureTimeoutError) as error:
        code = error.code() if isinstance(error, grpc.RpcError) else None
        if isinstance(error, AuthenticationError) or code == grpc.StatusCode.UNAUTHENTICATED:
            raise InputError(
                f"runtime.address: the token for {address} is invalid or missing. Set "
                "RAY_AUTH_MODE and RAY_AUTH_TOKEN to the cluster's values."
            ) from None
        raise InputError(
            f"runtime.address: no Ray cluster responds at {address}. Use the HOST:PORT of its head "
            "node, whose port is usually 6379."
        ) from None
    except ConnectionError:  # It comes second because it is a base of AuthenticationError.
        raise InputError("runtime.address: 'auto' finds no Ray cluster on this host.") from None


def _disable_telemetry() -> None:
    set_environment_defaults()
    private_api.disable_ray_telemetry()


def _create_node(node_id: str, resources: Any) -> ClusterNode:
    memory = resources.get("memory", 0) + resources.get("object_store_memory", 0)
    return ClusterNode(node_id, int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), memory)
