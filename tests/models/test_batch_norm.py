"""Batch normalization in custom models, on batches of one sample."""

from contextlib import closing

import model_plugins
import numpy as np
import pytest
import torch
from torch import nn

import wattflower
from wattflower.data.samples import Samples, Scaling
from wattflower.models.builder import Model
from wattflower.models.profiler import profile_network
from wattflower.training.jobs import TrainingJob, WorkerConfig
from wattflower.training.worker import Worker


def train_one_client(network, sample_count):
    inputs = np.random.default_rng(0).normal(size=(sample_count, 64)).astype(np.float32)
    samples = Samples(inputs, np.arange(sample_count) % 3)
    model = Model(network, (64,), profile_network(network, (64,)))
    config = WorkerConfig(0, model, Scaling.create_identity(), 4, "cpu")
    with closing(Worker(config, {0: samples}, 1)) as worker:
        job = TrainingJob(0, wattflower.Train(batch_size=4))
        weights, [result] = worker.train_and_sum(0, model.get_initial_weights(), [job])
        assert len(worker.evaluate_model(weights, samples[:1])) == 1
    assert result.sample_count == sample_count
    return model.build_state_dict(weights), torch.from_numpy(inputs)


@pytest.mark.parametrize("subclass", [False, True])
def test_one_sample_trains_with_the_running_statistics(subclass):
    network = model_plugins.build_normalized((64,), 3, subclass)
    weights, inputs = train_one_client(network, 1)
    nn.functional.cross_entropy(network.eval()(inputs), torch.tensor([0])).backward()
    torch.optim.SGD(network.parameters(), 0.01).step()
    expected = network.state_dict() | {"1.num_batches_tracked": torch.tensor(1)}
    torch.testing.assert_close(weights, expected)


def test_one_sample_trains_without_running_statistics():
    weights, _ = train_one_client(model_plugins.build_normalized((64,), 3, tracked=False), 1)
    assert weights["1.bias"].any()


def test_last_sample_joins_the_previous_batch_in_a_batch_norm_subclass():
    weights, inputs = train_one_client(model_plugins.build_normalized((64,), 3, True), 5)
    torch.testing.assert_close(weights["1.running_mean"], 0.1 * inputs.mean(0))


@pytest.mark.parametrize("estimate", [False, True])
def test_batch_norm_with_batch_size_one_is_rejected(run_experiment, select_model, estimate):
    with pytest.raises(wattflower.InputError, match=r"train\.batch-size: .*BatchNorm"):
        run_experiment("flw", select_model("build_normalized") | {"train.batch-size": 1}, estimate)
