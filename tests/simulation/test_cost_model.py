from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from paper_constants import PAPER_CONSTANTS

import wattflower
from wattflower.simulation.cost_model import Cost, TrainingWork
from wattflower.simulation.environment import SimulatedEnvironment
from wattflower.simulation.expected_costs import ExpectedCosts
from wattflower.simulation.hardware.device import REFERENCE_PROFILE
from wattflower.simulation.ledger import CLOUD_NODE
from wattflower.simulation.timeline import RoundTimeline

CLIENT_AND_CLOUD = np.array([0, CLOUD_NODE])


@pytest.fixture
def environment():
    return SimulatedEnvironment(wattflower.load({}, PAPER_CONSTANTS), 1, REFERENCE_PROFILE)


@pytest.mark.parametrize("step_counts", [1, np.array([16, 512])])
def test_training_cost_of_client_and_cloud_ignores_batch_size(environment, step_counts):
    cost = environment.cost_model.price_training(
        REFERENCE_PROFILE, CLIENT_AND_CLOUD, TrainingWork(np.array([250, 20_000]), step_counts)
    )
    assert (cost.seconds.tolist(), cost.joules.tolist()) == ([2, 0.5], [4, 192])


def test_inference_costs_the_forward_fraction_of_training(environment):
    cost = environment.cost_model.price_inference(REFERENCE_PROFILE, CLIENT_AND_CLOUD, 1000)
    assert cost.seconds == pytest.approx(np.array([8, 0.025]) * 3_155_968 / 6_322_176)


def test_aggregation_cost_of_client_and_cloud(environment):
    cost = environment.cost_model.price_aggregation(REFERENCE_PROFILE, CLIENT_AND_CLOUD, 5)
    client_seconds = 5 * 2 * 1_578_506 / (125 * 6_322_176)
    assert cost.seconds == pytest.approx([client_seconds, 0.5])
    assert cost.joules == pytest.approx([2 * client_seconds, 7.5])


def test_timeline_and_expected_costs_use_the_cost_model_of_the_environment(environment):
    methods = "price_training", "price_inference", "price_aggregation"
    cost = Cost(np.array([3.0]), np.array([7.0]))
    environment.cost_model = Mock(**{f"{method}.return_value": cost for method in methods})
    environment.workload = replace(environment.workload, cost_model=environment.cost_model)
    nodes = np.array([0])
    snapshot = environment.availability.wait_for_online_nodes(0, 0, nodes)
    timeline = RoundTimeline(environment, 0, snapshot, np.array([np.inf]))
    timeline.add_training(nodes, TrainingWork(10, 4))
    timeline.add_inference(nodes, 10)
    timeline.add_aggregation(nodes, 2)
    timeline.add_cloud_training(TrainingWork(10, 8))
    timeline.add_cloud_aggregation(2)
    assert (timeline.seconds, timeline.rows["joules"].tolist()) == (15, [7] * 5)

    expected = ExpectedCosts(environment, wattflower.Train(batch_size=16), np.array([10]))
    assert (expected.train_seconds, expected.train_joules, expected.sample_joules) == (3, 7, 7)
    calls = environment.cost_model.price_training.call_args_list
    assert [call.args[-1].step_counts for call in calls] == [4, 8, 1, 1 / 16]
