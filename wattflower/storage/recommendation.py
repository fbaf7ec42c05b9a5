"""The schema of recommendation.json. Its field names are stored."""

from math import inf
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AliasChoices, BaseModel, Field

from wattflower.config.experiment import Scope
from wattflower.config.task import METRICS, Metric, MetricName
from wattflower.storage.comparison_manifest import DirectoryName
from wattflower.storage.run_directory import RecommendationDirectory, replace_text
from wattflower.storage.sensitivity import Sensitivity
from wattflower.storage.summary import FORMAT
from wattflower.storage.versioned_json import read_versioned_json

type Stage = Literal["target", "search", "selection"]
type TrialStatus = Literal["reached", "stopped", "failed"]


class Interval(BaseModel):
    """A mean over the confirmation seeds, and the half-width of its 95% interval."""

    mean: float
    margin: float | None = None
    """Null with one seed."""


class Confirmation(BaseModel):
    """The runs of one configuration on fresh seeds. Costs are modelled, and cover whole runs.

    A run ends at the target, so the costs are lower bounds unless every run reached it.
    """

    runs: list[DirectoryName]
    """One directory in confirmation/ for each seed."""
    reached_count: int
    joules: Interval
    """In the recommendation's scope."""
    sim_seconds: Interval
    bytes: Interval
    battery_share: Interval | None = None
    """The largest fraction of its initial charge that any client spent. Null on mains power."""
    carbon_grams: Interval | None = None
    """Null without `[carbon]`."""
    test_value: Interval | None = Field(
        None, validation_alias=AliasChoices("test_value", "test_accuracy")
    )
    """The target's metric on test data. Null if a run failed."""

    @property
    def is_reached(self) -> bool:
        return self.reached_count == len(self.runs)


class Candidate(BaseModel):
    strategy: str
    """The strategy's name, which is unique among the candidates."""
    full_name: str
    """The algorithm spelled out, such as "federated averaging (FedAvg)"."""
    keeps_data_local: bool
    needs_server: bool
    trials: int
    """The number of search trials."""
    work_limited_trials: int = 0
    """How many of them stopped because they could not win, and were slow to simulate."""
    joules: float | None = None
    """The confirmed mean energy to the target. Null unless every seed reached it."""
    config: dict[str, Any]
    """The complete config of the first confirmation seed, or the untuned one without any."""
    settings: dict[str, Any] = {}
    """The tuned values by dotted key."""
    confirmation: Confirmation | None = None
    """Null if no trial reached the target."""
    rejection: str | None = None
    """The sentence that says why this candidate cannot win. Null if it can."""


class Trial(BaseModel):
    """One run on validation data only. Its energy is optimistic for the trial that is selected."""

    strategy: str
    stage: Stage
    """`target` derives the target, and `selection` repeats the best trials on other seeds."""
    index: int
    """From 0 for each strategy. A selection trial has the index of the trial that it repeats."""
    seed: int
    settings: dict[str, Any]
    metric: MetricName = "accuracy"
    status: TrialStatus
    reason: str | None = None
    """Why it stopped or failed before the target."""
    joules: float = 0
    rounds: int = 0
    trained_samples: int = 0
    cpu_seconds: float = 0
    curve: list[tuple[float, float]] = []
    """The joules spent, and the best validation value of `metric` so far, at each evaluation."""
    final_value: float | None = None
    """The validation value at the last evaluation."""
    constant_value: float | None = None
    """The validation value of a constant prediction on this seed. Only stage `target` has it."""

    @property
    def key(self) -> tuple[str, str, int, int]:
        return self.strategy, self.stage, self.index, self.seed

    @property
    def best_value(self) -> float | None:
        return self.curve[-1][1] if self.curve else None

    @property
    def score_curve(self) -> list[tuple[float, float]]:
        """`curve` with scores, which are values signed so that higher is better."""
        return [(joules, METRICS[self.metric].sign * value) for joules, value in self.curve]

    @property
    def best_score(self) -> float:
        return -inf if self.best_value is None else METRICS[self.metric].sign * self.best_value


class Target(BaseModel):
    metric: MetricName = "accuracy"
    value: float = Field(validation_alias=AliasChoices("value", "accuracy"))
    source: Literal["config", "centralized"]
    centralized_value: float | None = Field(
        None, validation_alias=AliasChoices("centralized_value", "centralized_accuracy")
    )
    """The validation value of the short centralized runs on their worst seed, if they ran."""
    seed_count: int = 1
    """The number of seeds of those runs."""
    trivial_seed_count: int = 0
    """On how many of them a prediction that ignores the inputs meets the target."""
    search_seed: int | None = None
    """The worst seed, on which the search tunes. If null, it tunes on the config's seed."""

    def get_metric(self) -> Metric:
        return METRICS[self.metric]


class Choice(BaseModel):
    """The candidate with the least confirmed energy among those that meet one requirement."""

    strategy: str
    ties: list[str] = []
    """The other such candidates that it is not significantly better than."""


class RecommendationRecord(BaseModel):
    format: int = FORMAT
    winner: Candidate | None
    """The first of `candidates`. Null if every candidate has a `rejection`."""
    ties: list[str] = []
    """The candidates that the winner is not significantly better than."""
    best_local: Choice | None = None
    """The best candidate that keeps data on the clients."""
    best_serverless: Choice | None = None
    candidates: list[Candidate]
    """In ascending order of energy, with the rejected ones last."""
    tuned_fedavg: Candidate
    """It is also in `candidates`, unless the strategies or the constraints exclude it."""
    untuned_fedavg: Candidate
    """FedAvg with the config's settings."""
    target: Target
    scope: Scope
    constraints: dict[str, float | bool] = {}
    """The constraints of `[recommend]` that are set, by key."""
    seeds: list[int]
    """The confirmation seeds, on which no setting was tuned."""
    command: str
    """The shell command that repeats the recommendation."""
    sensitivity: Sensitivity | None = None
    """Null without a winner that has a competitor, or if `recommend.sensitivity` is false."""
    history: list[Trial]

    @classmethod
    def read(cls, directory: Path) -> Self:
        return read_versioned_json(cls, RecommendationDirectory(directory).record)

    def write(self, directory: Path) -> None:
        text = self.model_dump_json(indent=1)
        replace_text(RecommendationDirectory(directory).record, text + "\n")
