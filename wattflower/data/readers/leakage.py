"""Finds the columns of a table that reveal the label without being measurements."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wattflower.data.dataset import Dataset
from wattflower.data.readers.options import ReaderOptions
from wattflower.errors import InputError

_VERSION_1_ROW_ID = re.compile(r"id|index|column 1|unnamed:-0|--index-level-0--")
#: Row ids, as users, pandas and R name them. In a table sorted by class they reveal the class.
_ROW_ID = re.compile(
    r"(id|idx|index|u?uid|column 1|unnamed:-\d+|--index-level-\d--|level-0|\.\.\.1)(\.\d+)?"
    r"|(row|record|example|instance|observation)[-.]?(id|idx|index|no\.?|nr|num|number|names?)"
)
_POSSIBLE_ID = re.compile(r".*(id|idx|index|key|[-.]no\.?|nr|num|number)|no\.?|row|serial")
_POSSIBLE_LABEL = re.compile(r"(.*-)?(sub)?(label|class|target|category)s?(-.*|\d*)")
#: In fewer rows, a counter or an exact dependence can be a coincidence.
_MIN_ROW_COUNT = 12
#: A counter that starts above this is a timestamp.
_MAX_FIRST_ID = 10**8
#: A feature is a second regression target from the first value on, or from the second if its name
#: shares a word with the target's.
_COPY_CORRELATION, _RELATED_CORRELATION = 0.999, 0.9
_HINT = "List it in data.ignore-columns, or in data.keep-columns if it is a feature."


def is_row_id(column: str, options: ReaderOptions) -> bool:
    pattern = _VERSION_1_ROW_ID if options.reader_version == 1 else _ROW_ID
    return bool(pattern.fullmatch(column)) and not options.is_declared_feature(column)


def reject_leaking_features(dataset: Dataset, options: ReaderOptions) -> None:
    # With data.shape, the columns are pixels.
    if options.reader_version == 1 or options.shape or len(dataset.y) < _MIN_ROW_COUNT:
        return
    y, strings = dataset.y, dataset.string_features
    features = dict(zip(dataset.feature_names, dataset.x.T, strict=True))
    for name, values in features.items():
        has_others = len(features) > 1 or strings is not None
        if has_others and not options.is_declared_feature(name) and _is_counter(name, values):
            raise InputError(f"{name} is a different integer in each row, like a row id. {_HINT}")
    if options.task != "regression" and strings is not None and not options.text_column:
        features |= {name: cells.factorize()[0] for name, cells in strings.items()}
    features = {n: values for n, values in features.items() if not options.is_declared_feature(n)}
    labels = dataset.class_names or [str(dataset.label_column)]
    reject_leak = _reject_correlated if options.task == "regression" else _reject_encodings
    for label, values in zip(labels, y.reshape(len(y), -1).T, strict=True):
        reject_leak(features, label, values)
    for name in features if len(labels) > 1 else ():
        if _POSSIBLE_LABEL.fullmatch(name):
            raise InputError(
                f"{name} has the name of a label, but is not in data.label-column. {_HINT}"
            )


def _reject_encodings(features: Mapping[str, NDArray[Any]], label: str, y: NDArray[Any]) -> None:
    class_indices = pd.factorize(y)[0]
    class_rows = _find_first_rows(class_indices)
    for name, values in features.items():
        values = np.nan_to_num(values, nan=-np.inf)  # So that missing values are equal.
        if _is_function_of(values, class_rows) or (
            _POSSIBLE_LABEL.fullmatch(name)
            and _is_function_of(class_indices, _find_first_rows(values))
        ):
            raise InputError(f"{name} encodes the same information as {label}. {_HINT}")


def _reject_correlated(features: Mapping[str, NDArray[Any]], label: str, y: NDArray[Any]) -> None:
    for name, values in features.items():
        has_related_name = _POSSIBLE_LABEL.fullmatch(name) or _list_words(name) & _list_words(label)
        with np.errstate(invalid="ignore", divide="ignore"):
            correlation = pd.Series(values).corr(pd.Series(y), min_periods=_MIN_ROW_COUNT)
        if abs(correlation) >= (_RELATED_CORRELATION if has_related_name else _COPY_CORRELATION):
            raise InputError(
                f"{name} has a correlation of {correlation:.3f} with {label}, like a second "
                f"target. {_HINT}"
            )


def _list_words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d]{3,}", name))


def _is_counter(name: str, values: NDArray[Any]) -> bool:
    is_consecutive = np.ptp(values) == len(values) - 1 and values.min() < _MAX_FIRST_ID
    if not (is_consecutive or _POSSIBLE_ID.fullmatch(name)):
        return False
    return bool((values % 1 == 0).all()) and len(np.unique(values)) == len(values)


def _find_first_rows(values: NDArray[Any]) -> NDArray[np.intp]:
    """Return, for each row, the index of the first row with the same value."""
    _, first_rows, indices = np.unique(values, return_index=True, return_inverse=True)
    return first_rows[indices]


def _is_function_of(values: NDArray[Any], first_rows: NDArray[np.intp]) -> bool:
    """Return whether `values` is constant within each group, and too varied for coincidence."""
    if (values != values[first_rows]).any():
        return False
    repeats = values[first_rows != np.arange(len(values))]
    frequencies = np.unique(repeats, return_counts=True)[1]
    # The log-probability that independent draws would repeat each group's first value.
    return bool((frequencies * np.log10(frequencies / len(repeats))).sum() < -3)
