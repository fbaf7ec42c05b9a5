"""The search: the same number of trials for every candidate, all on one seed.

A trial's settings and limits depend only on a fixed set of earlier trials, so the result does not
depend on the order in which trials end, or on interruptions.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path

from wattflower.config.overrides import Settings
from wattflower.config.recommend import RecommendTable
from wattflower.experiments.recommendation import sampler
from wattflower.experiments.recommendation.candidates import Candidate
from wattflower.experiments.recommendation.objective import NOISE_MARGIN, find_best_trial
from wattflower.experiments.recommendation.pruning import (
    EARLY_WORK_LIMIT_REASON,
    WORK_LIMIT_REASON,
    Milestone,
    TrialLimits,
    create_milestones,
)
from wattflower.experiments.recommendation.runner import TrialRunner, create_trial
from wattflower.experiments.recommendation.work import WorkBudget
from wattflower.reporting.formatting import format_si
from wattflower.simulation.ledger import Nodes
from wattflower.storage.recommendation import Trial
from wattflower.storage.search_state import SearchManifest
from wattflower.system.progress import ProgressCallback

type Trials = dict[str, list[Trial]]
"""By candidate name."""

_DEFAULT_TRIAL_COUNT, _MAX_TRIAL_COUNT = 24, 1000
#: A trial ignores this many more recent trials of the other candidates, so that it rarely waits.
_COMPETITOR_DELAY = 2
#: In early trials with no reference, the limits on epochs and on work double with each trial.
_INITIAL_EPOCH_LIMIT, _EARLY_TRIAL_COUNT = 4, 7
#: Under `minutes`, a trial that starts late may still use this fraction of them.
_MIN_TIMEOUT_FRACTION = 0.05


def create_constraint_limits(options: RecommendTable) -> TrialLimits:
    return TrialLimits(
        max_sim_seconds=options.max_seconds or inf,
        max_battery_share=options.max_battery_share or inf,
    )


class TrialSearch:
    def __init__(
        self,
        candidates: Sequence[Candidate],
        options: RecommendTable,
        shard_sizes: Nodes,
        runner: TrialRunner,
        manifest: SearchManifest,
        balanced: Mapping[str, Settings],
    ) -> None:
        """`balanced` has the values that replace the declared ones in a candidate's first trial."""
        self._candidates, self._options = candidates, options
        self._runner, self._manifest = runner, manifest
        self._budget = WorkBudget(int(shard_sizes.sum()))
        self._max_seconds = 60 * (options.minutes or inf)
        default_count = _MAX_TRIAL_COUNT if options.minutes else _DEFAULT_TRIAL_COUNT
        self._trial_count = options.trials or default_count
        self._completed: dict[str, dict[int, Trial]] = {c.name: {} for c in candidates}
        self._submitted: dict[str, list[Settings]] = {c.name: [] for c in candidates}
        self._initial = {
            c.name: sampler.list_initial_settings(c, balanced[c.name], round(shard_sizes.mean()))
            for c in candidates
        }

    def run(self, directory: Path, update_progress: ProgressCallback) -> Trials:
        runner, manifest = self._runner, self._manifest
        start_time = time.monotonic() - manifest.search_seconds
        while True:
            if manifest.search_seconds >= self._max_seconds:  # The others catch up with the first.
                counts = runner.log.count_search_trials(), *map(len, self._submitted.values())
                self._trial_count = min(self._trial_count, max(1, *counts))
            while runner.has_idle_worker and (candidate := self._find_ready_candidate()):
                self._submit_trial(candidate)
            if not runner.active_count:
                break
            trial = runner.wait_for_trial()
            self._completed[trial.strategy][trial.index] = trial
            if self._options.minutes:
                manifest.search_seconds = time.monotonic() - start_time
                manifest.write(directory)
            self._report_progress(update_progress)
        return {c.name: self._get_trials(c, self._trial_count) for c in self._candidates}

    def _find_ready_candidate(self) -> Candidate | None:
        """Return the least advanced candidate whose next trial has all its dependencies."""
        for candidate in sorted(self._candidates, key=lambda c: len(self._submitted[c.name])):
            index = len(self._submitted[candidate.name])
            if index < self._trial_count and all(
                earlier_index in self._completed[other.name]
                for other in self._candidates
                for earlier_index in range(self._count_visible_trials(candidate, other, index))
            ):
                return candidate
        return None

    def _count_visible_trials(self, candidate: Candidate, other: Candidate, index: int) -> int:
        """Return how many trials of `other` affect trial `index` of `candidate`."""
        own_count = max(0, index + 1 - self._manifest.batch_size)
        if other is candidate or not own_count:
            return own_count
        return max(1, own_count - _COMPETITOR_DELAY)

    def _get_visible_trials(
        self, candidate: Candidate, other: Candidate, index: int
    ) -> list[Trial]:
        return self._get_trials(other, self._count_visible_trials(candidate, other, index))

    def _get_trials(self, candidate: Candidate, count: int) -> list[Trial]:
        return [self._completed[candidate.name][index] for index in range(count)]

    def _submit_trial(self, candidate: Candidate) -> None:
        index = len(submitted := self._submitted[candidate.name])
        trial = create_trial(candidate, "search", index, {})
        if stored := self._runner.log.find_trial(trial.key):
            submitted.append(stored.settings)
            self._runner.submit_result(stored)
            return
        history = self._get_visible_trials(candidate, candidate, index)
        initial, pending = self._initial[candidate.name], submitted[len(history) :]
        trial.settings = sampler.propose_settings(candidate, initial, history, pending)
        submitted.append(trial.settings)
        if same := find_best_trial([t for t in history if t.settings == trial.settings]):
            self._runner.submit_result(same.model_copy(update={"index": index, "cpu_seconds": 0}))
        else:
            self._runner.submit_trial(candidate, trial, self._create_limits(candidate, index))

    def _list_energy_milestones(self, candidate: Candidate, index: int) -> list[Milestone]:
        """Once `candidate` has reached the target, its own best trial is the reference."""
        if best := find_best_trial(self._get_visible_trials(candidate, candidate, index)):
            return create_milestones(best, NOISE_MARGIN, "it fell behind an earlier trial")
        milestones, ratio = [], self._options.prune_ratio
        for other in () if candidate.is_baseline else self._candidates:
            best = find_best_trial(self._get_visible_trials(candidate, other, index))
            if best and other.can_replace(candidate):
                reason = f"it was on course for over {ratio:g} times the energy of {other.name}"
                milestones += create_milestones(best, ratio, reason)
        return milestones

    def _list_work_milestones(
        self, candidate: Candidate, index: int, is_early: bool
    ) -> list[Milestone]:
        """Limit the work of a trial that trails another candidate, or has none to trail yet."""
        others = [c for c in self._candidates if c is not candidate and not c.is_baseline_only]
        trials = [t for other in others for t in self._get_visible_trials(candidate, other, index)]
        if best := find_best_trial(trials):
            history = self._get_visible_trials(candidate, candidate, index)
            work = self._budget.compute_trial_limit(index, history)
            return create_milestones(best, self._options.prune_ratio, WORK_LIMIT_REASON, work)
        if others and is_early:
            work = self._budget.max_trial_work * 2**index
            return [Milestone(0, inf, EARLY_WORK_LIMIT_REASON, work)]
        return []

    def _create_limits(self, candidate: Candidate, index: int) -> TrialLimits:
        milestones = self._list_energy_milestones(candidate, index)
        is_early = not milestones and index < min(_EARLY_TRIAL_COUNT, self._trial_count - 1)
        epoch_limit = _INITIAL_EPOCH_LIMIT * 2.0**index if is_early else inf
        remaining_seconds = self._max_seconds - self._manifest.search_seconds
        return replace(
            create_constraint_limits(self._options),
            milestones=milestones + self._list_work_milestones(candidate, index, is_early),
            early_stop_samples=epoch_limit * self._budget.epoch_size,
            timeout_seconds=max(remaining_seconds, _MIN_TIMEOUT_FRACTION * self._max_seconds),
        )

    def _report_progress(self, update_progress: ProgressCallback) -> None:
        trials = [trial for by_index in self._completed.values() for trial in by_index.values()]
        fraction = len(trials) / (self._trial_count * len(self._candidates))
        time_fraction = min(0.99, self._manifest.search_seconds / self._max_seconds)
        status = f"{len(trials)} trials"
        if best := find_best_trial(trials):
            status += f"  best {format_si(best.joules, 'J')} ({best.strategy})"
        update_progress(max(fraction, time_fraction), status)
