"""Paired t-tests over seeds, which decide whether a variant is reported as the winner."""

from collections.abc import Callable
from math import log
from sys import float_info

from wattflower.reporting.intervals import Mean
from wattflower.reporting.result import Result
from wattflower.reporting.variant import VariantResults

type Loss = Callable[[Result], float]  # Lower is better.

# Costs accrue in whole rounds, so two seeds often agree exactly and give a zero-width interval.
MIN_SEED_COUNT = 3
_TOLERANCE = 1e-9


def is_significantly_better(best: VariantResults, competitor: VariantResults, loss: Loss) -> bool:
    """Return whether the 95% interval of the paired differences in `loss` lies above 0."""
    return is_significantly_positive(_compute_paired_differences(best, competitor, loss))


def is_significantly_positive(differences: list[float]) -> bool:
    return len(differences) >= MIN_SEED_COUNT and _compute_lower_bound(differences) > _TOLERANCE


def is_tied(best: VariantResults, competitor: VariantResults, loss: Loss) -> bool:
    differences = _compute_paired_differences(best, competitor, loss)
    return bool(differences) and all(abs(value) <= _TOLERANCE for value in differences)


def is_significantly_better_than_constant(variant: VariantResults) -> bool:
    """Test against a constant prediction. With too few seeds, compare only the means."""
    if not variant.constant_value or len(runs := variant.runs) < MIN_SEED_COUNT:
        return variant.is_better_than_constant
    differences = ((run.validation_value or 0) - (run.summary.constant_value or 0) for run in runs)
    gains = [variant.metric.sign * difference for difference in differences]
    return variant.is_better_than_constant and _compute_lower_bound(gains) > 0


def compute_log_joules(joules: float) -> float:
    """Return the logarithm, so that costs are compared by ratio: they differ by large factors."""
    return log(max(joules, float_info.min))


def _compute_lower_bound(values: list[float]) -> float:
    mean = Mean.from_values(values)
    return mean.value - (mean.margin or 0)


def _compute_paired_differences(a: VariantResults, b: VariantResults, loss: Loss) -> list[float]:
    baseline = {run.summary.seed: loss(run) for run in a.runs}
    return [loss(run) - baseline[seed] for run in b.runs if (seed := run.summary.seed) in baseline]
