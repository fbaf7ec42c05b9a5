"""Short runs on the pooled shards, which show what a model can reach on each seed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from wattflower.config.experiment import Experiment
from wattflower.errors import RunError
from wattflower.experiments.recommendation.candidates import Candidate, compute_constant_value
from wattflower.experiments.recommendation.pruning import TrialLimits
from wattflower.experiments.recommendation.runner import TrialRunner, create_trial
from wattflower.experiments.recommendation.space import LEARNING_RATE_KEY, get_learning_rate_search
from wattflower.experiments.run_plan import RunPlan
from wattflower.storage.recommendation import Trial
from wattflower.system.progress import ProgressCallback
from wattflower.training.learning_rate import NO_SCHEDULE

#: Multiples of the learning rate at which a search starts.
_LEARNING_RATE_FACTORS = (0.3, 1, 3)
#: Fewer seeds say too little about the variation between them.
_MIN_SEED_COUNT = 6


class SeedScore(NamedTuple):
    """Validation values of one seed, signed so that higher is better."""

    seed: int
    best: float
    final: float
    """After the last epoch. Unlike `best`, it is not inflated by a choice among noisy values."""
    chance: float
    """Of the best prediction that ignores the inputs."""


@dataclass(frozen=True)
class CentralizedRuns:
    plan: RunPlan
    seed_count: int
    """Of consecutive seeds, from that of `plan`. At least `_MIN_SEED_COUNT` run."""
    runner: TrialRunner
    update_progress: ProgressCallback

    def measure_scores(self, attempt: int, epoch_count: int) -> list[SeedScore]:
        """Try every learning rate on the first seed, and its best rate on the other seeds.

        A seed on which that rate is no better than chance, as after divergence, tries every rate.
        `attempt` counts the calls from 0, so that their trials have distinct indices.
        """
        candidate = self._create_candidate(epoch_count)
        rates = self._list_learning_rates()
        rate_by_index = dict(enumerate(rates, attempt * len(rates)))

        def find_best_trials(seeds: Sequence[int], indices: Iterable[int]) -> dict[int, Trial]:
            pending = []
            for seed, index in product(seeds, indices):
                settings = {"train.epochs": 1, LEARNING_RATE_KEY: rate_by_index[index]}
                pending.append(create_trial(candidate, "target", index, settings, seed))
            trials = self._execute_trials(candidate, pending)
            trials.sort(key=lambda trial: (trial.best_score, -trial.index))
            return {trial.seed: trial for trial in trials}

        first_seed = candidate.experiment.seed
        seeds = range(first_seed, first_seed + max(self.seed_count, _MIN_SEED_COUNT))
        best = find_best_trials(seeds[:1], rate_by_index)
        best |= find_best_trials(seeds[1:], [best[first_seed].index])
        retried = [s for s in seeds if best[s].best_score <= self._compute_chance(best[s])]
        best |= find_best_trials(retried, rate_by_index)
        return [self._create_score(best[seed]) for seed in seeds]

    def _create_candidate(self, epoch_count: int) -> Candidate:
        """Devices and traces play no part."""
        experiment = self.plan.experiment
        tables = {"seed", "task", "data", "model", "train", "runtime"}
        table = {key: value for key, value in experiment.dump_table().items() if key in tables}
        table["train"] = experiment.train.changed(**NO_SCHEDULE).dump_table()  # It counts rounds.
        table["strategy"] = {"name": "cl", "clients-per-round": self.plan.environment.node_count}
        table["evaluate"] = {
            "samples": experiment.evaluate.samples,
            "metric": experiment.metric.name,
        }
        return Candidate(Experiment.model_validate(table | {"rounds": epoch_count}), {})

    def _list_learning_rates(self) -> list[float]:
        train = self.plan.experiment.train
        initial_rate = float(get_learning_rate_search(train).initial or 0)
        rates = (round(factor * initial_rate, 9) for factor in _LEARNING_RATE_FACTORS)
        return list(dict.fromkeys([train.learning_rate, *rates]))

    def _execute_trials(self, candidate: Candidate, pending: Sequence[Trial]) -> list[Trial]:
        trials: list[Trial] = []
        for trial in self.runner.execute_trials([(candidate, t, TrialLimits()) for t in pending]):
            trials.append(trial)
            status = f"{len(trials)}/{len(pending)} centralized runs"
            self.update_progress(len(trials) / len(pending), status)
        return trials

    def _create_score(self, trial: Trial) -> SeedScore:
        if trial.best_value is None:
            raise RunError(
                f"No target could be derived, because the centralized runs of seed {trial.seed} "
                f"failed. {trial.reason}"
            )
        final_value = trial.best_value if trial.final_value is None else trial.final_value
        final_score = self.plan.experiment.metric.sign * final_value
        return SeedScore(trial.seed, trial.best_score, final_score, self._compute_chance(trial))

    def _compute_chance(self, trial: Trial) -> float:
        """Return `SeedScore.chance` for the seed of `trial`."""
        experiment, value = self.plan.experiment, trial.constant_value
        if value is None:  # The trial's process died, or an earlier release stored it.
            value = compute_constant_value(self.plan)
        if (experiment.task.name, trial.metric) == ("classification", "macro-f1"):
            # Random guesses at the classes' frequencies beat a constant.
            value = max(value, 1 / len(self.plan.dataset.labels))
        if trial.metric == "r2":  # The mean of the validation labels has an R² of 0.
            value = 0
        return experiment.metric.sign * value
