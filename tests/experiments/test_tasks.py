"""Whole runs of each task, and of metrics other than accuracy."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight

import wattflower
from wattflower.engine import evaluation
from wattflower.experiments.run_plan import create_run_plan
from wattflower.runtime.input_cache import InputCache
from wattflower.testing import Contract

X = np.random.default_rng(0).normal(size=(400, 4))
TARGETS = {
    "classification": (X[:, 0] > 1) + (X[:, 0] > 1.5).astype(int),
    "regression": 1000 + 50 * X[:, 0],
    "multilabel": (X[:, :3] > [0, 0.5, 1]).astype(int),
}


@pytest.fixture
def create_settings(tmp_path):
    def create_settings(task, y=None):
        np.savez(tmp_path / "data.npz", x=X, y=TARGETS[task] if y is None else y)
        return {"task.name": task, "data.path": tmp_path / "data.npz"}

    return create_settings


def predict_test_split(result):
    """Return the run's data set, and a plain forward pass of its saved model on the test split."""
    plan = create_run_plan(wattflower.load(result.folder), InputCache())
    network, dataset = plan.worker_config.model.network, plan.dataset
    network.load_state_dict(load_file(result.folder / "model.safetensors"))
    inputs = (dataset.test.x - dataset.scaling.offset) / dataset.scaling.scale
    return dataset, network(torch.tensor(inputs).float()).detach().numpy()


def test_regression_summary_is_in_the_units_of_the_user(run_experiment, create_settings):
    result = run_experiment("flw", create_settings("regression"))
    summary, (dataset, outputs) = result.summary, predict_test_split(result)
    # The target is a function of the first input, so it does not depend on the run's scaling.
    targets = 1000 + 50 * dataset.test.x[:, 0]
    training = np.concatenate([1000 + 50 * shard.x[:, 0] for shard in dataset.shards])
    predictions = training.mean() + training.std() * outputs[:, 0]
    assert summary.metrics["mae"] == pytest.approx(np.abs(targets - predictions).mean(), 1e-4)
    constant_mae = np.abs(targets - training.mean()).mean()
    assert summary.constant_metrics["mae"] == pytest.approx(constant_mae, 1e-4)
    assert (summary.task, summary.metric, summary.accuracy) == ("regression", "mae", None)
    assert result.diagnostics.predictions[0] == pytest.approx(predictions, 1e-5)


def test_confusion_matrix_and_metrics_are_those_of_the_saved_model(run_experiment):
    result = run_experiment("flw", {"evaluate.metric": "macro-f1"})
    dataset, outputs = predict_test_split(result)
    expected = metrics.confusion_matrix(dataset.test.y, outputs.argmax(1))
    assert result.diagnostics.confusion == [[*c, expected[*c]] for c in np.argwhere(expected)]
    probabilities = torch.tensor(outputs).softmax(1)
    auroc = metrics.roc_auc_score(dataset.test.y, probabilities, multi_class="ovr")
    assert result.summary.metrics["auroc"] == pytest.approx(auroc)
    f1 = metrics.f1_score(dataset.test.y, outputs.argmax(1), average="macro")
    assert result.rounds.macro_f1.iloc[-1] == pytest.approx(f1)


@pytest.mark.parametrize("strategy", ["flw", "cl", "relay", "skiptrain-pl"])
def test_run_stops_when_an_error_falls_to_the_target(run_experiment, create_settings, strategy):
    settings = {"stop.target": 20, "rounds": 60, "evaluate.every": 1, "topology.degree": 3}
    result = run_experiment(strategy, create_settings("regression") | settings)
    *earlier, last = result.rounds.validation_mae
    assert all(value > 20 for value in earlier)
    assert last <= 20
    assert result.summary.stopped == "the target MAE was reached"
    assert result.summary.reached.value == result.summary.metrics["mae"]


def test_auroc_of_a_subset_of_the_nodes_leaves_the_other_metrics(run_experiment, monkeypatch):
    settings = {"topology.name": "ring"}
    complete = run_experiment("dpsgd", settings).summary.metrics
    monkeypatch.setattr(evaluation, "_MAX_PROBABILITY_COUNT", 1)
    limited = run_experiment("dpsgd", settings).summary.metrics
    assert 0 < abs(complete.pop("auroc") - limited.pop("auroc")) < 0.1
    assert limited == complete


def test_class_weights_are_those_of_the_training_samples(create_settings):
    settings = create_settings("classification") | {"task.class-weights": "balanced"}
    plan = create_run_plan(wattflower.load("demo", settings), InputCache())
    y = np.concatenate([shard.y for shard in plan.dataset.shards])
    expected = compute_class_weight("balanced", classes=np.arange(3), y=y)
    assert plan.worker_config.task.class_weights == pytest.approx(expected)


def test_label_weights_are_those_of_the_training_samples(create_settings):
    settings = create_settings("multilabel") | {"task.class-weights": "balanced"}
    plan = create_run_plan(wattflower.load("demo", settings), InputCache())
    y, task = np.concatenate([shard.y for shard in plan.dataset.shards]), plan.worker_config.task
    expected = [compute_class_weight("balanced", classes=np.arange(2), y=column) for column in y.T]
    assert np.transpose([task.negative_weights, task.positive_weights]) == pytest.approx(
        np.array(expected)
    )


def test_undefined_metric_is_rejected_before_training(run_experiment):
    with pytest.raises(wattflower.InputError, match="auroc needs positive and negative samples"):
        run_experiment("flw", {"evaluate.metric": "auroc", "evaluate.samples": 1})


def test_diverged_regression_is_reported(run_experiment, create_settings):
    settings = {"train.learning-rate": 1e6, "train.clip-norm": 1e15}
    with pytest.raises(wattflower.RunError, match="diverged"):
        run_experiment("flw", create_settings("regression") | settings)


class TestRegressionContract(Contract):
    """This covers resuming, estimates and several threads."""

    @pytest.fixture(autouse=True)
    def _set_settings(self, create_settings):
        self.settings = create_settings("regression") | {"stop.patience": 2, "evaluate.every": 1}
        self.settings |= {"train.learning-rate": 0.05}


@pytest.mark.parametrize(
    ("task", "weights", "expected"),
    [
        ("classification", "balanced", "task.class-weights"),
        ("regression", "none", "task.name=regression"),
    ],
)
def test_custom_loss_that_may_ignore_the_task_logs_warning(
    task, weights, expected, create_settings, write_plugin, caplog
):
    source = "class Mine(ServerStrategy):\n    def loss(self, batch): return batch.inputs.sum()"
    settings = {"strategy.name": write_plugin("Mine", source), "task.class-weights": weights}
    create_run_plan(wattflower.load({}, create_settings(task) | settings), InputCache())
    assert f"Mine replaces the loss, so training follows {expected} only" in caplog.text
