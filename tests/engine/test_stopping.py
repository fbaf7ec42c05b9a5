import pytest

import wattflower
from wattflower.engine.stopping import StopCriteria

LONG_RUN = {"rounds": 50, "evaluate.every": 1}


@pytest.mark.parametrize("name", ["flw", "skiptrain"])
def test_run_stops_at_first_round_with_target_accuracy(run_experiment, name):
    result = run_experiment(name, LONG_RUN | {"stop.accuracy": 0.8})
    *earlier, last = result.rounds.validation_accuracy
    assert max(earlier) < 0.8 <= last
    assert result.summary.reached.round == len(earlier)
    assert result.summary.reached.accuracy == result.summary.accuracy


def test_plateau_counts_evaluations_without_improvement():
    criteria = StopCriteria(wattflower.load({"stop": {"patience": 3, "min-gain": 0.01}}))
    accuracies = [0.5, 0.4, 0.505, 0.52, None, 0.525, 0.1, 0.529]
    assert [bool(criteria.check_round(0, accuracy, True)) for accuracy in accuracies] == [
        False
    ] * 7 + [True]


@pytest.mark.parametrize(
    ("min_gain", "values"), [(2, [10, 7, 6, 5.5]), (None, [1e-5, 9e-6, 8.999e-6, 1e-5])]
)
def test_plateau_of_an_error_requires_a_decrease(min_gain, values):
    config = {"task": {"name": "regression"}, "stop": {"patience": 2, "min-gain": min_gain}}
    criteria = StopCriteria(wattflower.load(config))
    reasons = [criteria.check_round(0, value, True) for value in values]
    assert reasons == [None, None, None, "validation MAE stopped falling"]


def test_rounds_without_training_do_not_count_as_plateau(run_experiment):
    result = run_experiment("sl", LONG_RUN | {"stop.patience": 2, "strategy.clients-per-round": 1})
    assert result.rounds.train_loss.isna().sum() > 2
    assert result.summary.accuracy > 0.8


@pytest.mark.parametrize(
    ("settings", "column", "limit"),
    [
        ({"stop.joules": 0.5}, "joules", 0.5),
        ({"stop.joules": 0.5, "energy.scope": "client"}, "client_joules", 0.5),
        ({"stop.seconds": 0.1}, "sim_seconds", 0.1),
    ],
)
def test_run_stops_at_round_that_reaches_budget_or_deadline(
    run_experiment, settings, column, limit
):
    result = run_experiment("flw", settings | {"rounds": 50})
    *earlier, last = result.rounds[column]
    assert earlier[-1] < limit <= last
    assert result.summary.accuracy == result.rounds.accuracy.iloc[-1]


def test_accuracy_criteria_require_evaluation(run_experiment):
    with pytest.raises(wattflower.InputError, match=r"need evaluate\.every"):
        run_experiment("flw", {"stop.patience": 2})
