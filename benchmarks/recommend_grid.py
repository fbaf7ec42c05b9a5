"""Compare `recommend` with a grid search that has ten times its computing, and with default FedAvg.

    python benchmarks/recommend_grid.py TASK DATA OUT

TASK is femnist or svhn. Computing is counted in trained samples. Finished work in OUT is reused.
"""

import random
import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, product
from math import inf
from pathlib import Path
from typing import NamedTuple

import wattflower
from wattflower.config.recommend import RecommendTable
from wattflower.experiments.recommendation import confirmation, ranking
from wattflower.experiments.recommendation.candidates import Candidate, create_candidates
from wattflower.experiments.recommendation.objective import find_best_trial
from wattflower.experiments.recommendation.pruning import Milestone, TrialLimits
from wattflower.experiments.recommendation.runner import TrialRunner, create_trial
from wattflower.experiments.recommendation.selection import Finalist
from wattflower.experiments.scheduling.local import ProcessPool
from wattflower.storage.recommendation import Candidate as Summary
from wattflower.storage.recommendation import Trial
from wattflower.storage.search_state import TrialLog

STRATEGIES = ["flw", "relay"]
SKEW = {"data.partition": "classes", "data.classes-per-client": 3}


class Task(NamedTuple):
    settings: dict
    trial_count: int
    max_joules: float
    """The energy at which a grid point stops until one has reached the target."""
    learning_rates: tuple[list[float], list[float]]
    step_counts: tuple[list[int], list[int]]


#: Each pair has the values of the first grid, and those that the second adds.
TASKS = {
    "femnist": Task(
        {"model.name": "small-cnn", "evaluate.target": 0.73},
        8,
        500,
        ([0.05, 0.1, 0.2, 0.4], [0.012, 0.025, 0.8]),
        ([4, 12, 36], [2, 100]),
    ),
    "svhn": Task(
        {"model.hidden": 64, "evaluate.target": 0.5, **SKEW},
        16,
        1000,
        ([0.005, 0.01, 0.02, 0.04], [0.0025, 0.08, 0.16]),
        ([12, 36, 110], [4]),
    ),
}
BATCH_SIZES = [16, 40, 100], [8]
STRATEGY_VALUES = {
    "flw": {
        "strategy.clients-per-round": ([1, 2], [4, 8]),
        "compression.name": (["8-bit"], ["none", "top-k"]),
    },
    "relay": {"strategy.averaging": ([0.08, 0.25], [0.03, 1]), "strategy.travellers": ([1], [2])},
}
COMPUTING_RATIO, JOB_COUNT = 10, 2


def iterate_grid_points(task: Task) -> Iterator[tuple[str, dict]]:
    """Yield the whole first grid, and then the rest of the second, each in random order."""
    seen: list[tuple[str, dict]] = []
    for level in (1, 2):
        points = []
        for name in STRATEGIES:
            pairs = {"train.learning-rate": task.learning_rates, "train.steps": task.step_counts}
            pairs |= {"train.batch-size": BATCH_SIZES, **STRATEGY_VALUES[name]}
            axes = {key: [*chain(*pair[:level])] for key, pair in pairs.items()}
            points += [(name, dict(zip(axes, row, strict=True))) for row in product(*axes.values())]
        random.Random(0).shuffle(points)
        yield from (point for point in points if point not in seen)
        seen = points


def search_grid(
    candidates: dict[str, Candidate], task: Task, sample_budget: float, directory: Path
) -> list[Trial]:
    """A point stops once it has spent more than the best so far, which changes no result."""
    directory.mkdir(parents=True, exist_ok=True)
    trials: list[Trial] = []
    with closing(ProcessPool(JOB_COUNT)) as pool:
        runner = TrialRunner(pool, TrialLog(directory))
        for index, (name, settings) in enumerate(iterate_grid_points(task)):
            if not runner.has_idle_worker:
                trials.append(runner.wait_for_trial())
            if sum(trial.trained_samples for trial in trials) >= sample_budget:
                break
            best = find_best_trial(trials)
            milestone = Milestone(
                best.joules if best else task.max_joules, inf, "it cannot be the best"
            )
            trial = create_trial(candidates[name], "search", index, settings)
            runner.submit_trial(
                candidates[name], trial, TrialLimits([milestone], plateau_rounds=inf)
            )
        return trials + list(runner.execute_trials([]))


def confirm_trial(candidate: Candidate, trial: Trial, seeds: list[int], directory: Path) -> Summary:
    plan = confirmation.plan_tuned_runs(candidate, Finalist([trial]), seeds, directory)
    (directory / "confirmation").mkdir(exist_ok=True)
    with closing(ProcessPool(JOB_COUNT)) as pool:
        list(pool.execute_runs([run for run in plan.runs if not run.is_finished]))
    return ranking.summarize_candidate(plan, [trial], RecommendTable())


def print_computing(name: str, trials: list[Trial]) -> None:
    sample_count = sum(trial.trained_samples for trial in trials)
    cpu_seconds = sum(trial.cpu_seconds for trial in trials)
    print(f"{name}: {len(trials)} trials, {sample_count:,} samples, {cpu_seconds:,.0f} CPU seconds")


def print_confirmation(name: str, summary: Summary) -> None:
    if not (runs := summary.confirmation):
        print(f"{name}: {summary.rejection}")
        return
    print(
        f"{name}: {summary.strategy}, {runs.joules.mean:,.0f} ± {runs.joules.margin:,.0f} J, "
        f"reached in {runs.reached_count} of {len(runs.runs)} seeds, {summary.settings}"
    )


def main(task_name: str, data_path: str, output_directory: str) -> None:
    task, directory = TASKS[task_name], Path(output_directory).resolve()
    experiment = wattflower.load({"data": {"path": data_path, "clients": 100}}, task.settings)
    record = wattflower.recommend(
        experiment,
        strategies=STRATEGIES,
        trials=task.trial_count,
        jobs=JOB_COUNT,
        out=directory / "recommendation",
    ).record
    print_computing("recommend", record.history)
    for summary in record.candidates:
        print_confirmation("recommend", summary)
    print_confirmation("default FedAvg", record.untuned_fedavg)

    options = RecommendTable(strategies=STRATEGIES)
    candidates = {c.name: c for c in create_candidates(experiment, {}, options)}
    sample_budget = COMPUTING_RATIO * sum(trial.trained_samples for trial in record.history)
    trials = search_grid(candidates, task, sample_budget, directory / "grid")
    print_computing("grid", trials)
    best = find_best_trial(trials)
    print(f"grid: {best.joules:,.0f} J in the search")
    print_confirmation(
        "grid", confirm_trial(candidates[best.strategy], best, record.seeds, directory / "grid")
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
