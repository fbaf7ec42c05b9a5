"""One trial: a run that writes no file, reads no test data, and validates as little as it can."""

import time
from dataclasses import dataclass
from math import inf, isfinite, sqrt

from wattflower.config.experiment import Experiment
from wattflower.config.task import ACCURACY
from wattflower.engine.base import Engine, StepResult
from wattflower.errors import RunError, format_run_error
from wattflower.experiments.engine_factory import start_engine
from wattflower.experiments.hardware_assumptions import has_client_training, list_memory_warnings
from wattflower.experiments.recommendation.battery import BatteryUsage
from wattflower.experiments.recommendation.candidates import compute_constant_value
from wattflower.experiments.recommendation.pruning import (
    SAMPLE_LIMIT_REASON,
    PlateauDetector,
    TrialLimits,
)
from wattflower.experiments.run_loop import create_divergence_error
from wattflower.experiments.run_plan import RunPlan
from wattflower.meters.session import NoMetering, SharedHost
from wattflower.simulation.ledger import Rows, Stakeholder, Totals
from wattflower.storage.recommendation import Trial

#: The factor by which the round count grows between evaluations.
_EVALUATION_GROWTH = 1.06
#: Accuracy on these numbers of samples rules out the target in most evaluations.
_SCREENING_SIZES = (256, 1024)
_SCREENING_STANDARD_ERRORS = 2
_NEAR_TARGET_FRACTION = 0.75


@dataclass(frozen=True)
class TrialJob:
    experiment: Experiment
    trial: Trial
    """The identity and settings. `execute` returns a copy with the outcome."""
    limits: TrialLimits

    def execute(self, plan: RunPlan, *, shared: SharedHost | None = None) -> Trial:
        trial, start_time = self.trial.model_copy(deep=True), time.process_time()
        try:
            if trial.stage == "target":
                trial.constant_value = compute_constant_value(plan)
            with start_engine(plan, NoMetering()) as engine:
                trial.reason = TrialLoop(plan, engine, trial, self.limits).run()
            trial.status = "stopped" if trial.reason else "reached"
        except Exception as error:  # Settings that diverge are a result of the search.
            trial.status, trial.reason = "failed", format_run_error(error, trial.rounds)
        trial.cpu_seconds = round(time.process_time() - start_time, 3)
        return trial


class TrialLoop:
    def __init__(self, plan: RunPlan, engine: Engine, trial: Trial, limits: TrialLimits) -> None:
        self._experiment, self._engine, self._trial = plan.experiment, engine, trial
        self._limits, self._metric = limits, plan.experiment.metric
        target = plan.experiment.target
        self._target_score = self._metric.sign * target if target else inf
        self._sample_count = min(plan.experiment.evaluate.samples, len(plan.dataset.validation))
        self._totals = Totals()
        self._plateau = PlateauDetector(
            self._target_score, limits.plateau_rounds if target else inf
        )
        self._battery = BatteryUsage(plan.environment.devices.battery_joules)
        hardware = plan.environment, plan.max_batch_size
        self._memory_warnings = list_memory_warnings(plan.experiment, *hardware)
        self._deadline = time.monotonic() + limits.timeout_seconds

    def run(self) -> str | None:
        """Update the trial. Return the reason for stopping, or None if the target was reached."""
        trial, evaluated_round_count, trained_round_count = self._trial, 0, 0
        for step in self._engine.run_steps(self._experiment.deadline_seconds):
            trial.rounds += 1
            trained_round_count += step.train_loss is not None
            self._add_rows(step.rows)
            violation = self._find_violation(step.end_seconds)
            is_due = trial.rounds >= _EVALUATION_GROWTH * evaluated_round_count
            is_due &= trial.rounds % self._experiment.evaluate.every == 0
            if not (is_due or violation or self._find_stop_reason(step)):
                continue
            evaluated_round_count = trial.rounds
            score = self._measure_score()
            trial.final_value, best_score = self._metric.sign * score, max(trial.best_score, score)
            trial.curve.append((trial.joules, self._metric.sign * best_score))
            if violation:
                return violation
            if best_score >= self._target_score:
                return self._disseminate_result()
            if self._plateau.check_plateau(trained_round_count, best_score):
                return f"validation {self._metric.label} stopped improving"
            if reason := self._find_stop_reason(step):
                return reason
        raise AssertionError("The last step has a stop reason.")

    def _add_rows(self, rows: Rows) -> None:
        totals = self._totals = self._totals.add_rows(rows)
        self._trial.joules = totals.get_scope_joules(self._experiment.energy.scope)
        self._trial.trained_samples = totals.trained_samples
        client_rows = rows[rows["stakeholder"] == Stakeholder.client]
        self._battery.add_joules(client_rows["node"], client_rows["joules"])
        if self._memory_warnings and has_client_training(rows):
            raise RunError(self._memory_warnings[0])

    def _measure_score(self) -> float:
        """Return the score on all validation samples, or an accuracy on a subset if far too low."""
        if self._metric == ACCURACY and isfinite(self._target_score):
            for size in (size for size in _SCREENING_SIZES if 1.5 * size < self._sample_count):
                accuracy = self._evaluate_score(size)
                variance = accuracy * (1 - accuracy) * (1 / size - 1 / self._sample_count)
                if accuracy + _SCREENING_STANDARD_ERRORS * sqrt(variance) < self._target_score:
                    return accuracy
        return self._evaluate_score(self._sample_count)

    def _evaluate_score(self, sample_count: int, all_nodes: bool = False) -> float:
        result = self._engine.evaluate_model("validation", sample_count, all_nodes=all_nodes)
        if not (isfinite(result.loss) and isfinite(result.value)):
            raise create_divergence_error(self._trial.rounds - 1)
        return self._metric.sign * result.value

    def _disseminate_result(self) -> str | None:
        experiment = self._experiment
        finalization = self._engine.finalize_run(experiment.stop.spreading_seconds or inf)
        if not finalization:
            return None
        self._add_rows(finalization.rows)
        if not finalization.is_complete:
            all_nodes = finalization.reached_fraction < 1
            if self._evaluate_score(self._sample_count, all_nodes) < self._target_score:
                return "the result did not reach every node"
        return self._find_violation(finalization.end_seconds)

    def _find_violation(self, sim_seconds: float) -> str | None:
        if sim_seconds > self._limits.max_sim_seconds:
            return "it exceeded recommend.max-seconds"
        if self._battery.max_share > self._limits.max_battery_share:
            return "it exceeded recommend.max-battery-share"
        return None

    def _find_stop_reason(self, step: StepResult) -> str | None:
        trial, limits = self._trial, self._limits
        for milestone in limits.milestones:
            if milestone.is_missed_by(trial):
                return milestone.reason
        if trial.joules >= (self._experiment.stop.joules or inf):
            return "it spent stop.joules"
        is_far = trial.best_score < _NEAR_TARGET_FRACTION**self._metric.sign * self._target_score
        if is_far and trial.trained_samples >= limits.early_stop_samples:
            return SAMPLE_LIMIT_REASON
        if time.monotonic() > self._deadline:
            return "recommend.minutes passed"
        return step.stop_reason
