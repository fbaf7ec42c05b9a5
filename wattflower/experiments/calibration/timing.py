"""Times plain PyTorch steps on this host, and reads their power from its energy counters."""

import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch

from wattflower.config.experiment import Experiment
from wattflower.errors import InputError
from wattflower.experiments.calibration import host_load
from wattflower.experiments.calibration.suite import Step, list_fitted_steps, list_test_steps
from wattflower.meters.readings import Zone
from wattflower.meters.sampler import Sampler, measure_idle_baseline
from wattflower.models.inputs import create_example_input
from wattflower.runtime.input_cache import InputCache
from wattflower.runtime.resources import count_cores, validate_capacity
from wattflower.simulation.hardware.fitting import Measurement
from wattflower.simulation.ledger import Floats
from wattflower.system.memory import get_capacity_bytes
from wattflower.system.progress import ProgressCallback, show_progress
from wattflower.training.compute_device import initialize_device
from wattflower.training.thread_pool import configure_allocator, limit_torch_threads

_TEST_STEP_WEIGHT = 2.5  # A step that tests the fit runs this many times as long as a fitted one.
#: Other load only adds time, so a CPU's fastest repeat counts. A GPU's energy counter updates ten
#: times a second, and needs one long interval.
_REPEAT_COUNTS = {"cpu": 3, "cuda": 1}


class HostMeasurements(NamedTuple):
    fitted: list[Measurement]
    held_out: list[Measurement]
    device_fields: dict[str, Any]
    """Arguments of `fit_device`."""


def measure_host(
    experiment: Experiment, seconds: float, reads_power: bool, progress: bool
) -> HostMeasurements:
    if experiment.runtime.address:
        raise InputError("runtime.address: calibrate times this host. Run it on a cluster's node.")
    validate_capacity(experiment.runtime.model_copy(update={"backend": "local"}))
    baseline = measure_idle_baseline() if reads_power else None
    with Sampler(baseline) as sampler, show_progress("calibrate", progress) as update_progress:
        if reads_power and not sampler.zones:
            raise InputError(f"Give this host's power with --watts. {' '.join(sampler.missing)}")
        zones = sampler.zones if reads_power else []
        host_load.validate_idle_host()
        device = initialize_device(experiment.runtime.device)
        model = InputCache(estimate=True).get_worker_config(experiment).model
        user_step = Step(experiment.model.short_name, model, experiment.train.batch_size)
        fitted = list_fitted_steps(user_step, device.is_gpu)
        held_out = list_test_steps(user_step, device.is_gpu)
        weights = np.repeat([1, _TEST_STEP_WEIGHT], [len(fitted), len(held_out)])
        durations = seconds * weights / weights.sum()
        with host_load.require_idle_host(), _use_threads(count_cores(experiment.runtime)):
            meter = sampler, zones
            steps = _measure_steps(
                fitted + held_out, durations, device.name, *meter, update_progress
            )
        update_progress(1, "fitting")
    if reads_power and not any(step.watts for step in steps):
        raise InputError("The energy counters did not advance. Raise --seconds, or give --watts.")
    fields = _describe_host(device.is_gpu, reads_power)
    if baseline:
        fields["idle_watts"] = round(sum(baseline.watts[zone.name] for zone in zones), 3)
    return HostMeasurements(steps[: len(fitted)], steps[len(fitted) :], fields)


def _describe_host(is_gpu: bool, reads_power: bool) -> dict[str, Any]:
    name, memory_bytes = f"An {platform.machine()} host", get_capacity_bytes()
    if is_gpu:
        properties = torch.cuda.get_device_properties(0)
        name, memory_bytes = properties.name, properties.total_memory
    power = "was read from counters, and is less than at the wall" if reads_power else "was given"
    source = f"{name}, PyTorch {torch.__version__}: timed by calibrate. The power {power}."
    return {"is_asynchronous": is_gpu, "memory_bytes": memory_bytes, "source": source}


@contextmanager
def _use_threads(thread_count: int) -> Iterator[None]:
    configure_allocator()
    # Dropout draws from the caller's generator.
    with limit_torch_threads(thread_count), torch.random.fork_rng(devices=[]):
        yield


def _measure_steps(
    steps: Sequence[Step],
    durations: Floats,
    device: str,
    sampler: Sampler,
    zones: Sequence[Zone],
    update_progress: ProgressCallback,
) -> list[Measurement]:
    """Run each of `steps` for its entry of `durations`, in seconds, and at least once a repeat."""
    repeat_count = _REPEAT_COUNTS[device]
    step_seconds, joules, seconds = np.zeros((3, repeat_count, len(steps)))
    functions = []
    for position, (repeat, index) in enumerate(np.ndindex(step_seconds.shape)):
        update_progress(position / step_seconds.size, steps[index].name)
        if not repeat:
            functions.append(_prepare_step(steps[index], device))
            _time_calls(functions[index], 0, device)  # Allocates memory, and selects the kernels.
        sampler.end_interval()
        duration = durations.item(index) / repeat_count
        step_seconds[repeat, index] = _time_calls(functions[index], duration, device)
        interval = sampler.end_interval()
        joules[repeat, index] = sum(interval.joules.get(zone, 0) for zone in zones)
        seconds[repeat, index] = interval.seconds
    results = zip(steps, step_seconds.min(0), joules.sum(0) / seconds.sum(0), strict=True)
    return [
        Measurement(
            s.name, s.model.profile, s.batch_size, int(s.is_training), fastest, watts or None
        )
        for s, fastest, watts in results
    ]


def _prepare_step(step: Step, device: str) -> Callable[[], None]:
    network = deepcopy(step.model.network).to(device).train(step.is_training)
    inputs = create_example_input(step.model.input_shape, step.batch_size).to(device)
    if inputs.is_floating_point():  # Arithmetic on zeros draws less power.
        inputs.normal_(generator=torch.Generator(device))
    labels = torch.arange(step.batch_size, device=device) % 2
    # A tiny learning rate costs the same arithmetic, and cannot diverge on noise.
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-6)

    def train_network() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(inputs), labels).backward()
        optimizer.step()

    @torch.inference_mode()
    def run_inference() -> None:
        network(inputs)

    return train_network if step.is_training else run_inference


def _time_calls(function: Callable[[], None], seconds: float, device: str) -> float:
    """Return the mean duration of a call."""
    start_time, call_count = time.perf_counter(), 0
    while not call_count or time.perf_counter() < start_time + seconds:
        function()
        call_count += 1
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - start_time) / call_count
