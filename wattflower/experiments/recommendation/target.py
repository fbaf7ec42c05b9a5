"""Derives a target that centralized training reaches on every seed, if the config has none.

Each seed has other validation samples. On small data, the best value differs more between seeds
than between strategies, so the value of one seed may be unreachable on another. The search tunes
on the worst seed, because settings that reach the target on an easy one may not on a hard one.
"""

from collections.abc import Sequence
from decimal import ROUND_CEILING, Context
from math import floor
from statistics import fmean, stdev

from wattflower.config.task import Metric
from wattflower.errors import RunError
from wattflower.experiments.recommendation.candidates import compute_constant_value
from wattflower.experiments.recommendation.centralized import CentralizedRuns, SeedScore
from wattflower.experiments.run_plan import RunPlan
from wattflower.reporting.significance import is_significantly_positive
from wattflower.storage.recommendation import Target, Trial

#: The longer runs follow only if the shorter ones give no target.
_EPOCH_COUNTS = (5, 25)
#: The margin is at least this fraction of the worst seed's gain over chance.
_MIN_MARGIN_FRACTION = 0.05
_MAX_EXTRA_DIGITS = 6


def derive_target(runs: CentralizedRuns, metric: Metric) -> Target:
    """Raise RunError if no value is both reachable on every seed and better than chance."""
    for attempt, epoch_count in enumerate(_EPOCH_COUNTS):
        scores = runs.measure_scores(attempt, epoch_count)
        if target := create_target(scores, metric):
            return target
    raise RunError(_describe_missing_target(scores, metric))


def create_target(scores: Sequence[SeedScore], metric: Metric) -> Target | None:
    """Ease the worst seed's value by the standard deviation between seeds.

    That margin is for candidates that train on less data, or with more noise. It ends halfway to
    the nearest chance value of any seed, where an untrained model would meet the target.
    """
    worst = min(scores, key=lambda score: score.best)
    gain = worst.best - worst.chance
    if gain <= 0 or not _has_learned(scores):
        return None
    deviation = stdev(score.best for score in scores)
    headroom = min(worst.best - score.chance for score in scores if score.chance < worst.best)
    exact_score = worst.best - max(min(deviation, headroom / 2), _MIN_MARGIN_FRACTION * gain)
    beaten = [score.chance for score in scores if score.chance < exact_score]
    exact = metric.sign * exact_score
    rounded = (_round_target(exact, metric, count) for count in range(_MAX_EXTRA_DIGITS))
    return Target(
        metric=metric.name,
        value=next((value for value in rounded if metric.sign * value > max(beaten)), exact),
        source="centralized",
        centralized_value=metric.sign * worst.best,
        seed_count=len(scores),
        trivial_seed_count=len(scores) - len(beaten),
        search_seed=worst.seed,
    )


def restore_single_seed_target(plan: RunPlan, trials: Sequence[Trial]) -> Target:
    """Return the target of a search whose manifest predates the field `target`."""
    metric, constant = plan.experiment.metric, compute_constant_value(plan)
    best = metric.sign * max(trial.best_score for trial in trials)
    value = _round_target(constant + 0.95 * (best - constant), metric)
    return Target(metric=metric.name, value=value, source="centralized", centralized_value=best)


def _has_learned(scores: Sequence[SeedScore]) -> bool:
    return is_significantly_positive([score.final - score.chance for score in scores])


def _round_target(value: float, metric: Metric, extra_digit_count: int = 0) -> float:
    """Round to the easier side: down to a hundredth, or an error up to three significant digits."""
    if metric.is_maximized:
        scale: int = 100 * 10**extra_digit_count
        return floor(scale * value) / scale
    return float(Context(prec=3 + extra_digit_count, rounding=ROUND_CEILING).create_decimal(value))


def _describe_missing_target(scores: Sequence[SeedScore], metric: Metric) -> str:
    def format_score(score: float) -> str:
        return metric.format_value(metric.sign * score)

    final, chance = [s.final for s in scores], [s.chance for s in scores]
    evidence = (
        f"On {len(scores)} seeds, {_EPOCH_COUNTS[-1]} centralized epochs ended at a validation "
        f"{metric.label} of {format_score(fmean(final))} on average, and a prediction that "
        f"ignores the inputs has {format_score(fmean(chance))}."
    )
    if not _has_learned(scores):
        return (
            f"No target could be derived, because the model did not learn the task. {evidence} "
            "Check the labels, the features and the model, or set evaluate.target."
        )
    return (
        "No target could be derived, because the model was no better than chance on the "
        f"validation samples of its worst seed. {evidence} Raise "
        "data.validation-fraction, choose another evaluate.metric, or set evaluate.target."
    )
