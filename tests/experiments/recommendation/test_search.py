"""The search and the selection, on a pool that computes each trial's energy from a formula."""

from math import inf, log

import numpy as np
import pytest

import wattflower
from wattflower.config.recommend import RecommendTable
from wattflower.experiments.recommendation.candidates import Candidate
from wattflower.experiments.recommendation.probes import find_probe
from wattflower.experiments.recommendation.pruning import TrialLimits
from wattflower.experiments.recommendation.runner import TrialRunner, create_trial
from wattflower.experiments.recommendation.search import TrialSearch
from wattflower.experiments.recommendation.selection import select_finalists
from wattflower.experiments.recommendation.work import WorkBudget
from wattflower.experiments.scheduling.jobs import Completion, JobPool
from wattflower.storage.search_state import SearchManifest, TrialLog

RATE, RATE_RANGE = "train.learning-rate", wattflower.Search(0.001, 1.0, log=True)


class FormulaPool(JobPool):
    """`compute_joules` returns None for a trial that diverges. The newest job ends first."""

    def __init__(self, compute_joules, size=1):
        super().__init__(size)
        self.compute_joules, self.max_joules = compute_joules, {}

    def wait_for_job(self):
        job = self._pending.pop()
        milestones = [m for m in job.limits.milestones if m.score >= 1 and not m.work]
        limit = min((m.joules for m in milestones), default=inf)
        self.max_joules[job.trial.strategy, job.trial.index] = limit
        if (joules := self.compute_joules(job.trial)) is None:
            return Completion(job, job.trial)
        spent = min(joules, limit)
        outcome = {"joules": spent, "curve": [(spent, 0.9 * spent / joules)]}
        outcome["status"] = "reached" if joules <= limit else "stopped"
        return Completion(job, job.trial.model_copy(update=outcome))


