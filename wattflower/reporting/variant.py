"""The runs of one variant, and their statistics over seeds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from wattflower.config.task import Metric
from wattflower.meters.summary import Measured
from wattflower.reporting.energy_breakdown import EnergyBreakdown
from wattflower.reporting.intervals import Mean
from wattflower.storage.summary import Reached

if TYPE_CHECKING:
    from wattflower.reporting.result import Result


@dataclass(frozen=True, eq=False)
class VariantResults:
    name: str
    runs: Sequence["Result"]  # One per seed.
    data_label: str = ""  # Such as "data 2", if the variants have different evaluation data.
    scenario: str = ""  # Such as "network=lte", if the variants differ in their pricing keys.

    @property
    def strategy(self) -> str:
        return self.runs[0].summary.strategy

    @property
    def metric(self) -> Metric:
        return self.runs[0].metric

    @cached_property
    def finished_runs(self) -> list["Result"]:
        return [run for run in self.runs if run.summary.status == "finished"]

    @property
    def is_finished(self) -> bool:
        return len(self.finished_runs) == len(self.runs)

    @property
    def is_trained(self) -> bool:
        return all(run.summary.trained_samples for run in self.runs)

    @property
    def label(self) -> str:
        """The name for a table or figure that omits unfinished runs."""
        name = f"{self.name} [{self.data_label}]" if self.data_label else self.name
        seeds = f"{len(self.finished_runs)} of {len(self.runs)} seeds"
        suffix = seeds if self.finished_runs else "unfinished"
        return name if self.is_finished else f"{name} ({suffix})"

    @property
    def target_records(self) -> list[Reached]:
        return [run.summary.reached for run in self.runs if run.summary.reached]

    @cached_property
    def validation_value(self) -> Mean | None:
        return self._average_metric(lambda run: run.validation_value)

    @cached_property
    def test_value(self) -> Mean | None:
        return self._average_metric(lambda run: run.summary.test_value)

    @cached_property
    def constant_value(self) -> Mean | None:
        """The validation metric of a constant prediction. Older run directories lack it."""
        return self._average_metric(lambda run: run.summary.constant_value)

    @cached_property
    def is_better_than_constant(self) -> bool:
        """Whether `validation_value` is better than `constant_value`, or either is unknown."""
        if not (self.validation_value and self.constant_value):
            return True
        metric, constant = self.metric, self.constant_value.value
        # The nodes' evaluation ranges repeat some samples, which shifts a constant's value.
        margin = min(metric.get_default_margin(constant), abs(metric.best_value - constant) / 2)
        return metric.is_better(self.validation_value.value, constant, margin)

    @property
    def measurements(self) -> list[Measured]:
        summaries = (run.summary for run in self.finished_runs)
        return [s.measured for s in summaries if not (s.estimate or s.repriced_from)]

    @cached_property
    def energy_breakdowns(self) -> list[EnergyBreakdown]:
        return [run.energy_breakdown for run in self.finished_runs if run.energy_breakdown]

    @cached_property
    def battery_usage(self) -> list[NDArray[np.float64]]:
        """Per seed, the fraction of its initial charge that each battery-powered client used."""
        usage = []
        for run in self.finished_runs:
            if run.client_statistics and run.energy_breakdown:
                charge = run.client_statistics.battery_joules
                fractions = run.energy_breakdown.pad_client_joules(len(charge)) / charge
                usage.append(fractions[np.isfinite(charge)].clip(max=1))
        return [fractions for fractions in usage if len(fractions)]

    def average_summaries(self, field: str, unit: str) -> Mean:
        return Mean.from_values((attrgetter(field)(run.summary) for run in self.runs), unit)

    def average_at_target(
        self, get_value: Callable[[Reached], float | None], unit: str
    ) -> Mean | None:
        """Return None unless every seed reached the target, to avoid survivorship bias."""
        values = map(get_value, self.target_records)
        return self._average_all_seeds(values, unit) if self.is_finished else None

    def _average_metric(self, get_value: Callable[["Result"], float | None]) -> Mean | None:
        return self._average_all_seeds(map(get_value, self.finished_runs), self.metric.unit)

    def _average_all_seeds(self, optional_values: Iterable[float | None], unit: str) -> Mean | None:
        values = [value for value in optional_values if value is not None]
        return Mean.from_values(values, unit) if len(values) == len(self.runs) else None
