"""Tunes a contender with the search of `recommend`, and runs settings to the target."""

from dataclasses import replace
from math import inf
from pathlib import Path

import wattflower
from wattflower.config.recommend import RecommendTable
from wattflower.experiments.engine_factory import start_engine
from wattflower.experiments.recommendation.balancing import balance_local_training
from wattflower.experiments.recommendation.candidates import Candidate, create_candidates
from wattflower.experiments.recommendation.pruning import TrialLimits
from wattflower.experiments.recommendation.runner import TrialRunner, create_trial
from wattflower.experiments.recommendation.search import TrialSearch
from wattflower.experiments.recommendation.seed_plan import SeedPlan
from wattflower.experiments.recommendation.selection import select_finalists
from wattflower.experiments.recommendation.trial import TrialLoop
from wattflower.experiments.recommendation.workers import start_pool
from wattflower.experiments.run_plan import create_run_plan
from wattflower.experiments.scheduling.concurrency import estimate_run_cost
from wattflower.meters.session import NoMetering
from wattflower.runtime.input_cache import InputCache
from wattflower.simulation.environment import SimulatedEnvironment
from wattflower.simulation.ledger import Activity
from wattflower.simulation.recorded_rounds import TimelineRecorder, price_rounds
from wattflower.storage.search_state import SearchManifest, TrialLog

_TEST_SAMPLE_COUNT = 4000
_CACHE = InputCache()


def _ignore_progress(*_: object) -> None:
    pass


def tune_strategy(
    settings: dict, strategy: str, is_plain: bool, trial_count: int, directory: Path
) -> dict | None:
    """Return the selected settings, or None if no trial reached the target."""
    options = RecommendTable(strategies=[strategy], trials=trial_count, plain_baseline=is_plain)
    candidate, *_ = create_candidates(wattflower.load({}, settings), {}, options)
    plan = create_run_plan(candidate.experiment, _CACHE)
    manifest = SearchManifest(candidates=[], options={}, arguments=[], batch_size=1)
    balanced = {strategy: balance_local_training(candidate, _CACHE)}
    directory.mkdir(parents=True, exist_ok=True)
    with start_pool([candidate.experiment], [estimate_run_cost(plan)], 1, _CACHE) as pool:
        runner = TrialRunner(pool, TrialLog(directory))
        search = TrialSearch([candidate], options, plan.dataset.sizes, runner, manifest, balanced)
        trials = search.run(directory, _ignore_progress)
        seeds = SeedPlan.create(candidate.experiment.seed, confirmation_count=0)
        finalists, _ = select_finalists(
            [candidate], trials, seeds.selection, TrialLimits(), runner, _ignore_progress
        )
    return finalists[strategy].trials[0].settings if finalists else None


def run_to_target(settings: dict, repricings: dict[str, dict], reads_test: bool = True) -> dict:
    """Run as a trial does. Then test the delivered model, and price the same operations again."""
    experiment = wattflower.load({}, settings)
    plan, recorder = create_run_plan(experiment, _CACHE), TimelineRecorder()
    trial = create_trial(Candidate(experiment, {}), "selection", 0, {})
    with start_engine(plan, NoMetering()) as engine:
        engine.timeline_factory = recorder.start_round
        try:
            reason = TrialLoop(plan, engine, trial, TrialLimits(plateau_rounds=inf)).run()
        except wattflower.RunError as error:
            reason = str(error)
        record = {"miss": reason, "joules": trial.joules, "rounds": trial.rounds}
        record |= {"samples": trial.trained_samples, "curve": trial.curve}
        if reason:
            return record
        if reads_test:
            record["test"] = engine.evaluate_model("test", _TEST_SAMPLE_COUNT).value
    rows, record["seconds"] = price_rounds(recorder.rounds, plan.environment)
    record["train_joules"] = float(rows["joules"][rows["activity"] == Activity.train].sum())
    record["broadcast_joules"] = trial.joules - trial.curve[-1][0]
    for name, prices in repricings.items():
        node_count, profile = plan.environment.node_count, plan.environment.profile
        environment = SimulatedEnvironment(wattflower.load(experiment, prices), node_count, profile)
        record[f"{name}_joules"] = float(
            price_rounds(recorder.rounds, environment).rows["joules"].sum()
        )
    return record


def run_to_convergence(settings: dict, sample_count: int) -> dict:
    """Train on about `sample_count` samples under a cosine schedule, and test the result."""
    experiment = wattflower.load({}, settings | {"rounds": 10})
    with start_engine(
        replace(create_run_plan(experiment, _CACHE), is_estimate=True), NoMetering()
    ) as engine:
        samples_per_round = sum(step.rows["samples"].sum() for step in engine.run_steps(inf)) / 10
    schedule = {"rounds": round(sample_count / samples_per_round), "train.schedule": "cosine"}
    plan = create_run_plan(wattflower.load(experiment, schedule), _CACHE)
    with start_engine(plan, NoMetering()) as engine:
        round_count = sum(1 for _ in engine.run_steps(inf))
        engine.finalize_run(inf)
        return {"rounds": round_count, "test": engine.evaluate_model("test", 10_000).value}
