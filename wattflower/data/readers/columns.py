"""Assigns each column of a table its role, and each feature column its type."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from wattflower.data.readers import tables
from wattflower.data.readers.leakage import is_row_id
from wattflower.data.readers.options import ReaderOptions, is_writer_name, require_column
from wattflower.data.readers.split_column import find_split_column
from wattflower.data.readers.tables import TextTable
from wattflower.errors import InputError, format_first_items, log_warning

#: If a column has one of these names, a column named `y`, `class` or `character` may be a feature.
_OUTCOME = re.compile(
    r"activity|action|category|diagnosis|gesture|outcome|result|species|status|survived"
    r"|(.+-)?(label|target)(-.+)?"
)
_CURRENCY = "([$€£¥] ?)?"
_SIGN = "[+\N{MINUS SIGN}-]?"
_GROUPED_DIGITS = r"\d{1,3}(" + "[.,' \xa0\u202f\u2019]" + r"\d{3})+"
#: It includes notations that are rejected, so that they cause an error and are not categories.
_NUMERAL = (
    rf"\(?{_SIGN}{_CURRENCY}{_SIGN}((\d+|{_GROUPED_DIGITS})([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?"
)
_NUMBER = rf"{_NUMERAL} ?[%$€£¥)-]?|(?i:true|false|[+-]?inf(inity)?)"
_QUANTITY = rf"{_NUMERAL} ?[a-zA-Z°µ][a-zA-Z/]{{0,4}}"
#: Up to this count, values such as 4G and 5G are categories and not numbers with a unit.
_MAX_QUANTITY_CATEGORIES = 20
_SAMPLE_SIZE = 1000
#: With fewer values, a column named `device` is a type of device, and so a feature.
_MIN_DEVICE_COUNT = 10


@dataclass(frozen=True)
class ColumnRoles:
    labels: list[str]
    features: list[str]
    writer: str | None
    split: str | None
    time: str | None


def assign_roles(table: TextTable, path: Path, options: ReaderOptions) -> ColumnRoles:
    columns = list(table.cells)
    labels = options.find_label_columns(columns)
    writer = options.find_writer_column(columns) or _find_subject_column(table, labels, options)
    time = options.time_column and require_column("time-column", options.time_column, columns)
    for name in options.categorical_columns:
        require_column("categorical-columns", name, options.drop_ignored(columns))
    features = [name for name in options.drop_ignored(columns) if name not in labels]
    if writer in features and not options.is_categorical(writer):
        features.remove(writer)
    for name in options.keep_columns:
        require_column("keep-columns", name, features)
    if split := find_split_column({name: table.cells[name] for name in features}, options):
        features.remove(split)
    if options.text_column:
        text = require_column("text-column", options.text_column, features)
        others = [name for name in features if name not in (text, time)]
        _warn_dropped(path, others, "because a text model reads only data.text-column")
        features = [text]
    else:
        row_ids = [name for name in features if is_row_id(name, options)]
        writer_ids = [name for name in features if _is_writer_column(table, name, options)]
        _warn_dropped(path, row_ids, "as row ids")
        _warn_dropped(path, writer_ids, "because they identify a writer")
        features = [name for name in features if name not in row_ids + writer_ids]
    if not options.label_column and options.reader_version > 1:
        _validate_inferred_label(labels[0], [n for n in columns if n in (*labels, *features)])
    if unnamed := [name for name in features if name.startswith(tables.UNNAMED_PREFIX)]:
        row = (table.cells[unnamed[0]] != "").idxmax()
        raise InputError(f"row {row} has a value in {unnamed[0]}, which the header does not name.")
    return ColumnRoles(labels, features, writer, split, time)


def list_string_columns(
    table: TextTable, features: Sequence[str], options: ReaderOptions
) -> list[str]:
    """Return the `features` that are categories, timestamps or text."""
    if options.text_column:
        return list(features)
    if not options.allows_raw_values:
        return []
    return [
        name
        for name in features
        if options.is_categorical(name)
        or (name.endswith("-id") and not options.is_declared_feature(name))
        or not is_numeric(table.cells[name])
    ]


def is_numeric(cells: pd.Series) -> bool:
    """Return whether at least half of the values are numbers. The others are then errors."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return False
    if pd.api.types.is_numeric_dtype(cells):
        return True
    sample = cells.iloc[:: 1 + len(cells) // _SAMPLE_SIZE]
    if cells.dtype == "str" and sample.notna().all() and tables.cast_to_floats(sample) is not None:
        return True
    sample = _drop_missing(sample)
    sample = sample if len(sample) else _drop_missing(cells).head(_SAMPLE_SIZE)
    is_number, is_quantity = sample.str.fullmatch(_NUMBER), sample.str.fullmatch(_QUANTITY)
    if (
        sample[is_quantity].nunique() > _MAX_QUANTITY_CATEGORIES
        or sample[is_quantity].str.contains(r"\d[.,]\d").any()
    ):
        is_number |= is_quantity
    return bool(2 * is_number.sum() >= len(sample))


def _warn_dropped(path: Path, names: list[str], reason: str) -> None:
    if names:
        log_warning(f"{path}: these columns are dropped {reason}: {format_first_items(names)}.")


def _drop_missing(cells: pd.Series) -> pd.Series:
    strings = cells.astype(str).dropna()
    return strings[~strings.str.lower().isin(tables.MISSING_NUMBERS)]


def _is_writer_column(table: TextTable, name: str, options: ReaderOptions) -> bool:
    is_device_type = name == "device" and table.cells[name].nunique() < _MIN_DEVICE_COUNT
    return is_writer_name(name, options) and not is_device_type


def _find_subject_column(table: TextTable, labels: list[str], options: ReaderOptions) -> str | None:
    """Return a column such as `subject` or `device_id`, if each writer has 2 rows on average."""
    candidates = (
        name
        for name in options.drop_ignored(list(table.cells))
        if _is_writer_column(table, name, options)
        and name not in labels
        and 2 * table.cells[name].nunique() <= len(table.cells)
    )
    # A person may own several devices, so the person is the safer unit to hold out.
    return min(candidates, key=lambda name: name.startswith("device"), default=None)


def _validate_inferred_label(label: str, columns: list[str]) -> None:
    """Reject a `label` that may be a feature. `columns` has it and the features, in file order."""
    if label in ("label", "labels", "target"):
        return
    outcomes = [name for name in columns if _OUTCOME.fullmatch(name)]
    is_axis = len(columns) > 2 and not {"x", "z"}.isdisjoint(columns)
    if outcomes or (label == "y" and (is_axis or label in columns[1:-1])):
        alternatives = outcomes or [name for name in reversed(columns) if name != label]
        raise InputError(
            f"{label} may be a feature or the label. Set data.label-column to it, "
            f"or to another column: {format_first_items(alternatives)}."
        )