class SlowPool(JobPool):
    """`cl` reaches the target with 1 J. Every other trial spends 1 J in each round, and misses."""

    def wait_for_job(self):
        job = self._pending.pop()
        if job.trial.strategy == "cl":
            outcome = {"status": "reached", "joules": 1, "rounds": 1, "curve": [(1, 0.9)]}
        else:
            limits = [max(m.joules, m.work // 1000) for m in job.limits.milestones]
            rounds = int(min(limits, default=10_000))
            outcome = {"status": "stopped", "joules": rounds, "rounds": rounds}
        return Completion(job, job.trial.model_copy(update=outcome))


def create_candidate(name, search=RATE_RANGE):
    return Candidate(wattflower.load("demo", {"strategy.name": name}), {RATE: search})


def run_search(pool, names, trial_count, directory, batch_size=1, search=RATE_RANGE):
    directory.mkdir(exist_ok=True)
    manifest = SearchManifest(candidates=[], options={}, arguments=[], batch_size=batch_size)
    arguments = (
        RecommendTable(trials=trial_count),
        np.array([10]),
        TrialRunner(pool, TrialLog(directory)),
    )
    candidates = [create_candidate(name, search) for name in names]
    return TrialSearch(candidates, *arguments, manifest, {name: {} for name in names}).run(
        directory, lambda *_: None
    )


def compute_bowl_joules(trial):
    rate = trial.settings[RATE]
    return None if rate > 0.5 else 1 + log(rate / 0.2) ** 2


def test_search_finds_minimum_next_to_divergence(tmp_path):
    trials = run_search(FormulaPool(compute_bowl_joules), ["flw"], 10, tmp_path)["flw"]
    assert min(trial.joules for trial in trials if trial.status == "reached") < 1.1


def test_probes_follow_a_gain_and_then_surround_the_best_trial(tmp_path):
    # A quarter of the range is a factor of 5.6, from the configured rate of 0.05.
    pool = FormulaPool(lambda trial: 1 + log(trial.settings[RATE] / 0.0015) ** 2)
    trials = run_search(pool, ["flw"], 4, tmp_path)["flw"]
    assert [trial.settings[RATE] for trial in trials] == [0.05, 0.0089, 0.0016, 0.001]


def test_every_key_is_probed_in_both_directions():
    space = {
        "train.steps": wattflower.Search(1, 9),
        "compression.name": wattflower.Search(choices=["none", "8-bit", "top-k"]),
        "strategy.clients-per-round": wattflower.Search(1, 5),
    }
    tried = [centre := dict(zip(space, (5, "8-bit", 1), strict=True))]
    while probe := find_probe(space, centre, tried):
        tried.append(probe)
    assert [tuple(settings.values()) for settings in tried[1:]] == [
        (7, "8-bit", 1),
        (5, "top-k", 1),
        (5, "8-bit", 2),
        (3, "8-bit", 1),
        (5, "none", 1),
    ]


def test_result_does_not_depend_on_completion_order(tmp_path):
    sequential, reordered = (
        run_search(
            FormulaPool(compute_bowl_joules, size), ["flw", "fl"], 6, tmp_path / str(size), 2
        )
        for size in (1, 4)
    )
    assert sequential == reordered


def test_pinned_space_trains_once(tmp_path):
    pool = FormulaPool(compute_bowl_joules)
    trials = run_search(pool, ["flw"], 6, tmp_path, search=wattflower.Search(choices=[0.2]))["flw"]
    assert ([trial.joules for trial in trials], len(pool.max_joules)) == ([1] * 6, 1)


def test_only_a_candidate_that_meets_the_same_requirements_limits_another(tmp_path):
    joules = {"cl": 1, "relay": 100, "flw": 1000, "fl": None, "dpsgd": None, "sl": None}
    pool = FormulaPool(lambda trial: joules[trial.strategy])
    run_search(pool, list(joules), 2, tmp_path)
    limits = {name: pool.max_joules[name, 1] for name in joules}
    assert limits == {"cl": 1.25, "relay": 125, "flw": 1250, "fl": 300, "dpsgd": 300, "sl": 3}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        # The budget is 2,400 rounds, and 100 more for each trial after the 24th. Once it is
        # spent, a trial stops at 3 times the energy of `cl`.
        (["flw", "cl"], [600] * 4 + [3] * 20 + [40, 100]),
        (["flw", "relay"], [600, 1200, 2400, 10_000]),
        (["flw"], [10_000] * 2),
    ],
)
def test_work_is_limited_only_for_trials_that_trail_or_are_early(names, expected, tmp_path):
    pinned = wattflower.Search(choices=[0.2])
    trials = run_search(SlowPool(1), names, len(expected), tmp_path, search=pinned)["flw"]
    assert [trial.rounds for trial in trials] == expected


def test_work_budget_grows_with_the_data():
    assert WorkBudget(epoch_size=50_000).compute_trial_limit(0, []) == 150 * 50_000


@pytest.mark.parametrize(
    "compute_repeated_joules",
    [
        pytest.param(lambda trial: 20 if trial.index == 0 else 11, id="lucky seed"),
        pytest.param(
            lambda trial: None if trial.settings[RATE] > 0.55 else 11, id="near divergence"
        ),
    ],
)
def test_selection_prefers_settings_that_hold_on_other_seeds(compute_repeated_joules, tmp_path):
    candidate, trials = create_candidate("flw"), []
    for index, (rate, joules) in enumerate([(0.5, 10), (0.45, 10.5), (0.1, 11)]):
        trial = create_trial(candidate, "search", index, {RATE: rate})
        trials.append(trial.model_copy(update={"status": "reached", "joules": joules}))
    runner = TrialRunner(FormulaPool(compute_repeated_joules), TrialLog(tmp_path))
    best, _ = select_finalists(
        [candidate], {"flw": trials}, [1, 2], TrialLimits(), runner, lambda *_: None
    )
    assert best["flw"].trials[0].settings == {RATE: 0.1}


def test_trial_is_retried_once_after_its_worker_is_lost(tmp_path):
    class FailingPool(JobPool):
        attempt_count = 0

        def wait_for_job(self):
            self.attempt_count += 1
            return Completion(self._pending.pop(), error="Its process ended.")

    [trial] = run_search(pool := FailingPool(1), ["flw"], 1, tmp_path)["flw"]
    assert (pool.attempt_count, trial.status, trial.reason) == (2, "failed", "Its process ended.")
