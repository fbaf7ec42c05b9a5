"""The work of simulating a trial, in samples. Unlike its time, it is the same on every host."""

from collections.abc import Sequence
from dataclasses import dataclass

from wattflower.storage.recommendation import Trial

#: Planning and pricing a round take about as long as training a small MLP on this many samples.
_WORK_PER_ROUND = 1000
#: A unit of work is this many epochs, or on small data the work of 100 rounds.
_EPOCHS_PER_UNIT, _MIN_UNIT_WORK = 25, 100 * _WORK_PER_ROUND
#: A candidate has one unit for each trial, but at least this many from the start.
_INITIAL_UNIT_COUNT = 24
_MAX_UNITS_PER_TRIAL = 6


def compute_work(trial: Trial) -> int:
    return trial.trained_samples + _WORK_PER_ROUND * trial.rounds


@dataclass(frozen=True)
class WorkBudget:
    """Limits the work on a candidate that is too far behind to win."""

    epoch_size: int
    """The number of samples in all shards."""

    @property
    def max_trial_work(self) -> int:
        return _MAX_UNITS_PER_TRIAL * self._unit_work

    def compute_trial_limit(self, index: int, history: Sequence[Trial]) -> int:
        """Return the work that `history` leaves for trial `index` of the same candidate."""
        total_work = max(index + 1, _INITIAL_UNIT_COUNT) * self._unit_work
        return min(max(total_work - sum(map(compute_work, history)), 0), self.max_trial_work)

    @property
    def _unit_work(self) -> int:
        return max(_EPOCHS_PER_UNIT * self.epoch_size, _MIN_UNIT_WORK)
