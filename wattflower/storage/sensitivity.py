"""The schema of `sensitivity` in recommendation.json. Its field names are stored."""

from typing import Any

from pydantic import BaseModel


class Scenario(BaseModel):
    """The confirmation runs, priced under other constants. Settings are not tuned again."""

    name: str
    """A noun phrase that can follow "with", such as "an LTE network"."""
    settings: dict[str, Any]
    """The overrides that define it, by dotted key."""
    joules: dict[str, float]
    """The mean energy of each candidate, in ascending order."""
    winner: str
    ties: list[str] = []
    """The candidates that `winner` is not significantly better than."""
    approximate: list[str] = []
    """The candidates whose plans were held fixed, although a real run might plan differently."""


class BreakEven(BaseModel):
    """The value of one constant at which the winner stops being the cheapest on average."""

    name: str
    """Such as "idle power"."""
    key: str
    unit: str
    current: float
    """The value in the confirmation runs."""
    limit: float
    """The end of the searched range. The search goes down from `current` if it is lower."""
    value: float | None = None
    """Null if the winner holds as far as `limit`."""
    challenger: str | None = None
    """The candidate that ties with the winner at `value`, and wins beyond it."""
    settings: dict[str, Any] = {}
    """The overrides that give the tie."""
    is_approximate: bool = False
    """Whether real runs at `value` are not known to tie within 2%."""


class Sensitivity(BaseModel):
    winner: str
    """The cheapest candidate under the constants of the confirmation runs."""
    scenarios: list[Scenario]
    break_evens: list[BreakEven]
    omitted: list[str] = []
    """The candidates whose plans depend on their weights, so that they could not be replayed."""
