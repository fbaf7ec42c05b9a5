"""Training and evaluation use the configured task."""

from contextlib import closing

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from training.support import SCALING, SHAPE, create_model, create_shard, train_with_worker

from wattflower import Train
from wattflower.data.samples import Samples
from wattflower.models.builtin import build_mlp
from wattflower.training.jobs import TrainingJob, WorkerConfig
from wattflower.training.multilabel import Multilabel
from wattflower.training.regression import Regression
from wattflower.training.task import Classification
from wattflower.training.worker import Worker


class ReversedLabels(Classification):
    def collate_batch(self, x, y, normalize):
        return super().collate_batch(x, 3 - y, normalize)


class DoubledLoss(Classification):
    def compute_loss(self, outputs, targets, label_smoothing=0):
        return 2 * super().compute_loss(outputs, targets)


def test_training_uses_loss_of_task():
    network, shards = build_mlp(SHAPE, 4, 8), [create_shard(64)]
    actual, _ = train_with_worker(network, shards, Train(), task=DoubledLoss())
    expected, _ = train_with_worker(network, shards, Train(learning_rate=0.02))
    torch.testing.assert_close(actual, expected)


def test_training_and_evaluation_use_batches_of_task():
    model, samples = create_model(build_mlp(SHAPE, 4, 8)), create_shard(64)

    def train_and_evaluate(task, samples):
        with closing(
            Worker(WorkerConfig(0, model, SCALING, 32, "cpu", task=task), {}, 1)
        ) as worker:
            job = TrainingJob(0, Train())
            weights, _ = worker.train_on_samples(0, model.get_initial_weights(), job, samples)
            return worker.evaluate_model(weights, samples)

    actual = train_and_evaluate(ReversedLabels(), samples)
    expected = train_and_evaluate(Classification(), Samples(samples.x, 3 - samples.y))
    assert actual.losses == pytest.approx(expected.losses, rel=1e-5)
    assert actual.predictions.tolist() == expected.predictions.tolist()


FLOAT_TARGETS = np.float32(np.random.default_rng(0).random((16, 4)) < 0.3)
WEIGHTS = (0.5, 1.0, 2.0, 4.0)


def compute_weighted_cross_entropy(outputs, y):
    return cross_entropy(outputs, y, torch.tensor(WEIGHTS), reduction="sum") / len(y)


def compute_weighted_binary_cross_entropy(outputs, y):
    return 2 * binary_cross_entropy_with_logits(outputs, y, pos_weight=torch.tensor(WEIGHTS) / 2)


@pytest.mark.parametrize("client_count", [1, 8])
@pytest.mark.parametrize(
    ("task", "y", "compute_loss"),
    [
        (Classification(class_weights=WEIGHTS), np.arange(16) % 4, compute_weighted_cross_entropy),
        (Regression(), FLOAT_TARGETS, mse_loss),
        (Multilabel(), FLOAT_TARGETS, binary_cross_entropy_with_logits),
        (
            Multilabel(negative_weights=(2.0,) * 4, positive_weights=WEIGHTS),
            FLOAT_TARGETS,
            compute_weighted_binary_cross_entropy,
        ),
    ],
)
def test_training_equals_a_plain_step(task, y, compute_loss, client_count):
    """With the default task, fast trainers would train this model."""
    network, samples = build_mlp(SHAPE, 4, 8), Samples(create_shard(16).x, y)
    actual, _ = train_with_worker(network, [samples] * client_count, Train(), task=task)
    inputs = torch.tensor((samples.x - SCALING.offset) / SCALING.scale)
    compute_loss(network(inputs), torch.tensor(y)).backward()
    torch.optim.SGD(network.parameters(), 0.01).step()
    torch.testing.assert_close(actual, network.state_dict())
