"""Divides the rows of one file by a column that names each row's split."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wattflower.data.dataset import Dataset
from wattflower.data.readers.options import ReaderOptions, require_column
from wattflower.data.readers.split_names import detect_splits, is_partition, is_split_name
from wattflower.data.readers.tables import normalize_column_name
from wattflower.errors import InputError, format_first_items

_SPLIT_COLUMN = re.compile(r"(data-?(set)?-?)?(split|subset|partition|k?-?fold)")
_FLAG_PREFIX = re.compile(r"^(is|in|for)-?")
_BOOLEANS = dict.fromkeys(("1", "1.0", "true", "yes"), True)
_BOOLEANS |= dict.fromkeys(("0", "0.0", "false", "no"), False)
_HINT = "or list it in data.ignore-columns or data.keep-columns."


def find_split_column(columns: Mapping[str, Iterable[Any]], options: ReaderOptions) -> str | None:
    """Search `columns`, which must exclude the label, writer and ignored columns."""
    if options.split_column:
        return require_column("split-column", options.split_column, columns)
    if options.reader_version == 1:
        return None
    candidates = [
        name
        for name, values in columns.items()
        if not options.is_declared_feature(name) and _is_split_column(name, values)
    ]
    if len(candidates) > 1:
        raise InputError(f"{format_first_items(candidates)} assign splits. Set data.split-column.")
    return candidates[0] if candidates else None


def apply_split_column(dataset: Dataset, column: str, values: Iterable[Any], path: Path) -> Dataset:
    row_splits = _decode_splits(column, _decode_strings(values))
    if len(row_splits) != len(dataset.y):
        raise InputError(f"{column} has {len(row_splits):,} values for {len(dataset.y):,} samples.")
    splits = set(row_splits.tolist())
    if len(splits) == 1 and splits <= {"train", *detect_splits(path.parts[-2:]).values()}:
        return dataset  # The file is one split of a directory, and its path names that split.
    if "train" not in splits:
        raise InputError(f"{column} assigns no row to the train split.")
    datasets = {split: dataset.select_rows(row_splits == split) for split in splits}
    return datasets["train"].with_splits(datasets)


def _is_split_column(name: str, values: Iterable[Any]) -> bool:
    if _SPLIT_COLUMN.fullmatch(key := normalize_column_name(name)):
        return True
    if is_split_name(word := _FLAG_PREFIX.sub("", key).removesuffix("-mask")):
        is_flag = set(_decode_strings(values)) <= _BOOLEANS.keys()
        # A column `test` may be a medical result, and `is_valid` a quality check.
        if is_flag and word in (key, "valid", "extra", "dev"):
            raise InputError(f"{key} may assign splits. Set data.split-column to it, {_HINT}")
        if is_flag:
            return True
    first_value = next(iter(values), None)
    if not isinstance(first_value, str | bytes) or not detect_splits(
        _decode_strings([first_value])
    ):
        return False
    return is_partition(detect_splits(_decode_strings(values)).values())


def _decode_splits(column: str, values: list[str]) -> NDArray[np.str_]:
    splits = {value: split for value, split in detect_splits(values).items() if split != "extra"}
    word = _FLAG_PREFIX.sub("", normalize_column_name(column))
    flagged_split = detect_splits([word]).get(word)
    if flagged_split and set(values) <= _BOOLEANS.keys():
        unflagged = "test" if flagged_split == "train" else "train"
        splits = {text: flagged_split if flag else unflagged for text, flag in _BOOLEANS.items()}
    if unknown := sorted(set(values) - splits.keys()):
        raise InputError(
            f"the split column {column} has the values {format_first_items(map(repr, unknown))}. "
            f"Replace them with train, validation or test, {_HINT}"
        )
    return np.array([splits[value] for value in values], str)


def _decode_strings(values: Iterable[Any]) -> list[str]:
    strings = (value.decode() if isinstance(value, bytes) else str(value) for value in values)
    return [text.strip().lower() if text.lower() in _BOOLEANS else text for text in strings]
