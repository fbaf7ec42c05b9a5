"""The marker with which an option declares the values that `recommend` tries."""

from collections.abc import Sequence
from dataclasses import dataclass

type Value = bool | int | float | str


@dataclass(frozen=True)
class Search:
    """Annotate an option with a range, `Search(1, 8, log=True)`, or `Search(choices=[...])`."""

    min: int | float | None = None
    max: int | float | None = None
    log: bool = False
    """Whether the range is sampled uniformly in the logarithm."""
    choices: Sequence[Value] = ()
    initial: Value | None = None
    """The value of the first trial, if the option is at its default. Unset: that default."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "choices", tuple(self.choices))  # An annotation is hashed.
        if self.choices:
            if self.min is not None or self.max is not None:
                raise ValueError("a search has either choices, or min and max")
        elif self.min is None or self.max is None:
            raise ValueError("a search needs both min and max, or a non-empty list of choices")
        elif self.min > self.max:
            raise ValueError(f"min {self.min} exceeds max {self.max}")
        elif self.log and self.min <= 0:
            raise ValueError(f"min {self.min} should be positive, or log should be false")

    @property
    def bounds(self) -> tuple[float, float]:
        """`min` and `max` of a range."""
        assert self.min is not None
        assert self.max is not None
        return self.min, self.max

    @property
    def is_pinned(self) -> bool:
        return len(set(self.choices or self.bounds)) == 1
