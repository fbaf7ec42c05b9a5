"""The value that the search minimizes, which also orders the trials that missed the target."""

from collections.abc import Sequence
from math import inf, log

from wattflower.storage.recommendation import Trial

#: A trial continues up to this multiple of its candidate's least energy, since one seed is noisy.
NOISE_MARGIN = 1.25
#: Larger differences in energy are clipped, or they would dominate the Gaussian process.
_MAX_ENERGY_RATIO = 4


def find_best_trial(trials: Sequence[Trial]) -> Trial | None:
    reached = (trial for trial in trials if trial.status == "reached")
    return min(reached, key=lambda trial: trial.joules, default=None)


def find_reference_trial(trials: Sequence[Trial]) -> Trial | None:
    """Return the best trial, or the one that came nearest if none reached the target."""
    stopped = (trial for trial in trials if trial.status == "stopped")
    return find_best_trial(trials) or max(stopped, key=lambda t: t.best_score, default=None)


def compute_lag(trial: Trial, reference: Trial) -> float:
    """Return the energy of `trial` over that with which `reference` had the same score."""
    if trial.status == "failed":
        return inf
    matches = (joules for joules, score in reference.score_curve if score >= trial.best_score)
    joules = reference.joules if trial.status == "reached" else next(matches, reference.joules)
    return trial.joules / joules if joules else 1


def compute_objective(trial: Trial, reference: Trial | None) -> float:
    """Return the logarithm of the energy relative to `reference`, extrapolated if it stopped."""
    ratio = compute_lag(trial, reference) if reference else inf
    if trial.status == "stopped" and trial is not reference:
        ratio = max(ratio, NOISE_MARGIN)
    return log(min(ratio, _MAX_ENERGY_RATIO))
