from dataclasses import replace
from math import inf

import pytest

import wattflower
from wattflower.experiments import single_run
from wattflower.experiments.recommendation.candidates import Candidate
from wattflower.experiments.recommendation.pruning import (
    Milestone,
    PlateauDetector,
    TrialLimits,
    create_milestones,
)
from wattflower.experiments.recommendation.runner import create_trial
from wattflower.experiments.recommendation.trial import TrialJob
from wattflower.experiments.run_plan import create_run_plan
from wattflower.runtime.input_cache import InputCache

SETTINGS = {"data.clients": 8, "model.hidden": 8, "train.learning-rate": 0.1, "stop.accuracy": 0.8}
SETTINGS |= {"energy.measure": False, "runtime.workers": 1}
CACHE, NO_LIMITS = InputCache(), TrialLimits()


def execute_trial(settings=None, limits=NO_LIMITS):
    """The plan has no test samples, so a trial that read them would fail."""
    experiment = wattflower.load("demo", SETTINGS | (settings or {}))
    plan = create_run_plan(experiment, CACHE)
    plan = replace(plan, dataset=replace(plan.dataset, test=plan.dataset.test[:0]))
    trial = create_trial(Candidate(experiment, {}), "search", 0, {})
    return TrialJob(experiment, trial, limits).execute(plan)


@pytest.mark.parametrize(("strategy", "scope"), [("flw", "client"), ("relay", "total")])
def test_trial_costs_what_a_run_costs(strategy, scope, tmp_path, monkeypatch):
    monkeypatch.setattr(single_run, "write_report", lambda *_: None)
    settings = {"strategy.name": strategy, "energy.scope": scope}
    result = wattflower.run("demo", SETTINGS | settings, out=tmp_path / "run", progress=False)
    trial, summary = execute_trial(settings), result.summary
    assert (trial.status, trial.rounds) == ("reached", summary.rounds)
    assert trial.joules == pytest.approx(summary.reached.joules)


def test_divergence_is_a_failed_trial():
    trial = execute_trial({"train.learning-rate": 1e30})
    assert (trial.status, "diverged in round 0" in trial.reason) == ("failed", True)


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        (TrialLimits([Milestone(1e-9, inf, "too costly")]), "too costly"),
        (TrialLimits(max_sim_seconds=1e-9), "max-seconds"),
        (TrialLimits(max_battery_share=1e-12), "max-battery-share"),
        (TrialLimits(early_stop_samples=1), "sample limit"),
        (TrialLimits(timeout_seconds=-1), "minutes"),
    ],
)
def test_limit_stops_trial_after_first_round(limits, reason):
    trial = execute_trial({"train.learning-rate": 0.001}, limits)
    assert (trial.status, trial.rounds, reason in trial.reason) == ("stopped", 1, True)


def test_milestone_that_is_met_does_not_stop_trial():
    assert execute_trial(limits=TrialLimits([Milestone(0, 0.01, "")])).status == "reached"


def test_milestone_is_due_only_after_its_work():
    # A round is worth 1,000, and 5 clients train on one batch of 16 samples: 1,080 in all.
    limits = TrialLimits([Milestone(0, inf, "too slow", work=3 * 1080 + 1)])
    trial = execute_trial({"train.learning-rate": 0.001, "train.steps": 1}, limits)
    assert (trial.rounds, trial.reason) == (4, "too slow")


def test_milestones_follow_reference_curve_at_twice_the_lag():
    reference = create_trial(Candidate(wattflower.Experiment(), {}), "search", 0, {})
    reference.curve = [(1, 0.2), (2, 0.4), (4, 0.6), (6, 0.7), (10, 0.8)]
    milestones = create_milestones(reference, 1.5, "")
    assert [(m.joules, m.score) for m in milestones] == [(15, inf), (6, 0.4), (12, 0.6)]


@pytest.mark.parametrize(("accuracy", "expected"), [(0.53, True), (0.55, False)])
def test_plateau_closes_less_than_a_tenth_of_the_gap(accuracy, expected):
    detector = PlateauDetector(0.9, min_round_count=30)
    assert not detector.check_plateau(10, 0.5)
    assert not detector.check_plateau(20, 0.5)
    assert detector.check_plateau(40, accuracy) == expected


def test_one_lucky_evaluation_is_no_plateau():
    detector = PlateauDetector(0.9, min_round_count=30)
    best_scores = {10: 0.5, 20: 0.8, 40: 0.8, 80: 0.8}
    plateaus = [detector.check_plateau(*item) for item in best_scores.items()]
    assert plateaus == [False, False, False, True]
