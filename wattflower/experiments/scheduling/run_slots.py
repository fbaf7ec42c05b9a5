"""Places a comparison's runs on cluster nodes, so that their energy measurements stay valid."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from wattflower.config.experiment import Experiment
from wattflower.errors import InputError
from wattflower.meters.discovery import get_host_id
from wattflower.meters.readings import Baseline
from wattflower.meters.sampler import measure_idle_baseline
from wattflower.meters.session import SharedHost
from wattflower.runtime import placement
from wattflower.runtime.placement import ClusterNode, Placement
from wattflower.runtime.ray_actors import get_results, start_actor_group
from wattflower.runtime.ray_cluster import query_nodes


@dataclass(frozen=True)
class ClusterRequest:
    address: str
    nodes: Sequence[ClusterNode]
    """One entry for each run that may execute concurrently."""
    is_exclusive: bool
    """Whether a host with energy counters executes only one run at a time."""


@dataclass(frozen=True)
class RunSlot:
    placement: Placement
    shared: SharedHost | None


def create_cluster_request(
    experiments: Sequence[Experiment], job_count: int | None
) -> ClusterRequest:
    runtimes = [experiment.runtime for experiment in experiments]
    address, device = runtimes[0].address, runtimes[0].device
    if not address or len({(runtime.address, runtime.device) for runtime in runtimes}) > 1:
        raise InputError("On a cluster, all runs must share runtime.address and runtime.device.")
    nodes = placement.filter_usable_nodes(query_nodes(address), device)
    core_count = max(runtime.workers or 0 for runtime in runtimes) or None
    if core_count and core_count > (max_cpus := max(node.cpus for node in nodes)):
        raise InputError(
            f"runtime.workers: {core_count} were requested, but each run of a comparison stays on "
            f"one node, and the largest has {max_cpus} {'CPU' if max_cpus == 1 else 'CPUs'}."
        )
    if job_count:
        nodes = placement.allocate_nodes(nodes, job_count, "jobs", core_count or 1)
        return ClusterRequest(address, nodes, is_exclusive=False)
    is_measured = any(experiment.energy.measure for experiment in experiments)
    return ClusterRequest(address, placement.list_round_robin(nodes, core_count), is_measured)


def allocate_run_slots(request: ClusterRequest, run_count: int) -> list[RunSlot]:
    baseline_by_node = _measure_baselines(request.nodes)
    nodes: list[ClusterNode] = []
    run_counts: Counter[str] = Counter()
    for node in request.nodes:
        baseline = baseline_by_node[node.id]
        has_counters = any(baseline.watts.values())
        is_taken = request.is_exclusive and has_counters and run_counts[baseline.host]
        if len(nodes) < run_count and not is_taken:
            nodes.append(node)
            run_counts[baseline.host] += 1
    baselines = (baseline_by_node[node.id] for node in nodes)
    return [
        RunSlot(slot, SharedHost(baseline) if run_counts[baseline.host] > 1 else None)
        for slot, baseline in zip(placement.create_placements(nodes), baselines, strict=True)
    ]


def _measure_baselines(nodes: Sequence[ClusterNode]) -> dict[str, Baseline]:
    """Measure each host once, before any run starts. Return the baselines by node id."""
    node_ids = list(dict.fromkeys(node.id for node in nodes))
    with start_actor_group([Placement(0, node_id) for node_id in node_ids]) as probes:
        hosts = get_results(probe.run.remote(get_host_id) for probe in probes)
        probe_by_host = dict(zip(hosts, probes, strict=True))
        calls = (probe.run.remote(measure_idle_baseline) for probe in probe_by_host.values())
        baseline_by_host = dict(zip(probe_by_host, get_results(calls), strict=True))
    return {node_id: baseline_by_host[host] for node_id, host in zip(node_ids, hosts, strict=True)}
