"""A data set."""

import numpy as np
from pydantic import PositiveInt

from wattflower import Dataset


def build_dataset(seed: int, sample_count: PositiveInt = 1000) -> Dataset:
    """Gaussian points in two linearly separable classes."""
    x = np.random.default_rng(seed).normal(size=(sample_count, 8))
    return Dataset(x, np.where(x.sum(axis=1) > 0, "above", "below"))
