"""What a run assumes about its devices and radios, and where their measurements do not reach."""

from collections.abc import Iterator

from wattflower.config.experiment import Experiment
from wattflower.reporting.formatting import format_si
from wattflower.simulation.environment import SimulatedEnvironment
from wattflower.simulation.hardware.catalog import load_cloud_device
from wattflower.simulation.hardware.device import MeasuredDevice
from wattflower.simulation.ledger import Activity, Rows, Stakeholder


def list_hardware_assumptions(
    experiment: Experiment, environment: SimulatedEnvironment, batch_size: int
) -> Iterator[str]:
    devices, network = environment.devices, environment.network
    idle_power: str = experiment.idle_accounting
    if idle_power == "included":
        idle_power += f", at up to {devices.idle_watts.max():g} W a client"
    yield (
        f"World: device {experiment.device.name}, network {experiment.network.name}. Batteries "
        f"{'drain' if devices.drains else 'do not drain'}, and idle power is {idle_power}."
    )
    if network.has_radio_states:
        yield (
            f"Radio: a promotion takes {network.promotion_seconds:g} s at "
            f"{network.promotion_watts:g} W, and the tail {network.tail_seconds:g} s at "
            f"{network.tail_watts:g} W."
        )
    if devices.link_bytes_per_second is not None:
        yield "Rates: each client's is from device.path, and at least the network's minimum rate."
    for device in (*devices.devices, load_cloud_device(experiment.cloud.device)):
        if isinstance(device, MeasuredDevice):
            name = device.source.partition(",")[0] or "a measured device"
            yield f"Device: {device.source or name}"
            if found := device.validated.list_extrapolations(environment.profile, batch_size):
                yield f"Extrapolation: {name} was not measured with {', or '.join(found)}."


def has_client_training(rows: Rows) -> bool:
    is_client = rows["stakeholder"] == Stakeholder.client
    return bool((is_client & (rows["activity"] == Activity.train)).any())


def list_memory_warnings(
    experiment: Experiment, environment: SimulatedEnvironment, batch_size: int
) -> list[str]:
    """Report the clients whose memory is smaller than a training step needs.

    The warning applies only to a run that `has_client_training`.
    """
    train, devices = experiment.train, environment.devices
    copy_count = train.count_state_copies() + bool(train.proximal_mu)
    peak_bytes = environment.profile.estimate_peak_bytes(batch_size, copy_count)
    sizes = [device.memory_bytes or peak_bytes for device in devices.devices]
    counts = (
        (devices.device_indices == i).sum() for i, size in enumerate(sizes) if size < peak_bytes
    )
    if not (client_count := sum(counts)):
        return []
    return [
        f"The model does not fit in the memory of {client_count:,} of {environment.node_count:,} "
        f"clients: training on batches of {batch_size:,} needs an estimated "
        f"{format_si(peak_bytes, 'B')}, and the smallest has {format_si(min(sizes), 'B')}. Lower "
        "train.batch-size, or choose a smaller model."
    ]
