"""Executes trials on a pool, and records them so that a resumed search repeats none."""

from collections import deque
from collections.abc import Iterator, Sequence

from wattflower.config.overrides import Settings
from wattflower.errors import InputError
from wattflower.experiments.recommendation.candidates import Candidate
from wattflower.experiments.recommendation.pruning import TrialLimits
from wattflower.experiments.recommendation.trial import TrialJob
from wattflower.experiments.scheduling.jobs import JobPool
from wattflower.storage.recommendation import Stage, Trial
from wattflower.storage.search_state import TrialLog


def create_trial(
    candidate: Candidate, stage: Stage, index: int, settings: Settings, seed: int | None = None
) -> Trial:
    """Return a trial that has not run. Without `seed`, it has that of `candidate`."""
    return Trial(
        strategy=candidate.name,
        stage=stage,
        index=index,
        seed=candidate.experiment.seed if seed is None else seed,
        settings=dict(settings),
        metric=candidate.experiment.metric.name,
        status="failed",
    )


class TrialRunner:
    def __init__(self, pool: JobPool, log: TrialLog) -> None:
        self._pool, self.log = pool, log
        self._completed: deque[Trial] = deque()
        self._retried_keys: set[tuple[object, ...]] = set()
        self.active_count = 0
        """The number of submitted trials that `wait_for_trial` has not returned."""

    @property
    def has_idle_worker(self) -> bool:
        return self.active_count < self._pool.size

    def submit_trial(self, candidate: Candidate, trial: Trial, limits: TrialLimits) -> None:
        if stored := self.log.find_trial(trial.key):
            self.submit_result(stored)
            return
        try:
            experiment = candidate.create_experiment(trial.settings, trial.seed)
        except InputError as error:  # Values that are valid separately may be invalid together.
            self.submit_result(trial.model_copy(update={"reason": str(error)}))
        else:
            self._pool.submit_job(TrialJob(experiment, trial, limits))
            self.active_count += 1

    def submit_result(self, trial: Trial) -> None:
        """Submit a trial whose outcome is known."""
        self._completed.append(trial)
        self.active_count += 1

    def wait_for_trial(self) -> Trial:
        trial = self._completed.popleft() if self._completed else self._wait_for_pool()
        self.active_count -= 1
        if not self.log.find_trial(trial.key):
            self.log.append_trial(trial)
        return trial

    def execute_trials(
        self, requests: Sequence[tuple[Candidate, Trial, TrialLimits]]
    ) -> Iterator[Trial]:
        """Yield the trials as they end."""
        for request in requests:
            self.submit_trial(*request)
        while self.active_count:
            yield self.wait_for_trial()

    def _wait_for_pool(self) -> Trial:
        """Retry once after a lost worker, which says nothing about the trial's settings."""
        while (completion := self._pool.wait_for_job()).error:
            job = completion.job
            assert isinstance(job, TrialJob)
            if job.trial.key in self._retried_keys:
                return job.trial.model_copy(update={"reason": completion.error})
            self._retried_keys.add(job.trial.key)
            self._pool.submit_job(job)
        trial: Trial = completion.result
        return trial
