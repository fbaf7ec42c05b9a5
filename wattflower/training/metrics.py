"""Metrics that equal scikit-learn's, whose import and input checks would slow each evaluation."""

from collections.abc import Iterable
from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


def compute_mean(values: Array) -> float:
    return float(values.mean(dtype=np.float64))


def compute_f1(correct: Array, actual: Array, predicted: Array) -> Array:
    """Return each class's F1 from its sample counts. It is 0 for a class without samples."""
    scores: Array = 2 * correct / np.maximum(actual + predicted, 1)
    return scores


def compute_macro_auroc(scores: Array, positive_masks: Iterable[Array]) -> float:
    """Average over the columns that have positives and negatives. Return NaN if none does."""
    pairs = zip(scores.T, positive_masks, strict=True)
    areas = [
        _compute_auroc(column, mask) for column, mask in pairs if mask.any() and not mask.all()
    ]
    return compute_mean(np.array(areas)) if areas else nan


def _compute_auroc(scores: Array, is_positive: Array) -> float:
    """Return the probability that a positive outranks a negative. A tie counts as one half."""
    scores = np.ascontiguousarray(scores)
    if scores.min() == scores.max():  # This is the case of a constant predictor.
        return 0.5
    negatives, positives = np.sort(scores[~is_positive]), np.sort(scores[is_positive])
    ranks = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return compute_mean(ranks) / (2 * len(negatives))


def compute_r2(squared_errors: Array, targets: Array) -> float:
    """Average over the columns. A constant column gives 1 if it is predicted exactly, or else 0."""
    if len(targets) < 2:
        return nan
    errors, variances = squared_errors.mean(0), (targets - targets[0]).var(0)
    unexplained = np.divide(errors, variances, out=np.sign(errors), where=variances > 0)
    return compute_mean(1 - unexplained)
