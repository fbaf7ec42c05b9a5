"""The device of each client, and its battery."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wattflower.config.experiment import Experiment
from wattflower.errors import InputError
from wattflower.simulation.hardware.catalog import DevicePopulation
from wattflower.simulation.hardware.device import Device, MeasuredDevice
from wattflower.simulation.ledger import Floats, Nodes


@dataclass(frozen=True)
class DeviceArrays:
    """Each array has one value per client. Several devices are assigned round-robin."""

    devices: list[Device]
    """The distinct devices."""
    device_indices: Nodes
    slowdowns: Floats
    """A factor on the duration of a measured device's steps."""
    flops_per_second: Floats
    """The training speed on the reference MLP."""
    watts: Floats
    battery_joules: Floats
    """The initial charge. It is infinite on mains power."""
    idle_watts: Floats
    """The power that is charged while a node is idle."""
    is_above_idle: NDArray[np.bool_]
    """Whether `watts` excludes the idle power, which the node then also draws while it works."""
    drains: bool
    link_bytes_per_second: Floats | None
    """Each node's mean transfer rate, which replaces that of the network's cells."""

    @classmethod
    def from_experiment(cls, experiment: Experiment, node_count: int) -> Self:
        config, slowdowns, link_rates = experiment.device, np.ones(node_count), None
        if isinstance(built := config.build(), DevicePopulation):
            slowdowns = np.resize(built.slowdowns, node_count)
            link_rates, built = np.resize(built.link_bytes_per_second, node_count), built.device
        cycle = built[:node_count] if isinstance(built, list) else [built]
        if not cycle or not all(isinstance(device, Device) for device in cycle):
            raise InputError(f"device.name: {config.name} is not a device. Set device.path.")
        devices = list({id(device): device for device in cycle}.values())
        index_by_id = {id(device): index for index, device in enumerate(devices)}
        indices = np.resize([index_by_id[id(device)] for device in cycle], node_count)

        def gather_values(get_value: Callable[[Device], float]) -> Floats:
            return np.array(list(map(get_value, devices)), np.float64)[indices]

        return cls(
            devices=devices,
            device_indices=indices,
            slowdowns=slowdowns,
            flops_per_second=gather_values(lambda d: d.flops_per_second) / slowdowns,
            watts=gather_values(lambda d: d.watts),
            battery_joules=config.charge * gather_values(lambda d: d.battery_joules or np.inf),
            idle_watts=gather_values(lambda d: _get_idle_watts(d, experiment)),
            is_above_idle=gather_values(lambda d: isinstance(d, MeasuredDevice)).astype(bool),
            drains=config.drains and not experiment.uses_shards_once,
            link_bytes_per_second=link_rates,
        )


def _get_idle_watts(device: Device, experiment: Experiment) -> float:
    """Return the idle power that is charged."""
    if experiment.idle_accounting == "excluded":
        return 0
    for watts in (experiment.device.idle_watts, device.idle_watts):
        if watts is not None:
            return watts
    raise InputError(
        "energy.idle: 'included' needs each device's idle power. Add idle-watts to the device "
        "file, or set device.idle-watts."
    )


def drain_batteries(battery_joules: Floats, nodes: Nodes, joules: Floats) -> Floats | float:
    """Subtract each operation's `joules` from its node, and return the fraction that completed.

    A node's operations consume energy in order, until its entry in `battery_joules` is 0.
    """
    initial_joules = battery_joules[nodes]
    np.subtract.at(battery_joules, nodes, joules)
    if battery_joules[nodes].min(initial=1) > 0:
        return 1.0
    battery_joules[nodes] = np.maximum(battery_joules[nodes], 0)
    order, consumed_joules = nodes.argsort(kind="stable"), np.empty_like(joules)
    prefix_sums = joules[order].cumsum() - joules[order]
    consumed_joules[order] = prefix_sums - prefix_sums[np.searchsorted(nodes[order], nodes[order])]
    remaining = initial_joules - consumed_joules
    fractions: Floats = np.divide(remaining, joules, out=np.sign(remaining), where=joules > 0)
    return fractions.clip(0, 1)
