"""The order of variants. Test data do not affect it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING

from wattflower.config.task import ACCURACY, METRICS, Metric
from wattflower.errors import InputError
from wattflower.reporting.comparability import Runs, are_comparable, is_evaluated
from wattflower.reporting.formatting import SCOPE_LABELS
from wattflower.reporting.intervals import Mean
from wattflower.reporting.scenarios import split_by_scenario
from wattflower.reporting.stop_limits import get_limit
from wattflower.reporting.variant import VariantResults
from wattflower.storage.summary import Summary

if TYPE_CHECKING:
    from wattflower.reporting.result import Result

type Variants = Sequence[VariantResults]

# With no target, runs under one `stop.joules` still differ by a fraction of their last round.
_EQUAL_ENERGY_TOLERANCE = 0.05


class Ranking:
    """Variants sorted by energy to the target, then the validation metric, then whole-run energy.

    Variants with different evaluation data or pricing keys are in separate `groups`, each ranked
    independently.
    """

    def __init__(self, runs: Runs, pending_count: int = 0) -> None:
        self.runs, self.pending_count = runs, pending_count
        self.metric = _get_common_metric(runs)
        scopes = {run.summary.scope for run in runs}
        targets = {run.summary.target for run in runs if not run.summary.estimate}
        self.is_estimate = not targets
        # Runs from separate commands may differ in scope or target.
        self.has_common_objective = len(scopes) == 1 and len(targets) <= 1
        self.scope = runs[0].summary.scope if len(scopes) == 1 else "total"
        self.scope_label = SCOPE_LABELS[self.scope]
        self.target = next(iter(targets), None) if self.has_common_objective else None
        groups = _group_by_evaluation_data(runs)
        self.data_group_count = len(groups)
        groups = split_by_scenario(groups)
        self.trivial_targets = {
            variant: value
            for group in groups
            if (value := self._find_trivial_value(group)) is not None
            for variant in group
        }
        """The best value of a constant prediction, for variants where it meets the target."""
        self.groups = [sorted(group, key=self._get_sort_key) for group in groups]
        self.variants = [variant for group in self.groups for variant in group]
        self.has_multiple_seeds = len(runs) > len(self.variants)

    def get_run_joules(self, summary: Summary) -> float:
        return float(getattr(summary.joules, self.scope))

    def average_run_joules(self, variant: VariantResults) -> Mean:
        return variant.average_summaries(f"joules.{self.scope}", "J")

    def average_target_joules(self, variant: VariantResults) -> Mean | None:
        """Return None if a constant prediction, which costs nothing, meets the target."""
        if not self.target or variant in self.trivial_targets:
            return None
        return variant.average_at_target(lambda reached: reached.joules, "J")

    @cached_property
    def undecided(self) -> dict[VariantResults, list[str]]:
        """The limits that stopped each variant at less energy than its group's best variant."""
        return {
            variant: limits
            for best, *competitors in self.groups
            if best.test_value and best not in self.trivial_targets
            for variant in competitors
            if (limits := self._find_early_limits(variant, best))
        }

    def get_legend_label(self, variant: VariantResults) -> str:
        return f"{variant.label} (undecided)" if variant in self.undecided else variant.label

    @cached_property
    def pareto_front(self) -> list[VariantResults]:
        """The concatenated Pareto fronts of all groups."""
        return [variant for group in self.groups for variant in self.find_pareto_front(group)]

    def find_pareto_front(self, group: Variants) -> list[VariantResults]:
        """Return the variants not dominated in joules and validation metric, cheapest first."""
        points = {
            variant: (self.average_run_joules(variant).value, self._get_validation_cost(variant))
            for variant in group
            if variant.validation_value and variant.is_better_than_constant
        }
        front: list[VariantResults] = []
        for variant in sorted(points, key=points.__getitem__):
            previous = points[front[-1]] if front else (inf, inf)
            if points[variant][1] < previous[1] or points[variant] == previous:
                front.append(variant)
        return front

    def _find_early_limits(self, variant: VariantResults, best: VariantResults) -> list[str]:
        """Compare seed by seed, or with the mean of `best` for a seed that it lacks."""
        cost = self.average_target_joules(best)
        best_joules = {
            s.seed: s.reached.joules if cost and s.reached else self.get_run_joules(s)
            for s in (run.summary for run in best.runs)
        }
        mean_joules = (cost or self.average_run_joules(best)).value
        fraction = 1 - (1e-9 if cost else _EQUAL_ENERGY_TOLERANCE)
        limits = {
            get_limit(run)
            for run in variant.runs
            if not ((summary := run.summary).estimate or (cost and summary.reached))
            and self.get_run_joules(summary) < fraction * best_joules.get(summary.seed, mean_joules)
        }
        if not cost:  # A plateau is a final result, though it does not rule out a target.
            limits.discard("stop.patience")
        return sorted(filter(None, limits))

    def _get_sort_key(self, variant: VariantResults) -> tuple[float, ...]:
        cost, joules = self.average_target_joules(variant), self.average_run_joules(variant)
        penalties = not variant.is_finished, not variant.is_trained
        return (
            cost.value if cost else inf,
            *penalties,
            self._get_validation_cost(variant),
            joules.value,
        )

    def _get_validation_cost(self, variant: VariantResults) -> float:
        """Return the validation metric with the sign that makes lower values better."""
        return -self.metric.sign * mean.value if (mean := variant.validation_value) else inf

    def _find_trivial_value(self, group: Variants) -> float | None:
        """Return the best value of a constant prediction in `group`, if it meets the target."""
        values = (run.summary.constant_value for variant in group for run in variant.runs)
        met = [
            v
            for v in values
            if v is not None and self.target and self.metric.has_reached(v, self.target)
        ]
        return max(met, key=lambda value: self.metric.sign * value, default=None)


def _group_by_evaluation_data(runs: Runs) -> list[list[VariantResults]]:
    runs_by_name: dict[str, list[Result]] = {}
    for run in runs:
        runs_by_name.setdefault(run.name, []).append(run)
    groups: list[list[VariantResults]] = []
    for variant in (VariantResults(*item) for item in runs_by_name.items()):
        for group in groups:
            if all(are_comparable(variant.runs, member.runs) for member in group):
                group.append(variant)
                break
        else:
            groups.append([variant])
    if len(groups) == 1:
        return groups
    return [
        [replace(v, data_label=f"data {i}") if any(map(is_evaluated, v.runs)) else v for v in group]
        for i, group in enumerate(groups, 1)
    ]


def _get_common_metric(runs: Runs) -> Metric:
    trained_runs = [run for run in runs if not run.summary.estimate] or runs[:1]
    if len(names := sorted({run.metric.name for run in trained_runs})) > 1:
        raise InputError(
            f"These runs have different values of evaluate.metric ({', '.join(names)}), so they "
            "cannot be ranked together. Report them separately."
        )
    return METRICS[names[0]] if names else ACCURACY  # A recommendation may have no runs.
