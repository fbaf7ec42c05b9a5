"""Means over seeds, with 95% Student-t confidence intervals."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import sqrt
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from wattflower.reporting.formatting import format_quantity


@dataclass(frozen=True)
class Mean:
    value: float
    margin: float | None  # None with one seed.
    unit: str = ""

    @classmethod
    def from_values(cls, values: Iterable[float], unit: str = "") -> Self:
        array = np.fromiter(values, np.float64)
        margin = float(compute_margins(array)) if len(array) > 1 else None
        return cls(float(array.mean()), margin, unit)

    def __str__(self) -> str:
        return format_quantity(self.value, self.unit, self.margin)


def compute_margins(values: NDArray[np.float64]) -> Any:
    """Return the interval's half-width along axis 0 of `values`, which needs two or more rows."""
    quantile = scipy.special.stdtrit(len(values) - 1, 0.975)
    return quantile * values.std(axis=0, ddof=1) / sqrt(len(values))
