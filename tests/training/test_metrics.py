"""Every metric equals scikit-learn's, however the samples are divided among threads."""

from contextlib import closing

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from training.support import SCALING, SHAPE, create_model, create_shard

from wattflower.data.samples import Samples, Scaling
from wattflower.models.builtin import build_mlp
from wattflower.training.jobs import WorkerConfig
from wattflower.training.multilabel import Multilabel
from wattflower.training.regression import Regression
from wattflower.training.sample_results import SampleResults, TokenResults
from wattflower.training.score import compute_metrics
from wattflower.training.task import Classification
from wattflower.training.worker import Worker

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")

SAMPLE_COUNT = 90
TARGET_SCALING = Scaling(np.array([1e6, -3.0]), np.array([250.0, 0.01]))


@pytest.fixture(params=[1, 3], ids="{} threads".format)
def evaluate_network(request, monkeypatch):
    """Return a worker's metrics for `targets`, and the outputs of a plain forward pass."""
    monkeypatch.setattr(Worker, "_count_evaluation_threads", lambda *_: request.param)

    def evaluate_network(task, targets, output_count):
        torch.manual_seed(0)
        network, x = build_mlp(SHAPE, output_count, 8), create_shard(SAMPLE_COUNT).x
        x[60:] = x[:30]  # Equal inputs give tied scores.
        model = create_model(network)
        config = WorkerConfig(0, model, SCALING, 32, "cpu", task=task)
        with closing(Worker(config, {}, request.param)) as worker:
            results = worker.evaluate_model(model.get_initial_weights(), Samples(x, targets), True)
        outputs = network(torch.tensor((x - SCALING.offset) / SCALING.scale)).detach().double()
        return compute_metrics(results, task.metric_names), outputs

    return evaluate_network


def compute_class_metrics(targets, probabilities):
    """scikit-learn's multiclass AUROC rejects absent classes, so it gets indicator columns."""
    predictions, present = probabilities.argmax(1), np.unique(targets)
    classes = range(probabilities.shape[1])
    return {
        "accuracy": metrics.accuracy_score(targets, predictions),
        "balanced-accuracy": metrics.balanced_accuracy_score(targets, predictions),
        "macro-f1": metrics.f1_score(targets, predictions, average="macro"),
        "auroc": metrics.roc_auc_score(targets[:, None] == present, probabilities[:, present]),
        "loss": metrics.log_loss(targets, probabilities, labels=classes),
    }


def compute_regression_metrics(targets, predictions):
    return {
        "mae": metrics.mean_absolute_error(targets, predictions),
        "rmse": metrics.root_mean_squared_error(targets, predictions),
        "r2": metrics.r2_score(targets, predictions),
        "loss": metrics.mean_squared_error(targets, predictions),
    }


def compute_multilabel_metrics(targets, probabilities):
    is_mixed, pairs = targets.std(0) > 0, zip(targets.T, probabilities.T, strict=True)
    return {
        "macro-f1": metrics.f1_score(
            targets, probabilities > 0.5, average="macro", zero_division=0
        ),
        "accuracy": metrics.accuracy_score(targets, probabilities > 0.5),
        "auroc": metrics.roc_auc_score(targets[:, is_mixed], probabilities[:, is_mixed]),
        "loss": np.mean([metrics.log_loss(*pair, labels=[0, 1]) for pair in pairs]),
    }


@pytest.mark.parametrize(
    ("class_count", "present"), [(2, [0, 1]), (5, [0, 1, 2, 3, 4]), (30, [0, 3, 4, 17, 28])]
)
def test_classification(evaluate_network, class_count, present):
    targets = np.random.default_rng(0).choice(present, SAMPLE_COUNT)
    task = Classification(class_weights=(2.0,) * class_count)  # They must not affect any metric.
    actual, outputs = evaluate_network(task, targets, class_count)
    assert actual == pytest.approx(compute_class_metrics(targets, outputs.softmax(1).numpy()))


@pytest.mark.parametrize("has_constant_output", [False, True])
def test_regression_in_the_units_of_the_user(evaluate_network, has_constant_output):
    targets = np.random.default_rng(0).normal(size=(SAMPLE_COUNT, 2)).astype(np.float32)
    targets[:, 1] *= not has_constant_output
    actual, outputs = evaluate_network(Regression(target_scaling=TARGET_SCALING), targets, 2)
    unscaled = (
        y * TARGET_SCALING.scale + TARGET_SCALING.offset for y in (targets, outputs.numpy())
    )
    assert actual == pytest.approx(compute_regression_metrics(*unscaled))


def test_multilabel_with_an_absent_label(evaluate_network):
    targets = np.random.default_rng(0).random((SAMPLE_COUNT, 3)) < [0.5, 0.2, 0]
    actual, outputs = evaluate_network(Multilabel(), targets.astype(np.float32), 3)
    assert actual == pytest.approx(compute_multilabel_metrics(targets, outputs.sigmoid().numpy()))


def test_constant_classifier_is_fitted_to_the_training_targets():
    training, targets = np.array([0, 1, 1, 1, 2]), np.array([0, 0, 0, 1, 3])
    probabilities = DummyClassifier().fit(training, training).predict_proba(targets)
    expected = compute_class_metrics(targets, np.pad(probabilities, ((0, 0), (0, 1))))
    results = Classification().compute_constant_results(training, targets)
    assert compute_metrics(results, expected) == pytest.approx(expected)


def test_constant_regressor_is_fitted_to_the_training_targets():
    training, targets = np.float32([[1], [2], [6]]), np.float32([[0], [10]])
    predictions = DummyRegressor().fit(training, training).predict(targets)
    expected = compute_regression_metrics(targets, predictions)
    results = Regression().compute_constant_results(training, targets)
    assert compute_metrics(results, expected) == pytest.approx(expected)


def test_constant_multilabel_predictor_is_fitted_to_the_training_targets():
    training, targets = np.float32([[1, 0], [1, 0], [1, 1], [0, 0]]), np.float32([[1, 0], [0, 1]])
    expected = compute_multilabel_metrics(targets, np.array([[0.75, 0.25]] * 2))
    results = Multilabel().compute_constant_results(training, targets)
    assert compute_metrics(results, expected) == pytest.approx(expected)


def test_token_metrics_weight_each_sequence_by_its_unmasked_tokens():
    parts = [TokenResults(*np.array([row]).T) for row in ([6.0, 1, 0], [2.0, 3, 3])]
    expected = {"loss": 2, "perplexity": np.e**2, "accuracy": 0.75}
    assert compute_metrics(SampleResults.concatenate(parts), expected) == pytest.approx(expected)
