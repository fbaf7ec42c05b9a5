from dataclasses import replace
from operator import attrgetter

import pandas as pd
import pytest
from torch import nn

from wattflower.models.profile import LayerProfile, WorkloadProfile
from wattflower.models.profiler import profile_network
from wattflower.simulation.hardware.catalog import load_measured_device
from wattflower.simulation.hardware.fitting import (
    Measurement,
    cross_validate,
    fit_device,
    predict_steps,
)


def measure_synthetic_step(flops, weight_bytes, batch_size):
    """A device with 1 ms of overhead at 2 W, and otherwise 5 W, 1 GFLOP/s and 100 MB/s."""
    layer = LayerProfile("dense", flops, 2 * flops, weight_bytes, activation_bytes=0)
    profile = WorkloadProfile((layer,), weight_bytes // 4, weight_bytes, weight_bytes, 0)
    busy = 1e-8 * weight_bytes + 3e-9 * flops * batch_size
    seconds, name = 1e-3 + busy, f"{flops}-{weight_bytes}"
    return Measurement(name, profile, batch_size, 1, seconds, (2e-3 + 5 * busy) / seconds)


STEPS = [
    measure_synthetic_step(flops, weight_bytes, batch_size)
    for flops, weight_bytes in [(1e3, 10**3), (1e4, 10**6), (1e6, 10**4), (1e5, 10**5)]
    for batch_size in (1, 8, 64)
]


def test_fit_recovers_a_synthetic_device_with_its_power_above_idle():
    device = fit_device(STEPS, idle_watts=1)
    [prediction] = predict_steps(device, STEPS, [measure_synthetic_step(3e5, 300_000, 20)])
    assert prediction.seconds == pytest.approx(0.001 + 0.003 + 0.018, rel=0.03)
    assert prediction.joules == pytest.approx(0.002 + 5 * 0.021, rel=0.03)
    assert (device.watts, device.overhead_watts) == pytest.approx((4, 1), abs=0.1)
    assert (device.validated.batch_size, device.validated.operators) == ((1, 64), ["dense"])


def test_held_out_steps_do_not_influence_their_prediction():
    corrupted = [replace(step, seconds=100 * step.seconds) for step in STEPS[:3]] + STEPS[3:]
    first, second = (
        cross_validate(steps, attrgetter("model_name"), fit_device)[:3]
        for steps in (STEPS, corrupted)
    )
    assert [p.seconds for p in first] == [p.seconds for p in second]
    assert [p.flop_only_seconds for p in first] == [p.flop_only_seconds for p in second]


def test_built_in_phone_matches_the_published_lenet_steps(real_data):
    features = nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2)
    head = nn.Flatten(), nn.Linear(800, 400), nn.ReLU(), nn.Dropout(), nn.Linear(400, 10)
    features[2].requires_grad_(False)
    profile = profile_network(nn.Sequential(*features, *head), (1, 28, 28))
    rows = pd.read_csv(real_data / "devices/phones_mnn.csv").query(
        "configuration == '4 threads on cores 4-7' and model == 'Lenet' and mode == 'training'"
    )
    steps = [
        Measurement("", profile, row.batch_size, 1, row.seconds_per_step, row.watts)
        for row in rows.itertuples()
    ]
    predictions = predict_steps(load_measured_device("meizu-16t"), steps, steps)
    assert len(predictions) == 6
    assert max(max(p.time_error, p.energy_error) for p in predictions) < 1.3
