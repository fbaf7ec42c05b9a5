"""Encodes the labels of all splits as the targets of a task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wattflower.data.dataset import Dataset
from wattflower.data.label_encoding import Indices, encode_labels, warn_similar_names
from wattflower.data.normalization import compute_statistics
from wattflower.data.samples import Scaling
from wattflower.errors import InputError, format_first_items, log_warning

#: Up to this count, classes of a single sample may be intended, as in a small example file.
MAX_UNCHECKED_CLASS_COUNT = 100
NUMERIC_TASKS = ("regression", "multilabel")
REGRESSION_HINT = "To predict a quantity, set task.name to regression."
_QUANTILE_COUNT = 10


@dataclass(frozen=True)
class Targets:
    names: tuple[str, ...]
    """The name of each output of the network."""
    values: Mapping[str, NDArray[Any]]
    """By split: class indices, or (samples, outputs) in the user's units."""


def encode_targets(splits: Mapping[str, Dataset], task: str) -> Targets:
    if task not in NUMERIC_TASKS:
        return _encode_classes(splits)
    values = {name: convert_numeric_targets(split, task) for name, split in splits.items()}
    return Targets(list_output_names(splits["train"]), values)


def convert_numeric_targets(dataset: Dataset, task: str) -> NDArray[np.float64]:
    try:
        y = dataset.y.astype(np.float64).reshape(len(dataset.y), -1)
    except ValueError as error:
        raise InputError(f"task.name is {task}, which needs numeric labels: {error}.") from error
    if task == "multilabel" and len(invalid := y[~np.isin(y, (0, 1))]):
        raise InputError(f"task.name is multilabel, but a label is {invalid[0]:g}, not 0 or 1.")
    return y


def list_output_names(dataset: Dataset) -> tuple[str, ...]:
    if dataset.y.ndim == 1:
        return (dataset.label_column or "y",)
    return tuple(map(str, dataset.class_names)) or tuple(f"y{i}" for i in range(dataset.y.shape[1]))


def fit_target_scaling(y: NDArray[np.float64], names: tuple[str, ...]) -> Scaling:
    return create_target_scaling(*compute_statistics(y, "standard"), names)


def create_target_scaling(mean: NDArray[Any], std: NDArray[Any], names: tuple[str, ...]) -> Scaling:
    if not std.all():
        raise InputError(
            f"every training sample has {mean[std.argmin()]:g} as its {names[std.argmin()]}, "
            "so there is nothing to learn."
        )
    return Scaling(mean, std)


def standardize_targets(y: NDArray[Any], scaling: Scaling | None) -> NDArray[Any]:
    """Return `y` in the format of `Samples.y`."""
    if y.ndim == 1:
        return y
    return ((y - scaling.offset) / scaling.scale if scaling else y).astype(np.float32)


def count_label_bytes(task: str, output_count: int) -> int:
    """Return the upload size of a label: a byte per class, float32 targets, or a bit per label."""
    return {"regression": 4 * output_count, "multilabel": -(-output_count // 8)}.get(task, 1)


def assign_strata(y: NDArray[Any]) -> Indices:
    """Return the classes of label-skewed partitions: combinations of 0 and 1, or else deciles."""
    if y.ndim == 1:
        return y
    if np.isin(y, (0, 1)).all():
        return np.unique(y, axis=0, return_inverse=True)[1].ravel()
    edges = np.quantile(y[:, 0], np.arange(1, _QUANTILE_COUNT) / _QUANTILE_COUNT)
    return np.asarray(np.searchsorted(edges, y[:, 0]), np.int64)


def validate_classes(dataset: Dataset) -> None:
    y = dataset.y
    if y.ndim > 1:
        raise InputError(
            f"y has shape {y.shape}, but a sample has one class. "
            "For several labels, set task.name to multilabel or regression."
        )
    if y.dtype.kind == "f" and (is_fraction := y != y.round()).any():
        row = is_fraction.argmax()
        raise InputError(
            f"y[{row}] is {str(y[row])!r}, not an integer or a name. {REGRESSION_HINT}"
        )


def _encode_classes(splits: Mapping[str, Dataset]) -> Targets:
    for split in splits.values():
        validate_classes(split)
    names, indices = encode_labels(np.concatenate([split.y for split in splits.values()]))
    ends = np.cumsum([len(split.y) for split in splits.values()])
    y = dict(zip(splits, np.split(indices, ends[:-1]), strict=True))
    if len(names) < 2:
        raise InputError(f"every sample has the label {names[0]!r}, so there is nothing to learn.")
    if len(names) > max(len(indices) / 2, MAX_UNCHECKED_CLASS_COUNT):
        raise InputError(
            f"{len(indices):,} samples have {len(names):,} different labels "
            f"({format_first_items(names)}). Labels must be classes, not measurements or row ids. "
            + REGRESSION_HINT
        )
    train = splits["train"]
    # A table's reader rejects this. Arrays may come from code that predates regression.
    is_unnamed = train.y.dtype.kind in "iu" and not len(train.class_names)
    if is_unnamed and len(names) > MAX_UNCHECKED_CLASS_COUNT:
        log_warning(f"The {len(names):,} different numeric labels are classes. {REGRESSION_HINT}")
    warn_similar_names(names, "Labels")
    train_labels, held_out_labels = set(np.unique(y["train"])), set(np.unique(indices[ends[0] :]))
    if unseen_labels := sorted(held_out_labels - train_labels):
        unseen_names = format_first_items(names[label] for label in unseen_labels)
        if train_labels.isdisjoint(held_out_labels):
            raise InputError(f"the training split has none of the held-out labels: {unseen_names}.")
        log_warning(f"These held-out labels are not in the training split: {unseen_names}.")
    if len(train.class_names):
        names = [str(train.class_names[int(name)]) for name in names]
    return Targets(tuple(names), y)
