"""`Dataset`: validated samples, before splitting and partitioning."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wattflower.errors import InputError, format_first_items

if TYPE_CHECKING:
    import pandas as pd

#: Small enough that a block fits in the CPU cache, even as float64.
_BLOCK_VALUE_COUNT = 2**17
#: float32 resolves a variation of this fraction of the magnitude into about 4,000 steps.
_MIN_RELATIVE_VARIATION = 2.0**-12
#: Smaller variations approach float32's underflow.
_MIN_VARIATION = 1e-30
_MAX_FLOAT64_INTEGER = 2**53
_ROW_FIELDS = ("x", "y", "writers", "times", "string_features")


@dataclass(frozen=True, eq=False)
class Dataset:
    """The result of a data function. Only `x` and `y` are required: arrays, tensors or lists."""

    x: NDArray[Any]
    """One feature vector or image per sample. An image's channel axis is first, last or absent."""
    y: NDArray[Any]
    """One class per sample: a string or any integer. For other tasks, a number or a row of them."""
    writers: NDArray[Any] | None = None
    """The writer of each sample. A natural partition assigns one writer to each client."""
    validation: "Dataset | None" = None
    test: "Dataset | None" = None
    """The predefined splits. A split that is None is held out of `x`."""
    class_names: Sequence[str] = ()
    """The names of the labels 0, 1, ..., or of the columns of a two-dimensional `y`."""
    feature_names: Sequence[str] = ()
    """The columns of `x` in a table. If they are named, NaN is a missing value, and is imputed."""
    label_column: str | None = None
    """The column of a table that `y` was read from."""
    times: NDArray[Any] | None = None
    """The time of each sample as a number, for a split by time."""
    string_features: "pd.DataFrame | None" = None
    """The columns of a table that are categories, timestamps or text, with NaN where missing."""
    writer_column: str | None = None

    def __post_init__(self) -> None:
        x = np.asarray(self.x)
        if self.string_features is None or x.size:
            x = convert_inputs(x, allow_missing=len(self.feature_names) > 0 and x.ndim < 3)
        object.__setattr__(self, "x", x)
        object.__setattr__(self, "y", _convert_targets(self.y, len(x), len(self.class_names)))
        if (writers := self.writers) is not None:
            object.__setattr__(self, "writers", _convert_labels(writers, "writers", len(x)))
        if self.times is not None:
            object.__setattr__(self, "times", times := np.asarray(self.times, np.float64))
            if times.shape != (len(x),) or not np.isfinite(times).all():
                raise InputError(f"times must be {len(x):,} finite numbers, one for each sample.")
        for name, split in self.own_splits.items():
            if not isinstance(split, Dataset):
                raise InputError(f"{name} must be a Dataset, not a {type(split).__name__}.")
            _validate_compatible(self, split, f"the training split and the {name} split")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample."""
        return self.x.shape[1:]

    @property
    def own_splits(self) -> dict[str, "Dataset"]:
        splits = {"validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split is not None}

    @property
    def is_table(self) -> bool:
        return len(self.feature_names) > 0 or self.string_features is not None

    @cached_property
    def is_complete(self) -> bool:
        """Whether `x` has no missing value."""
        return not (self.x.dtype.kind == "f" and np.isnan(self.x).any())

    def select_rows(self, mask: NDArray[np.bool_]) -> "Dataset":
        fields = {name: getattr(self, name) for name in _ROW_FIELDS}
        return replace(self, **{n: rows[mask] for n, rows in fields.items() if rows is not None})

    def gather_inputs(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        """Return `x[rows]` in C order. Indexing keeps a transposed layout; `take` copies `x`."""
        inputs = np.empty((len(rows), *self.shape), self.x.dtype)
        for block in iterate_blocks(inputs):
            inputs[block] = self.x[rows[block]]
        return inputs

    def with_splits(self, splits: Mapping[str, "Dataset"]) -> "Dataset":
        """Return a copy that has the `validation` and `test` entries of `splits`."""
        merged = self.own_splits | dict(splits)
        return replace(self, validation=merged.get("validation"), test=merged.get("test"))

    @staticmethod
    def join(datasets: Mapping[str, "Dataset"]) -> "Dataset":
        """Concatenate `datasets`, whose keys identify them in error messages."""
        (first_name, first), *remaining = datasets.items()
        if not remaining:
            return first
        for name, dataset in remaining:
            _validate_compatible(first, dataset, f"{first_name} and {name}")
            if (dataset.writers is None) != (first.writers is None):
                raise InputError(f"only one of {first_name} and {name} names writers.")
        names = [name for name in _ROW_FIELDS if getattr(first, name) is not None]
        parts = {name: [getattr(dataset, name) for dataset in datasets.values()] for name in names}
        return replace(first, **{name: _concatenate_rows(parts[name]) for name in names})


def iterate_blocks(x: NDArray[Any]) -> Iterator[slice]:
    """Yield slices that cover the rows of `x`, so that no operation needs a full copy of it."""
    step = max(1, _BLOCK_VALUE_COUNT // max(1, prod(x.shape[1:])))
    return (slice(start, start + step) for start in range(0, len(x), step))


def needs_float64(magnitude: NDArray[Any], variation: NDArray[Any]) -> NDArray[np.bool_]:
    """Return whether float32 is too coarse for values of `magnitude` that differ by `variation`."""
    threshold: NDArray[np.float64] = abs(magnitude) * _MIN_RELATIVE_VARIATION
    return variation < threshold.clip(min=_MIN_VARIATION)


def count_value_bytes(x: NDArray[Any]) -> int:
    """Return the size of the smallest type that represents all of `x` exactly, up to float32's.

    It depends only on the values, since a CSV file does not declare that its pixels are bytes.
    """
    for dtype in map(np.dtype, ("uint8", "int8", "uint16", "int16", "float16")):
        blocks = (np.nan_to_num(x[rows]) for rows in iterate_blocks(x))
        is_exact = ((block.astype(dtype) == block).all() for block in blocks)
        with np.errstate(over="ignore", invalid="ignore"):
            if x.dtype == dtype or all(is_exact):
                return dtype.itemsize
    return 4


def convert_inputs(x: NDArray[Any], allow_missing: bool) -> NDArray[Any]:
    """Validate `x` and convert it to the format of `Samples.x`, copying only if needed."""
    if x.size == 0:
        raise InputError("there are no samples, or they have no features.")
    if x.dtype.kind not in "biuf":
        raise InputError(f"x must be numeric, but contains {str(x.flat[0])[:40]!r}.")
    x = _move_channels_first(x)
    if x.dtype == np.uint8 or (x.dtype.kind != "f" and x.min() >= 0 and x.max() <= 255):
        return x.astype(np.uint8, copy=False)
    with np.errstate(over="ignore"):
        rounded = x.astype(np.float32, copy=False)
    for rows in iterate_blocks(rounded):
        is_invalid = np.isinf(rounded[rows]) if allow_missing else ~np.isfinite(rounded[rows])
        if is_invalid.any():
            row = rows.start + np.argwhere(is_invalid)[0, 0]
            raise InputError(f"x[{row}] has a missing or infinite value. Impute or remove it.")
    if np.can_cast(x.dtype, np.float32) or not _loses_precision(x, rounded):
        return rounded
    return x.astype(np.float64, copy=False)


def _loses_precision(x: NDArray[Any], rounded: NDArray[np.float32]) -> bool:
    """Return whether `rounded` differs from `x` in a feature or channel that needs float64."""
    axes = (0, *range(2, x.ndim))
    low, high = np.fmin.reduce(x, axes), np.fmax.reduce(x, axes)  # They skip missing values.
    magnitude = np.maximum(abs(low.astype(np.float64)), abs(high.astype(np.float64)))
    is_at_risk = needs_float64(magnitude, high.astype(np.float64) - low)
    for index in np.flatnonzero(is_at_risk & (magnitude > _MAX_FLOAT64_INTEGER)):
        variation = int(high[index]) - int(low[index])
        if x.dtype.kind != "f" and 0 < variation < 16 * np.spacing(magnitude[index]):
            raise InputError(
                f"x[:, {index}] spans {low[index]} to {high[index]}, which float64 cannot resolve. "
                "Subtract an offset from it."
            )
    pairs = ((x[i][:, is_at_risk], rounded[i][:, is_at_risk]) for i in iterate_blocks(x))
    return not all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def _move_channels_first(x: NDArray[Any]) -> NDArray[Any]:
    match x.shape:
        case (_,) | (_, _, _):
            return x[:, None]
        case (_, height, width, 1 | 3 | 4 as channel_count) if channel_count < min(height, width):
            return x.transpose(0, 3, 1, 2)
        case (_, _) | (_, _, _, _):
            return x
    raise InputError(f"x has shape {x.shape}, but a sample must be a feature vector or an image.")


def _convert_targets(values: ArrayLike, sample_count: int, name_count: int) -> NDArray[Any]:
    """Keep a matrix or fractions, which only some tasks accept. Validate the rest as classes."""
    y = np.asarray(values)
    is_numeric = y.dtype.kind in "biuf" and y.ndim > 0 and len(y) == sample_count
    is_matrix = is_numeric and y.ndim == 2 and (y.shape[1] > 1 or name_count == 1)
    if is_numeric and y.dtype.kind == "f" and not np.isfinite(y).all():
        index = tuple(np.argwhere(~np.isfinite(y))[0])
        raise InputError(f"y[{index[0]}] is {str(y[index])!r}, not a finite number.")
    if is_matrix:
        if name_count not in (0, y.shape[1]):
            raise InputError(f"y has {y.shape[1]} columns, but there are {name_count} class_names.")
        return y
    is_float = is_numeric and y.size == sample_count and y.dtype.kind == "f"
    if is_float and ((y != y.round()) | (abs(y) > _MAX_FLOAT64_INTEGER)).any():
        return y.ravel()
    y = _convert_labels(y, "y", sample_count)
    if name_count and len(unnamed := y[~np.isin(y, np.arange(name_count))]):
        raise InputError(f"the label {unnamed[0]} is no index of {name_count} class_names.")
    return y


def _convert_labels(values: ArrayLike, field: str, sample_count: int) -> NDArray[Any]:
    """Validate `values` and convert them to one integer or string per sample."""
    labels = np.asarray(values)
    if labels.shape not in ((sample_count,), (sample_count, 1)):
        raise InputError(f"{field} has shape {labels.shape}, but x has {sample_count:,} samples.")
    labels = labels.ravel()
    if labels.dtype.kind in "biu":
        return labels
    if labels.dtype.kind == "f":
        is_invalid = ~np.isfinite(labels) | (labels != labels.round())
    else:
        # pandas stores strings in object arrays, where a missing value is None, NaN or NA.
        missing_markers = ["", "None", "nan", "<NA>"] if labels.dtype == object else [""]
        labels = np.strings.strip(labels.astype(str))
        is_invalid = np.isin(labels, missing_markers)
    if is_invalid.any():
        row = is_invalid.argmax()
        raise InputError(f"{field}[{row}] is {str(labels[row])!r}, not an integer or a name.")
    return labels.astype(np.int64) if labels.dtype.kind == "f" else labels


def _list_columns(dataset: Dataset) -> list[str]:
    strings = dataset.string_features
    return [*dataset.feature_names, *([] if strings is None else strings.columns)]


def _concatenate_rows(parts: list[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    import pandas as pd

    return pd.concat(parts, ignore_index=True)


def _validate_compatible(first: Dataset, second: Dataset, pair_name: str) -> None:
    columns, other_columns = _list_columns(first), _list_columns(second)
    if (
        retyped := (set(first.feature_names) ^ set(second.feature_names))
        & set(columns)
        & set(other_columns)
    ):
        raise InputError(
            f"{min(retyped)} is numeric in only one of {pair_name}. "
            "Fix its values, or list it in data.categorical-columns."
        )
    if columns != other_columns:
        names = sorted(set(columns) ^ set(other_columns))
        cause = f"only one has {format_first_items(names)}" if names else "their order differs"
        raise InputError(f"{pair_name} need the same columns, but {cause}.")
    if first.shape != second.shape:
        raise InputError(f"{pair_name} have different shapes: {first.shape}, {second.shape}.")
    if first.y.shape[1:] != second.y.shape[1:]:
        raise InputError(f"{pair_name} have different numbers of labels per sample.")
    if len(second.class_names) and list(first.class_names) != list(second.class_names):
        raise InputError(f"{pair_name} have different class_names.")
    has_mixed_dtypes = len(first.shape) == 3 and first.x.dtype != second.x.dtype
    if has_mixed_dtypes and (first.x.max() > 1) != (second.x.max() > 1):
        raise InputError(f"{pair_name} mix the pixel ranges [0, 255] and [0, 1]. Use one range.")
