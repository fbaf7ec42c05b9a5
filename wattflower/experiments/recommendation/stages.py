"""The stages of a recommendation: target, search, selection, confirmation and ranking."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wattflower.config.recommend import RecommendTable
from wattflower.errors import log_warning
from wattflower.experiments.recommendation import confirmation, ranking
from wattflower.experiments.recommendation.balancing import balance_local_training
from wattflower.experiments.recommendation.candidates import Candidate
from wattflower.experiments.recommendation.centralized import CentralizedRuns
from wattflower.experiments.recommendation.confirmation import ConfirmationPlan
from wattflower.experiments.recommendation.runner import TrialRunner
from wattflower.experiments.recommendation.search import (
    Trials,
    TrialSearch,
    create_constraint_limits,
)
from wattflower.experiments.recommendation.seed_plan import SeedPlan, count_seeds
from wattflower.experiments.recommendation.selection import select_finalists
from wattflower.experiments.recommendation.target import derive_target, restore_single_seed_target
from wattflower.experiments.run_plan import RunPlan
from wattflower.experiments.scheduling.jobs import JobPool
from wattflower.experiments.sensitivity import analyze_sensitivity
from wattflower.reporting.formatting import format_target
from wattflower.reporting.recommendation_report.statements import describe_derivation
from wattflower.runtime.input_cache import InputCache
from wattflower.storage.recommendation import RecommendationRecord, Target, Trial
from wattflower.storage.run_directory import RecommendationDirectory
from wattflower.storage.search_state import SearchManifest, TrialLog
from wattflower.system.progress import show_progress


@dataclass(frozen=True)
class Stages:
    options: RecommendTable
    manifest: SearchManifest
    plan: RunPlan
    """Of any candidate, for the data that all of them share."""
    pool: JobPool
    cache: InputCache
    directory: Path
    progress: bool

    def execute(self, candidates: Sequence[Candidate]) -> RecommendationRecord:
        runner = TrialRunner(self.pool, TrialLog(self.directory))
        shard_sizes = self.plan.dataset.sizes
        target, history = self._find_target(runner), runner.log.list_trials("target")
        seeds = SeedPlan.create(self.plan.experiment.seed, self.options.seeds, target.search_seed)
        if target.source != "config":
            settings = {"evaluate.target": target.value}
            candidates = [
                replace(c, experiment=c.create_experiment(settings, seeds.search))
                for c in candidates
            ]
        with show_progress("search", self.progress) as update:
            balanced = {c.name: balance_local_training(c, self.cache) for c in candidates}
            search = TrialSearch(
                candidates, self.options, shard_sizes, runner, self.manifest, balanced
            )
            searched = search.run(self.directory, update)
        with show_progress("selection", self.progress) as update:
            limits = create_constraint_limits(self.options)
            finalists, repetitions = select_finalists(
                candidates, searched, seeds.selection, limits, runner, update
            )
        history += [*(trial for trials in searched.values() for trial in trials), *repetitions]

        location = seeds.confirmation, self.directory
        tuned = [
            confirmation.plan_tuned_runs(c, finalists.get(c.name), *location) for c in candidates
        ]
        baseline = next(candidate for candidate in candidates if candidate.is_baseline)
        untuned = confirmation.plan_untuned_runs(
            baseline, finalists.get(baseline.name), round(shard_sizes.mean()), *location
        )
        self._execute_runs([untuned, *tuned])
        return self._create_record(tuned, untuned, searched, target, history, seeds.confirmation)

    def _find_target(self, runner: TrialRunner) -> Target:
        metric, manifest = self.plan.experiment.metric, self.manifest
        if value := self.plan.experiment.target:
            return Target(metric=metric.name, value=value, source="config")
        target = manifest.target = manifest.target or self._derive_target(runner)
        manifest.write(self.directory)
        log_warning(
            f"evaluate.target is not set, so the target is "
            f"{format_target(target.value, metric.unit)}. {describe_derivation(target)}"
        )
        return target

    def _derive_target(self, runner: TrialRunner) -> Target:
        if runner.log.count_search_trials():
            return restore_single_seed_target(self.plan, runner.log.list_trials("target"))
        with show_progress("target", self.progress) as update:
            runs = CentralizedRuns(self.plan, count_seeds(self.options.seeds), runner, update)
            return derive_target(runs, self.plan.experiment.metric)

    def _execute_runs(self, plans: Sequence[ConfirmationPlan]) -> None:
        RecommendationDirectory(self.directory).confirmation.mkdir(exist_ok=True)
        runs = [run for plan in plans for run in plan.runs if not run.is_finished]
        runs.sort(key=lambda run: run.experiment.seed)  # A new seed reloads the data.
        with show_progress("confirmation", self.progress and bool(runs)) as update:
            for count, _ in enumerate(self.pool.execute_runs(runs), 1):
                update(count / len(runs), f"{count}/{len(runs)} runs")

    def _create_record(
        self,
        tuned: Sequence[ConfirmationPlan],
        untuned: ConfirmationPlan,
        searched: Trials,
        target: Target,
        history: list[Trial],
        seeds: list[int],
    ) -> RecommendationRecord:
        options, plans = self.options, {plan.candidate.name: plan for plan in tuned}
        summaries = {
            name: ranking.summarize_candidate(plan, searched[name], options)
            for name, plan in plans.items()
        }
        ranked = ranking.sort_candidates(
            summaries[name] for name, plan in plans.items() if not plan.candidate.is_baseline_only
        )
        runs = {name: plan.read_results() for name, plan in plans.items()}
        best = ranking.choose_best(ranked, runs, lambda _: True)
        eligible = {
            c.strategy: [run.folder for run in runs[c.strategy]] for c in ranked if not c.rejection
        }
        counts = "--trials", str(ranked[0].trials), "--seeds", str(options.seeds)
        return RecommendationRecord(
            winner=summaries[best.strategy] if best else None,
            ties=best.ties if best else [],
            best_local=ranking.choose_best(ranked, runs, lambda c: c.keeps_data_local),
            best_serverless=ranking.choose_best(ranked, runs, lambda c: not c.needs_server),
            candidates=ranked,
            tuned_fedavg=summaries[untuned.candidate.name],
            untuned_fedavg=ranking.summarize_candidate(untuned, [], options),
            target=target,
            scope=self.plan.experiment.energy.scope,
            constraints=options.constraints,
            seeds=seeds,
            command=shlex.join(["wattflower", "recommend", *self.manifest.arguments, *counts]),
            history=history,
            sensitivity=analyze_sensitivity(eligible, self.cache, self.progress)
            if eligible and options.sensitivity
            else None,
        )
