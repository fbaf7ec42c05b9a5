"""Divides the validation split between the evaluator and a strategy's `Scoring`.

A strategy that selected models on the evaluator's samples would outrank others on pure noise. The
division does not depend on the strategy, so all variants are evaluated on the same samples.
"""

import numpy as np
from numpy.typing import NDArray

from wattflower.data.label_encoding import Indices
from wattflower.data.samples import FederatedDataset, Samples


def split_validation(
    dataset: FederatedDataset, max_evaluation_count: int, min_scoring_count: int
) -> tuple[Samples, Samples]:
    """Return the evaluator's samples, and disjoint scoring samples.

    Scoring gets the rest of the split, and at least the lesser of `min_scoring_count` and half.
    """
    validation, overlap = dataset.validation, dataset.window_overlap
    reserved_count = min(min_scoring_count, max(len(validation) - overlap, 0) // 2)
    if (window_indices := dataset.validation_window_indices) is None:
        boundary = min(max_evaluation_count, len(validation) - reserved_count)
        return validation[:boundary], validation[boundary:]

    evaluation_rows = np.arange(min(max_evaluation_count, len(validation)))
    if _find_disjoint_windows(window_indices, evaluation_rows, overlap).sum() < reserved_count:
        reserved_rows = window_indices.argsort()[-reserved_count:]
        is_available = _find_disjoint_windows(window_indices, reserved_rows, overlap)
        evaluation_rows = np.flatnonzero(is_available)[:max_evaluation_count]
    is_scoring = _find_disjoint_windows(window_indices, evaluation_rows, overlap)
    return validation[evaluation_rows], validation[is_scoring]


def _find_disjoint_windows(
    window_indices: Indices, rows: Indices, overlap: int
) -> NDArray[np.bool_]:
    """Return a mask of the windows that share no character with any window in `rows`."""
    excluded = np.sort(window_indices[rows])
    first = excluded.searchsorted(window_indices - overlap)
    return np.equal(first, excluded.searchsorted(window_indices + overlap, "right"))
