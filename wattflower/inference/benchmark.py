"""The cost of one inference: modelled on the run's devices, and timed and measured on this host."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from time import perf_counter

import numpy as np
import torch
from torch import Tensor, nn

from wattflower.config.experiment import Experiment
from wattflower.meters.sampler import Sampler, measure_idle_baseline
from wattflower.models.profile import WorkloadProfile
from wattflower.simulation.availability import OnlineSnapshot
from wattflower.simulation.environment import SimulatedEnvironment
from wattflower.simulation.timeline import RoundTimeline
from wattflower.training.thread_pool import limit_torch_threads

_LATENCY_REPEAT_COUNT, _ENERGY_REPEAT_COUNT = 25, 4


@dataclass(frozen=True)
class InferenceEnergy:
    """The energy of one inference. An unavailable value is None, never 0."""

    measured_joules: float | None = None
    measured_above_idle_joules: float | None = None


def estimate_joules(experiment: Experiment, client_count: int, profile: WorkloadProfile) -> float:
    """Return the ledger's price of inference on one sample, averaged over the clients."""
    without_trace = experiment.model_copy(update={"network": Experiment().network})
    environment = SimulatedEnvironment(without_trace, client_count, profile)
    clients, unlimited = np.arange(client_count), np.full(client_count, np.inf)
    timeline = RoundTimeline(environment, 0, OnlineSnapshot(0, clients, unlimited), unlimited)
    timeline.add_inference(clients, 1)
    return float(timeline.rows["joules"].mean())


def measure_latencies(networks: Sequence[nn.Module], batch: Tensor, seconds: float) -> list[float]:
    """Time `networks` round-robin. Other load only adds time, so the fastest repeat is used."""
    with _prepare_inference(networks, batch):
        repeats = [
            [median(_time_calls(n, batch, seconds / _LATENCY_REPEAT_COUNT)) for n in networks]
            for _ in range(_LATENCY_REPEAT_COUNT)
        ]
    return list(map(min, zip(*repeats, strict=True)))


def measure_energy(
    networks: Sequence[nn.Module], sample: Tensor, seconds: float
) -> tuple[list[InferenceEnergy], str | None]:
    """Return the CPU and memory energy of each of `networks`, and why any value is missing."""
    baseline, unavailable = measure_idle_baseline(), [InferenceEnergy()] * len(networks)
    joules, elapsed_seconds, call_counts = np.zeros((3, len(networks)))
    with Sampler(baseline) as sampler, _prepare_inference(networks, sample):
        if not (zones := [zone for zone in sampler.zones if zone.role == "cpu"]):
            return unavailable, f"Not measured: {' '.join(sampler.missing)}"
        sampler.end_interval()
        for index, network in [*enumerate(networks)] * _ENERGY_REPEAT_COUNT:
            call_counts[index] += len(_time_calls(network, sample, seconds / _ENERGY_REPEAT_COUNT))
            interval = sampler.end_interval()
            joules[index] += sum(interval.joules.get(zone, 0) for zone in zones)
            elapsed_seconds[index] += interval.seconds
    if not joules.all():
        return unavailable, "Not measured: the energy counters did not advance. Raise `seconds`."
    net_joules = joules - elapsed_seconds * sum(baseline.watts[zone.name] for zone in zones)
    power_reason = None if net_joules.min() > 0 else "Power was not above idle."
    reason = baseline.invalid_reason or power_reason
    per_call = (np.c_[joules, net_joules] / call_counts[:, None]).tolist()
    return [InferenceEnergy(gross, None if reason else net) for gross, net in per_call], reason


@contextmanager
def _prepare_inference(networks: Sequence[nn.Module], batch: Tensor) -> Iterator[None]:
    """Enter inference mode on one thread, and warm up `networks`."""
    with limit_torch_threads(1), torch.inference_mode():
        for network in networks:
            network(batch)
        yield


def _time_calls(network: nn.Module, batch: Tensor, seconds: float) -> list[float]:
    """Call `network` for `seconds`, at least once, and return the duration of each call."""
    times = [perf_counter()]
    while len(times) == 1 or times[-1] < times[0] + seconds:
        network(batch)
        times.append(perf_counter())
    return list(np.diff(times).tolist())
