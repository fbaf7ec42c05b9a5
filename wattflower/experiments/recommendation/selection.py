"""Repeats each candidate's best trials on other seeds, so that noise does not select one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from statistics import geometric_mean, median
from sys import float_info

from wattflower.experiments.recommendation.candidates import Candidate
from wattflower.experiments.recommendation.encoding import encode_value
from wattflower.experiments.recommendation.pruning import Milestone, TrialLimits
from wattflower.experiments.recommendation.runner import TrialRunner, create_trial
from wattflower.experiments.recommendation.search import Trials
from wattflower.experiments.recommendation.space import LEARNING_RATE_KEY, Space
from wattflower.storage.recommendation import Trial
from wattflower.system.progress import ProgressCallback

#: One factor for each selection seed. The higher rate exposes settings that are near divergence.
_LEARNING_RATE_FACTORS = (1, 1.2)
#: The number of finalists grows with the search, so that selection costs less than the search.
_TRIALS_PER_FINALIST, _MIN_FINALIST_COUNT, _MAX_FINALIST_COUNT = 8, 2, 5
#: A finalist has at most this multiple of the least energy in the search.
_MAX_FINALIST_RATIO = 2
#: Closer trials share their luck on a seed, so only the better one is a finalist.
_MIN_DISTANCE = 0.2
#: A repetition stops at this multiple of its finalist's energy in the search.
_MAX_REPETITION_RATIO = 4


@dataclass(frozen=True)
class Finalist:
    trials: Sequence[Trial]
    """The search trial, followed by its repetitions."""

    @property
    def miss_count(self) -> int:
        return sum(trial.status != "reached" for trial in self.trials)

    @property
    def joules(self) -> float:
        reached = (trial for trial in self.trials if trial.status == "reached")
        return geometric_mean(max(trial.joules, float_info.min) for trial in reached)

    @property
    def round_count(self) -> float:
        return median(trial.rounds for trial in self.trials if trial.status == "reached")


def select_finalists(
    candidates: Sequence[Candidate],
    searched: Trials,
    seeds: Sequence[int],
    limits: TrialLimits,
    runner: TrialRunner,
    update_progress: ProgressCallback,
) -> tuple[dict[str, Finalist], list[Trial]]:
    """Return the best finalist of each candidate that has any, and all repetitions."""
    shortlists = {c.name: _list_best_trials(searched[c.name], c.space) for c in candidates}
    requests = [
        _create_repetition(candidate, trial, seed, factor, limits)
        for seed, factor in zip(seeds, _LEARNING_RATE_FACTORS, strict=True)  # A seed reloads data.
        for candidate in candidates
        for trial in shortlists[candidate.name]
        if len(shortlists[candidate.name]) > 1
    ]
    repetitions: list[Trial] = []
    for repetition in runner.execute_trials(requests):
        repetitions.append(repetition)
        update_progress(
            len(repetitions) / len(requests), f"{len(repetitions)}/{len(requests)} trials"
        )
    repetitions.sort(key=lambda trial: trial.key)

    def create_finalist(trial: Trial) -> Finalist:
        same = (t for t in repetitions if (t.strategy, t.index) == (trial.strategy, trial.index))
        return Finalist([trial, *same])

    best = {
        name: min(map(create_finalist, trials), key=lambda f: (f.miss_count, f.joules))
        for name, trials in shortlists.items()
        if trials
    }
    return best, repetitions


def _list_best_trials(trials: Sequence[Trial], space: Space) -> list[Trial]:
    distinct: list[Trial] = []
    for trial in sorted((t for t in trials if t.status == "reached"), key=lambda t: t.joules):
        if all(_compute_distance(trial, other, space) >= _MIN_DISTANCE for other in distinct):
            distinct.append(trial)
    count = min(max(len(trials) // _TRIALS_PER_FINALIST, _MIN_FINALIST_COUNT), _MAX_FINALIST_COUNT)
    best = distinct[:count]
    return [trial for trial in best if trial.joules <= _MAX_FINALIST_RATIO * best[0].joules]


def _compute_distance(first: Trial, second: Trial, space: Space) -> float:
    """Return the largest difference in any key, as a fraction of its range."""
    fractions = (
        [encode_value(search, trial.settings.get(key)) for trial in (first, second)]
        for key, search in space.items()
    )
    return max((abs(a - b) for a, b in fractions), default=0)


def _create_repetition(
    candidate: Candidate, trial: Trial, seed: int, factor: float, limits: TrialLimits
) -> tuple[Candidate, Trial, TrialLimits]:
    settings, search = dict(trial.settings), candidate.space.get(LEARNING_RATE_KEY)
    if search and not search.choices:
        settings[LEARNING_RATE_KEY] = float(f"{factor * settings[LEARNING_RATE_KEY]:.6g}")
    reason = f"it needed over {_MAX_REPETITION_RATIO} times its energy in the search"
    milestone = Milestone(_MAX_REPETITION_RATIO * trial.joules, inf, reason)
    repetition = create_trial(candidate, "selection", trial.index, settings, seed)
    return candidate, repetition, replace(limits, milestones=[milestone])
