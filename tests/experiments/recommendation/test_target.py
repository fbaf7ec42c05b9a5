"""The derived target, on a pool that looks up each centralized run's validation values."""

import pytest

import wattflower
from wattflower import RunError
from wattflower.config.task import METRICS
from wattflower.experiments.recommendation.centralized import CentralizedRuns, SeedScore
from wattflower.experiments.recommendation.runner import TrialRunner
from wattflower.experiments.recommendation.seed_plan import SeedPlan
from wattflower.experiments.recommendation.target import create_target, derive_target
from wattflower.experiments.run_plan import create_run_plan
from wattflower.experiments.scheduling.jobs import Completion, JobPool
from wattflower.reporting.recommendation_report.statements import describe_derivation
from wattflower.runtime.input_cache import InputCache
from wattflower.storage.search_state import TrialLog


class LookupPool(JobPool):
    """`get_values` returns the best and the final value, or None if the run diverges."""

    def __init__(self, get_values):
        super().__init__(1)
        self.get_values = get_values

    def wait_for_job(self):
        job = self._pending.pop()
        outcome = {"constant_value": 0.02, "reason": "It diverged."}
        if values := self.get_values(job.experiment):
            outcome |= {"status": "stopped", "curve": [(1, values[0])], "final_value": values[1]}
        return Completion(job, job.trial.model_copy(update=outcome))


@pytest.fixture(scope="module")
def plan():
    experiment = wattflower.load({}, {"data.clients": 4, "evaluate.metric": "macro-f1"})
    return create_run_plan(experiment, InputCache())


@pytest.fixture
def derive_from_values(plan, tmp_path):
    def derive_from_values(get_values, seed_count=6):
        runner = TrialRunner(LookupPool(get_values), TrialLog(tmp_path))
        runs = CentralizedRuns(plan, seed_count, runner, lambda *_: None)
        return derive_target(runs, plan.experiment.metric)

    return derive_from_values


@pytest.mark.parametrize(
    ("metric_name", "values", "chance", "expected"),
    [
        pytest.param("accuracy", [0.705, 0.605, 0.655], 0.3, 0.55, id="deviation of 0.05"),
        pytest.param("accuracy", [0.9, 0.9, 0.9], 0.2, 0.86, id="5% of the gain"),
        pytest.param("accuracy", [0.75, 0.55, 0.75, 0.75], 0.5, 0.52, id="half of the gain"),
        pytest.param("accuracy", [0.999] * 3, 0.99, 0.998, id="rounding stays above chance"),
        pytest.param("mae", [5, 7, 6], 20, 8, id="error"),
    ],
)
def test_target_is_the_worst_seeds_value_with_a_margin(metric_name, values, chance, expected):
    metric = METRICS[metric_name]
    scores = [
        SeedScore(seed, metric.sign * value, metric.sign * value, metric.sign * chance)
        for seed, value in enumerate(values)
    ]
    assert create_target(scores, metric).value == expected


def test_target_stays_above_chance_on_as_many_seeds_as_it_can():
    pairs = [(0.7, 0.5), (0.8, 0.65), (0.9, 0.75)]
    scores = [SeedScore(seed, best, best, chance) for seed, (best, chance) in enumerate(pairs)]
    target = create_target(scores, METRICS["accuracy"])
    assert target.value == 0.67  # Halfway from 0.7 to 0.65, rounded down.
    assert "On 1 of them, a prediction that ignores the inputs" in describe_derivation(target)


def test_search_tunes_on_the_worst_of_all_seeds(derive_from_values):
    target = derive_from_values(lambda e: (0.6, 0.6) if e.seed == 7 else (0.7, 0.7), seed_count=8)
    # The standard deviation is 0.1 / sqrt(8) = 0.035.
    assert (target.value, target.search_seed, target.seed_count) == (0.56, 7, 8)


def test_seed_on_which_the_best_rate_diverges_tries_the_others(derive_from_values):
    def get_values(experiment):
        rate = experiment.train.learning_rate
        return None if (experiment.seed, rate) == (2, 0.3) else (0.5 + rate, 0.5 + rate)

    assert derive_from_values(get_values).centralized_value == 0.6


def test_slow_learning_gets_longer_runs(derive_from_values):
    target = derive_from_values(lambda e: (0.8, 0.8) if e.rounds == 25 else (0.1, 0.1))
    assert target.value == 0.76  # 0.8 - 0.05 * (0.8 - 0.1), rounded down.


@pytest.mark.parametrize(
    ("get_values", "pattern"),
    [
        # Guessing among ten classes has a macro-F1 of 10%, and the best evaluation is luck.
        (lambda e: (0.13, 0.09), r"did not learn the task.* 9\.0% on average.* has 10\.0%"),
        (lambda e: (0.9, 0.9) if e.seed else (0.1, 0.1), "no better than chance on .* worst seed"),
        (lambda e: None, "runs of seed 0 failed. It diverged"),
    ],
)
def test_missing_target_names_its_cause(derive_from_values, get_values, pattern):
    with pytest.raises(RunError, match=pattern):
        derive_from_values(get_values)


@pytest.mark.parametrize(
    ("search_seed", "expected"),
    [
        (None, SeedPlan(10, [11, 12], [13, 14])),
        (13, SeedPlan(13, [10, 11], [12, 14])),
        (15, SeedPlan(15, [10, 11], [12, 13])),
    ],
)
def test_stages_share_no_seed(search_seed, expected):
    assert SeedPlan.create(10, 2, search_seed) == expected
