"""The criteria that end a run early. They never read test data."""

from collections.abc import Mapping
from math import inf, isnan
from typing import Any

from wattflower.config.experiment import Experiment


class StopCriteria:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._max_joules = experiment, experiment.stop.joules or inf
        self._best_value: float | None = None
        self._plateau_length = 0
        self._has_trained = False  # Since the last evaluation.

    def check_round(self, joules: float, value: float | None, has_trained: bool) -> str | None:
        """Record a round, and return any stop reason, as summary.json stores it.

        `value` is the metric on validation data, and None if the round was not evaluated.
        """
        stop, metric = self._experiment.stop, self._experiment.metric
        self._has_trained |= has_trained
        if value is not None and not isnan(value):
            if stop.target_value and metric.has_reached(value, stop.target_value):
                return f"the target {metric.label} was reached"
            if self._is_gain(value):
                self._best_value, self._plateau_length = value, 0
            elif self._has_trained:  # Rounds of only uploading or mixing indicate no plateau.
                self._plateau_length += 1
            self._has_trained = False
            if self._plateau_length == stop.patience:
                direction = "rising" if metric.is_maximized else "falling"
                return f"validation {metric.label} stopped {direction}"
        return "the energy budget was spent" if joules >= self._max_joules else None

    def get_progress(self, round_count: int, sim_seconds: float, joules: float) -> float:
        """Return the consumed fraction of the nearest limit."""
        round_fraction = round_count / (self._experiment.max_rounds or inf)
        time_fraction = sim_seconds / self._experiment.deadline_seconds
        return max(round_fraction, time_fraction, joules / self._max_joules)

    def state_dict(self) -> dict[str, Any]:
        best, length = self._best_value, self._plateau_length
        return {"best": best, "length": length, "trained": self._has_trained}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._best_value, self._plateau_length = state["best"], state["length"]
        self._has_trained = state["trained"]

    def _is_gain(self, value: float) -> bool:
        if self._best_value is None:
            return True
        metric, min_gain = self._experiment.metric, self._experiment.stop.min_gain
        margin = metric.get_default_margin(self._best_value) if min_gain is None else min_gain
        return metric.is_better(value, self._best_value, margin)
