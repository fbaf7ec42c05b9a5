"""Summarizes each candidate's confirmation runs, and finds the best and its ties."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf

import numpy as np

from wattflower.config.migration import add_version
from wattflower.config.recommend import RecommendTable
from wattflower.config.task import METRICS
from wattflower.experiments.recommendation.battery import BatteryUsage
from wattflower.experiments.recommendation.confirmation import ConfirmationPlan
from wattflower.experiments.recommendation.pruning import WORK_LIMIT_REASON
from wattflower.reporting.formatting import format_si
from wattflower.reporting.intervals import Mean
from wattflower.reporting.result import Result
from wattflower.reporting.significance import compute_log_joules, is_significantly_better
from wattflower.reporting.variant import VariantResults
from wattflower.storage.recommendation import Candidate, Choice, Confirmation, Interval, Trial


def summarize_candidate(
    plan: ConfirmationPlan, trials: Sequence[Trial], options: RecommendTable
) -> Candidate:
    """`trials` are those of the search."""
    candidate, runs = plan.candidate, plan.read_results()
    confirmation = _summarize_runs(runs) if runs else None
    if not confirmation:
        rejection: str | None = _describe_missed_target(trials)
    elif not confirmation.is_reached:
        missed = next(run.summary for run in runs if not _has_reached(run))
        rejection = (
            f"It reached the target in {confirmation.reached_count} of {len(runs)} confirmation "
            f"seeds. In seed {missed.seed}: {(missed.error or missed.stopped or '').rstrip('.')}."
        )
    else:
        rejection = _describe_violation(confirmation, options)
    if candidate.is_baseline_only:
        rejection = rejection or "It is only a baseline."
    return Candidate(
        strategy=candidate.name,
        full_name=candidate.full_name,
        keeps_data_local=candidate.keeps_data_local,
        needs_server=candidate.needs_server,
        trials=len(trials),
        work_limited_trials=sum(trial.reason == WORK_LIMIT_REASON for trial in trials),
        joules=confirmation.joules.mean if confirmation and confirmation.is_reached else None,
        config=add_version(plan.experiment.dump_resolved_table()),
        settings=dict(plan.settings),
        confirmation=confirmation,
        rejection=rejection,
    )


def sort_candidates(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(
        candidates, key=lambda c: (bool(c.rejection), inf if c.joules is None else c.joules)
    )


def choose_best(
    ranked: Sequence[Candidate],
    runs_by_name: Mapping[str, Sequence[Result]],
    meets_requirement: Callable[[Candidate], bool],
) -> Choice | None:
    names = [c.strategy for c in ranked if not c.rejection and meets_requirement(c)]
    if not names:
        return None
    best, *others = (VariantResults(name, runs_by_name[name]) for name in names)
    ties = [
        other.name for other in others if not is_significantly_better(best, other, _compute_loss)
    ]
    return Choice(strategy=best.name, ties=ties)


def _compute_loss(run: Result) -> float:
    return compute_log_joules(run.summary.scope_joules)


def _has_reached(run: Result) -> bool:
    return run.summary.status == "finished" and run.summary.reached is not None


def _summarize_runs(runs: Sequence[Result]) -> Confirmation:
    summaries = [run.summary for run in runs]
    return Confirmation(
        runs=[run.folder.name for run in runs],
        reached_count=sum(map(_has_reached, runs)),
        joules=_compute_interval([summary.scope_joules for summary in summaries]),
        sim_seconds=_compute_interval([summary.sim_seconds for summary in summaries]),
        bytes=_compute_interval([summary.bytes for summary in summaries]),
        battery_share=_compute_optional_interval(map(_compute_battery_share, runs)),
        carbon_grams=_compute_optional_interval(
            (s.carbon_grams or {}).get("total") for s in summaries
        ),
        test_value=_compute_optional_interval(None if s.error else s.test_value for s in summaries),
    )


def _compute_interval(values: Sequence[float]) -> Interval:
    mean = Mean.from_values(values)
    return Interval(mean=mean.value, margin=mean.margin)


def _compute_optional_interval(values: Iterable[float | None]) -> Interval | None:
    """Return None unless every seed has a value."""
    all_values = list(values)
    known_values = [value for value in all_values if value is not None]
    return _compute_interval(known_values) if known_values == all_values else None


def _compute_battery_share(run: Result) -> float | None:
    statistics = run.client_statistics
    if run.summary.error or not (statistics and np.isfinite(statistics.battery_joules).any()):
        return None
    usage = BatteryUsage(statistics.battery_joules)
    rows = run.ledger.query("stakeholder == 'client'")
    usage.add_joules(rows.node.to_numpy(), rows.joules.to_numpy())
    return usage.max_share


def _describe_missed_target(trials: Sequence[Trial]) -> str:
    if not trials:
        return "It was not run, because no trial of FedAvg reached the target."
    best = max(trials, key=lambda trial: (trial.status != "failed", trial.best_score, trial.index))
    if best.status == "failed" or best.best_value is None:
        return f"Every trial failed. {best.reason}"
    metric = METRICS[best.metric]
    return (
        f"No trial reached the target. The best had a validation {metric.label} of "
        f"{metric.format_value(best.best_value)} after {format_si(best.joules, 'J')}, when it "
        f"stopped: {best.reason}."
    )


def _describe_violation(confirmation: Confirmation, options: RecommendTable) -> str | None:
    if (seconds := confirmation.sim_seconds.mean) > (options.max_seconds or inf):
        return f"Its mean time of {seconds:,.1f} s exceeds recommend.max-seconds."
    if (share := confirmation.battery_share) and share.mean > (options.max_battery_share or inf):
        return f"Its mean battery share of {share.mean:.3g} exceeds recommend.max-battery-share."
    return None
