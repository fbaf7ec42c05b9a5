"""The rules that stop a trial which can no longer win. A higher score is always better."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from wattflower.experiments.recommendation.work import compute_work
from wattflower.storage.recommendation import Trial

SAMPLE_LIMIT_REASON = "it was far from the target at the sample limit of an early trial"
EARLY_WORK_LIMIT_REASON = "it met the work limit of an early trial"
WORK_LIMIT_REASON = (
    "it was slow to simulate, and on course for over recommend.prune-ratio times the least energy"
)
#: A trial must have the reference's score after this multiple of the reference's energy.
_MAX_LAG = 2
#: Before this fraction of the energy limit, the score predicts the outcome poorly.
_WARM_UP_FRACTION = 0.25
#: The fraction of the gap to the target that must close while the rounds grow by `_PLATEAU_SPAN`.
_PLATEAU_MIN_GAIN = 0.1
#: One lucky evaluation of a noisy run can remain its best for a whole doubling.
_PLATEAU_SPAN = 4


@dataclass(frozen=True)
class Milestone:
    """A trial stops if it has spent both `joules` and `work` without reaching `score`."""

    joules: float
    score: float
    reason: str
    work: float = 0

    def is_missed_by(self, trial: Trial) -> bool:
        is_due = trial.joules >= self.joules and compute_work(trial) >= self.work
        return is_due and trial.best_score < self.score


@dataclass(frozen=True)
class TrialLimits:
    milestones: Sequence[Milestone] = ()
    early_stop_samples: float = inf
    """After training on this many samples, a trial stops if it is still far from the target."""
    plateau_rounds: float = 100
    """After this many rounds of training, a trial stops if its score rises too slowly."""
    max_sim_seconds: float = inf
    max_battery_share: float = inf
    timeout_seconds: float = inf


def create_milestones(
    reference: Trial, ratio: float, reason: str, work: float = 0
) -> list[Milestone]:
    """Stop a trial at `ratio` times the energy of `reference`, or if it lags far behind its curve.

    Curves exclude the final dissemination, which a running trial has not paid for either.
    """
    max_joules, lag = ratio * reference.curve[-1][0], _MAX_LAG * ratio
    return [Milestone(max_joules, inf, reason, work)] + [
        Milestone(lag * joules, score, reason, work)
        for joules, score in reference.score_curve
        if _WARM_UP_FRACTION * max_joules <= lag * joules < max_joules
    ]


class PlateauDetector:
    """Detects a run whose score rises too slowly to reach `target`."""

    def __init__(self, target: float, min_round_count: float) -> None:
        self._target, self._min_round_count = target, min_round_count
        self._score_by_round_count: dict[int, float] = {}

    def check_plateau(self, trained_round_count: int, best_score: float) -> bool:
        history = self._score_by_round_count
        history[trained_round_count] = best_score
        max_count = trained_round_count / _PLATEAU_SPAN
        earlier = [value for count, value in history.items() if count <= max_count]
        if trained_round_count < self._min_round_count or not earlier:
            return False
        return best_score - earlier[-1] < _PLATEAU_MIN_GAIN * (self._target - earlier[-1])
