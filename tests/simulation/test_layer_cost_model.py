"""Prices on a measured device, calculated by hand from the coefficients in round_device.py."""

import json
from dataclasses import replace

import numpy as np
import pytest
from round_device import write_round_device

import wattflower
from wattflower.models.profile import LayerProfile, WorkloadProfile
from wattflower.simulation.cost_model import TrainingWork
from wattflower.simulation.environment import SimulatedEnvironment
from wattflower.simulation.ledger import CLOUD_NODE

LAYER = LayerProfile("dense", 10_000, 20_000, weight_bytes=1000, activation_bytes=100)
PROFILE = WorkloadProfile((LAYER,), 250, 1000, trainable_bytes=1000, saved_bytes=100)
NODE_0 = np.array([0])
# A training step has 10 + 1 + 2 ms of overhead. Its work is 1 + 2 ms for the weights and 5 ms for
# the update, and for each sample 1 + 4 ms for FLOPs and 1 + 2 ms for activations.
OVERHEAD, FIXED, PER_SAMPLE = 0.013, 0.008, 0.008


@pytest.fixture
def create_cost_model(tmp_path):
    def create_cost_model(settings=None, node_count=1, **fields):
        path = write_round_device(tmp_path / "device.toml", **fields)
        experiment = wattflower.load({}, settings(path) if settings else {"device.path": path})
        return SimulatedEnvironment(experiment, node_count, PROFILE).cost_model

    return create_cost_model


@pytest.mark.parametrize(("batch_size", "step_count"), [(1, 10), (4, 3), (32, 1)])
def test_each_step_has_a_fixed_cost(create_cost_model, batch_size, step_count):
    work = TrainingWork.from_trainings([wattflower.Train(batch_size=batch_size)], [10])
    cost = create_cost_model().price_training(PROFILE, NODE_0, work)
    overhead, busy = step_count * OVERHEAD, step_count * FIXED + 10 * PER_SAMPLE
    assert (*cost.seconds, *cost.joules) == pytest.approx((overhead + busy, overhead + 4 * busy))


def test_momentum_and_weight_decay_add_three_passes_of_the_optimizer(create_cost_model):
    train = wattflower.Train(steps=1, batch_size=1, momentum=0.9, weight_decay=0.1)
    work = TrainingWork.from_trainings([train], [10])
    cost = create_cost_model().price_training(PROFILE, NODE_0, work)
    assert cost.seconds == pytest.approx([OVERHEAD + FIXED + PER_SAMPLE + 3 * 0.005])


def test_each_augmentation_is_one_pass_over_each_input(create_cost_model):
    work = TrainingWork.from_trainings([wattflower.Train(augment=True)], [3])
    cost = create_cost_model().price_training(replace(PROFILE, input_bytes=200), NODE_0, work)
    assert cost.seconds == pytest.approx([OVERHEAD + FIXED + 3 * (PER_SAMPLE + 2 * 0.001)])


def test_frozen_layer_costs_only_its_forward_pass(create_cost_model):
    frozen = replace(LAYER, backward_flops=0, has_backward=False)
    profile = replace(PROFILE, layers=(frozen, LAYER), payload_bytes=2000)
    cost = create_cost_model().price_training(profile, NODE_0, TrainingWork(1))
    assert cost.seconds == pytest.approx([OVERHEAD + FIXED + PER_SAMPLE + 0.004])


def test_inference_runs_forward_in_batches_of_32(create_cost_model):
    cost = create_cost_model().price_inference(PROFILE, NODE_0, 40)
    assert cost.seconds == pytest.approx([2 * 0.002 + 40 * 0.002])


def test_aggregation_is_one_pass_over_each_model(create_cost_model):
    cost = create_cost_model().price_aggregation(PROFILE, NODE_0, 3)
    assert (*cost.seconds, *cost.joules) == pytest.approx((0.015, 0.06))


def test_no_work_costs_nothing(create_cost_model):
    cost = create_cost_model().price_training(PROFILE, NODE_0, TrainingWork(np.zeros(1), 0))
    assert (*cost.seconds, *cost.joules) == (0, 0)


def test_gpu_overlaps_its_overhead_with_its_work(create_cost_model):
    """30 ms of overhead and 40 ms of work take 50 ms."""
    cost_model = create_cost_model(asynchronous=True, step_seconds=0.027)
    cost = cost_model.price_training(PROFILE, NODE_0, TrainingWork(4))
    assert (*cost.seconds, *cost.joules) == pytest.approx((0.05, 0.04 * 4 + 0.01 * 1))


def test_mix_prices_each_node_by_its_own_model(create_cost_model):
    def get_settings(path):
        return {"device.name": "mix", "device.of": ["phone"], "device.files": [path]}

    cost_model = create_cost_model(get_settings, node_count=3)
    cost = cost_model.price_training(PROFILE, np.array([2, 1, CLOUD_NODE]), TrainingWork(1))
    reference_fraction = 30_000 / 6_322_176
    expected = reference_fraction / 125, OVERHEAD + FIXED + PER_SAMPLE, reference_fraction / 40_000
    assert cost.seconds == pytest.approx(expected)


def test_measured_cloud_is_charged_its_idle_power_while_it_trains(create_cost_model):
    cost_model = create_cost_model(lambda path: {"device.name": "phone", "cloud.device": path})
    cost = cost_model.price_training(PROFILE, np.array([CLOUD_NODE]), TrainingWork(1))
    assert cost.joules == pytest.approx([1.5 * OVERHEAD + 4.5 * (FIXED + PER_SAMPLE)])


def test_cloud_device_rejects_the_keys_that_it_replaces(tmp_path):
    with pytest.raises(wattflower.InputError, match="device or train-watts, not both"):
        wattflower.load({"cloud": {"device": "v100", "train-watts": 100}})
    (path := tmp_path / "old.toml").write_text("samples-per-second = 10\nwatts = 5")
    with pytest.raises(wattflower.InputError, match=r"cloud\.samples-per-second"):
        SimulatedEnvironment(wattflower.load({}, {"cloud.device": path}), 1, PROFILE)


def test_fedscale_scales_the_measured_phone_and_sets_each_link_rate(run_experiment, tmp_path):
    records = {
        "1": {"computation": 37.1, "communication": 8000},
        "2": {"computation": 111.3, "communication": 800},
    }
    (path := tmp_path / "capacity.json").write_text(json.dumps(records))
    settings = {"data.clients": 2, "rounds": 1, "network.rate-spread": 0, "train.steps": 3}
    ledgers = [
        run_experiment("fl", settings | device, estimate=True).ledger.set_index("activity")
        for device in (
            {"device.name": "meizu-16t"},
            {"device.name": "fedscale", "device.path": path},
        )
    ]
    phone, population = (ledger.seconds["train"].to_numpy() for ledger in ledgers)
    assert population / phone == pytest.approx([1, 3])
    sent = ledgers[1].loc["send"]
    assert list(sent["bytes"] / sent.seconds) == pytest.approx([1e6, 1e5])
