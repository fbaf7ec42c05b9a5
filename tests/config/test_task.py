import pytest

from wattflower import InputError, load
from wattflower.config.task import METRICS

REGRESSION = {"task.name": "regression"}


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("classification", "accuracy"),
        ("regression", "mae"),
        ("multilabel", "macro-f1"),
        ("causal-lm", "perplexity"),
    ],
)
def test_default_metric_depends_on_the_task(task, expected):
    assert load({"task": {"name": task}}).metric.name == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"evaluate.metric": "mae"}, "the task classification has no mae. Set task.name, or"),
        (REGRESSION | {"evaluate.metric": "accuracy"}, "choose from: mae, rmse, r2, loss."),
        ({"evaluate.metric": "f1-macro"}, "'f1-macro' is not a choice"),
        ({"evaluate.target": 80}, "80 should be less than or equal to 1. For 80%, write 0.8."),
        ({"stop.accuracy": 80}, "stop.accuracy: 80 should be less than or equal to 1."),
        (REGRESSION | {"evaluate.metric": "r2", "stop.target": 2}, "less than or equal to 1."),
        ({"task.name": "causal-lm", "stop.target": 0.5}, "greater than or equal to 1."),
        (REGRESSION | {"stop.accuracy": 0.8}, "the metric is mae. Set stop.target instead."),
        ({"stop.accuracy": 0.8, "stop.target": 0.8}, "set target or accuracy, not both"),
        ({"stop.min-gain": 2}, "stop.min-gain: 2 should be less than 1."),
        (REGRESSION | {"task.class-weights": "balanced"}, "multilabel, not regression."),
    ],
)
def test_invalid_combination_is_rejected(settings, message):
    with pytest.raises(InputError) as raised:
        load({}, settings)
    assert message in str(raised.value)


def test_error_metric_accepts_values_above_one():
    experiment = load({}, REGRESSION | {"stop.target": 80, "stop.min-gain": 2})
    assert experiment.target == 80


def test_comparisons_follow_the_direction():
    mae, auroc = METRICS["mae"], METRICS["auroc"]
    assert mae.is_better(1, 2)
    assert not mae.is_better(1, 2, margin=1)
    assert auroc.is_better(0.9, 0.8)
    assert not auroc.is_better(0.8, 0.8)
    assert mae.has_reached(2, 2)
    assert not mae.has_reached(2.1, 2)
    assert auroc.has_reached(0.8, 0.8)
    assert not auroc.has_reached(float("nan"), 0.8)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [("macro-f1", 0.8123, "81.2%"), ("mae", 0.8123, "0.8123"), ("rmse", 54321.5, "54,322")],
)
def test_only_fractions_are_formatted_as_percentages(name, value, expected):
    assert METRICS[name].format_value(value) == expected


def test_changing_the_metric_unsets_inherited_targets():
    base = load("demo", {"stop.accuracy": 0.8, "stop.min-gain": 0.01})
    assert load(base, REGRESSION).target is None
    assert load(base, {"evaluate.metric": "loss"}).stop.min_gain is None
    assert load(base, REGRESSION | {"evaluate.target": 5}).target == 5
    assert load(base, {"evaluate.metric": "accuracy"}).target == 0.8
    assert load(base, {"stop.target": 0.7}).target == 0.7


@pytest.mark.parametrize("stored_key", ["stop.target", "stop.accuracy"])
@pytest.mark.parametrize("unset_key", ["stop.target", "stop.accuracy"])
def test_either_name_unsets_the_stop_target(stored_key, unset_key):
    assert load(load({}, {stored_key: 0.8}), {unset_key: None}).target is None


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 1),
        ({"train.clip-norm": 5}, 5),
        ({"train.optimizer": "adam"}, None),
        ({"task.name": "classification"}, None),
    ],
)
def test_regression_under_sgd_clips_gradients_by_default(settings, expected):
    regression = load("demo", {"task.name": "regression"})
    assert load(regression, settings).train.clip_norm == expected
