"""Encodes the names of classes, writers or nodes as zero-based indices."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wattflower.errors import InputError, format_first_items, log_warning

type Indices = NDArray[np.int64]

NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d\d?)?")
#: Soft hyphens, zero-width spaces, directional marks and byte-order marks.
_INVISIBLE_CHARACTER = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def encode_labels(values: NDArray[Any]) -> tuple[list[str], Indices]:
    """Return the unique normalized names, and the index of each of `values` among them.

    The names are in natural sort order: 2 precedes 10, and "n2" precedes "n10". If all are
    numeric, 1, "1" and "1.0" are one name.
    """
    unique_values, indices = np.unique(values, return_inverse=True)
    normalized = [normalize_name(str(value)) for value in unique_values.tolist()]
    if all(map(NUMBER.fullmatch, normalized)):
        normalized = list(map(_normalize_numeral, normalized))
        names = sorted(dict.fromkeys(normalized), key=Decimal)
    else:
        names = sorted(sorted(set(normalized)), key=_get_natural_sort_key)
    index_by_name = {name: index for index, name in enumerate(names)}
    return names, np.array([index_by_name[name] for name in normalized], np.int64)[indices]


def stack_lists(labels: ArrayLike) -> NDArray[Any]:
    """Return an Arrow list column as a matrix. Other labels are returned unchanged."""
    y = np.asarray(labels)
    is_list_column = y.ndim == 1 and y.dtype == object and len(y) and isinstance(y[0], np.ndarray)
    return np.stack(y.tolist()) if is_list_column else y


def decode_one_hot(labels: ArrayLike) -> NDArray[Any]:
    """Return the class indices of one-hot `labels`. Other labels are returned unchanged."""
    y = stack_lists(labels)
    if y.ndim != 2 or y.shape[1] < 2 or y.dtype.kind not in "biuf":
        return y
    is_invalid = ((y == 1).sum(axis=1) != 1) | ((y != 0).sum(axis=1) != 1)
    if is_invalid.any():
        raise InputError(
            f"the labels have shape {y.shape}, but row {is_invalid.argmax()} is not one-hot. "
            "Each sample needs exactly one class, unless task.name is multilabel or regression."
        )
    return np.asarray(y.argmax(axis=1))


def normalize_name(name: str) -> str:
    """Convert `name` to NFC, collapse its whitespace and remove its invisible characters."""
    return " ".join(normalize("NFC", _INVISIBLE_CHARACTER.sub("", name)).split())


def normalize_category(name: str) -> str:
    """Normalize and fold `name`, so that 01 equals 1.0 and North equals NORTH, but a is not A."""
    if NUMBER.fullmatch(name := normalize_name(name)):
        return _normalize_numeral(name)
    return fold_name(name) if len(name) > 1 else name


def fold_name(name: str) -> str:
    """Fold the case and character width of `name`, and remove spaces and trailing punctuation."""
    folded = normalize("NFKC", name).casefold().replace(" ", "")
    return folded.rstrip(".,;:") or folded


def warn_similar_names(names: Sequence[str], subject: str) -> None:
    """Warn of `names` that are equal when folded: Ann and ann may be one, but xQ and Xq two."""
    keys = list(map(fold_name, names))
    counts = Counter(keys)
    if similar := [name for name, key in zip(names, keys, strict=True) if counts[key] > 1]:
        log_warning(f"{subject} that look alike stay separate: {format_first_items(similar)}.")


def rank_within_groups(groups: Indices) -> Indices:
    """Return, for each element of `groups`, the number of equal elements before it."""
    sizes = np.bincount(groups)
    ranks = np.empty_like(groups)
    starts = np.repeat(sizes.cumsum() - sizes, sizes)
    ranks[groups.argsort(kind="stable")] = np.arange(len(groups)) - starts
    return ranks


def _normalize_numeral(numeral: str) -> str:
    return str(int(value)) if (value := Decimal(numeral)) == int(value) else numeral


def _get_natural_sort_key(name: str) -> list[str | int]:
    tokens = re.split(r"(\d+)", name.casefold())
    return [int(token) if token.isdecimal() else token for token in tokens]
