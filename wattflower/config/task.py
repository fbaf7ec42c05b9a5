"""The `[task]` table, and the metrics that each task has."""

from dataclasses import dataclass
from math import inf, isfinite
from typing import Literal, Self

from pydantic import model_validator

from wattflower.config.options import Options

TaskName = Literal["classification", "regression", "multilabel", "causal-lm"]
MetricName = Literal[
    "accuracy", "balanced-accuracy", "macro-f1", "auroc", "mae", "rmse", "r2", "loss", "perplexity"
]


@dataclass(frozen=True)
class Metric:
    """How the values of a metric are compared and shown. A `Task` computes them."""

    name: MetricName
    label: str
    """The name within a sentence."""
    worst_value: float
    best_value: float
    unit: Literal["%", ""] = ""
    """`%` for a fraction that is shown as a percentage."""

    @property
    def is_maximized(self) -> bool:
        return self.best_value > self.worst_value

    @property
    def sign(self) -> int:
        """The factor that makes higher values better."""
        return 1 if self.is_maximized else -1

    @property
    def heading(self) -> str:
        return self.label[0].upper() + self.label[1:]

    @property
    def column(self) -> str:
        """The name in rounds.csv and comparison.csv."""
        return self.name.replace("-", "_")

    @property
    def validation_column(self) -> str:
        return f"validation_{self.column}"

    def is_better(self, value: float, other: float, margin: float = 0) -> bool:
        """Return whether `value` is better than `other` by more than `margin`."""
        return self.sign * value > self.sign * other + margin

    def has_reached(self, value: float, target: float) -> bool:
        return self.sign * value >= self.sign * target

    def is_in_range(self, value: float) -> bool:
        low, high = sorted([self.worst_value, self.best_value])
        return isfinite(value) and low <= value <= high

    def get_default_margin(self, reference: float) -> float:
        """Return the largest negligible gain over `reference`. An error has no natural scale."""
        return 0.001 * (1 if self.is_maximized else reference)

    def format_value(self, value: float) -> str:
        if self.unit:
            return f"{value:.1%}"
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"

    def validate_target(self, key: str, target: float) -> None:
        """Raise ValueError if no model can reach `target`, the value of the config `key`."""
        if not self.has_reached(self.best_value, target):
            relation = "less" if self.is_maximized else "greater"
            hint = (
                f" For {target:g}%, write {target / 100:g}" if self.unit and target <= 100 else ""
            )
            message = f"{key}: {target:g} should be {relation} than or equal to {self.best_value:g}"
            raise ValueError(f"{message}.{hint}" if hint else message)


METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "accuracy", 0, 1, "%"),
        Metric("balanced-accuracy", "balanced accuracy", 0, 1, "%"),
        Metric("macro-f1", "macro-F1", 0, 1, "%"),
        Metric("auroc", "AUROC", 0, 1),
        Metric("mae", "MAE", inf, 0),
        Metric("rmse", "RMSE", inf, 0),
        Metric("r2", "R²", -inf, 1),
        Metric("loss", "loss", inf, 0),
        Metric("perplexity", "perplexity", inf, 1),
    )
}
ACCURACY = METRICS["accuracy"]

#: The first is the default of `evaluate.metric`.
METRIC_NAMES_BY_TASK: dict[str, tuple[MetricName, ...]] = {
    "classification": ("accuracy", "balanced-accuracy", "macro-f1", "auroc", "loss"),
    "regression": ("mae", "rmse", "r2", "loss"),
    "multilabel": ("macro-f1", "accuracy", "auroc", "loss"),
    "causal-lm": ("perplexity", "accuracy", "loss"),
}


class TaskConfig(Options):
    name: TaskName = "classification"
    """What the model predicts, which determines its loss and its metrics."""
    class_weights: Literal["none", "balanced"] = "none"
    """`balanced` weights the loss by the inverse frequency of each class in the training data."""

    @property
    def metric_names(self) -> tuple[MetricName, ...]:
        return METRIC_NAMES_BY_TASK[self.name]

    @model_validator(mode="after")
    def _validate_class_weights(self) -> Self:
        if self.class_weights != "none" and self.name not in ("classification", "multilabel"):
            raise ValueError(f"class-weights needs classification or multilabel, not {self.name}")
        return self
