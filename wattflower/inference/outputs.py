"""Converts a network's outputs to predictions in the user's labels or units."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from wattflower.errors import InputError
from wattflower.storage.model_metadata import ModelMetadata

PREDICTION_COLUMN, PROBABILITY_COLUMN = "prediction", "probability"
#: Between the values of a prediction that has several.
SEPARATOR = ";"


def convert_outputs(outputs: Tensor, metadata: ModelMetadata) -> Tensor:
    """Return probabilities, or for regression, float64 values in the user's units."""
    if scaling := metadata.target_scaling:
        offset, scale = torch.tensor([scaling.offset, scaling.scale], dtype=torch.double).unbind()
        return outputs.double() * scale + offset
    return outputs.sigmoid() if metadata.task == "multilabel" else outputs.softmax(-1)


def parse_labels(metadata: ModelMetadata) -> NDArray[Any]:
    """Return the classes as integers or booleans if they were that, and otherwise as strings."""
    labels = metadata.labels
    is_alphabet = metadata.text and not metadata.preprocessor
    if not is_alphabet and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in labels):
        return np.array(list(map(int, labels)))
    return np.array([False, True]) if labels == ("False", "True") else np.array(labels, object)


def build_predictions(
    outputs: Tensor, metadata: ModelMetadata, index: pd.Index, has_probabilities: bool
) -> pd.DataFrame:
    """`has_probabilities` adds a column for each class."""
    if not (is_finite := outputs.isfinite().all(1)).all():
        row = index[int(is_finite.byte().argmin())]
        raise InputError(f"row {row}: the model's output is not finite. A value is far too large.")
    values, names = convert_outputs(outputs, metadata).numpy(), metadata.labels
    columns: dict[str, Any]
    if metadata.task == "regression":
        if len(names) == 1:
            return pd.DataFrame({PREDICTION_COLUMN: values[:, 0]}, index)
        joined = [SEPARATOR.join(map(repr, row)) for row in values.tolist()]
        columns = {PREDICTION_COLUMN: joined} | _name_columns(PREDICTION_COLUMN, names, values)
    elif metadata.task == "multilabel":
        is_positive = (outputs > 0).numpy()
        patterns, rows = np.unique(is_positive, axis=0, return_inverse=True)
        joined = [SEPARATOR.join(np.compress(pattern, names)) for pattern in patterns]
        columns = {PREDICTION_COLUMN: np.array(joined, object)[rows.ravel()]}
        columns |= _name_columns(PREDICTION_COLUMN, names, is_positive.astype(np.int8))
    else:
        labels = parse_labels(metadata)[outputs.argmax(1).numpy()]
        columns = {PREDICTION_COLUMN: labels, PROBABILITY_COLUMN: values.max(1)}
    if has_probabilities:
        columns |= _name_columns(PROBABILITY_COLUMN, names, values)
    return pd.DataFrame(columns, index)


def _name_columns(prefix: str, names: Sequence[str], values: NDArray[Any]) -> dict[str, Any]:
    return {f"{prefix}:{name}": column for name, column in zip(names, values.T, strict=True)}
