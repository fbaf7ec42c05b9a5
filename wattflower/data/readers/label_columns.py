"""Parses the label columns of a table, as `task.name` requires."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wattflower.data.label_encoding import NUMBER, fold_name, normalize_name
from wattflower.data.readers import tables
from wattflower.data.readers.columns import is_numeric
from wattflower.data.readers.options import ReaderOptions
from wattflower.data.readers.tables import TextTable
from wattflower.data.targets import MAX_UNCHECKED_CLASS_COUNT, REGRESSION_HINT
from wattflower.errors import InputError, format_first_items, log_warning

SUMMARY_WORDS = ("total", "totals", "grandtotal", "sum", "average")
#: Up to this count, labels such as 0.5 and 1.5 may be the steps of a rating.
_MAX_FRACTIONAL_CLASS_COUNT = 20


def drop_unlabelled_rows(table: TextTable, labels: list[str], path: Path) -> TextTable:
    is_missing = pd.concat([table.get_strings(name).isna() for name in labels], axis=1).any(axis=1)
    if not is_missing.any():
        return table
    if is_missing.all():
        raise InputError(f"no row has a value in {' and '.join(labels)}.")
    values = format_first_items(map(repr, table.cells.loc[row := is_missing.idxmax(), labels]))
    log_warning(
        f"{path}: rows without a label are dropped: {is_missing.sum():,} of {len(is_missing):,}. "
        f"The first is row {row}, with {values}."
    )
    return TextTable(table.cells[~is_missing], table.separator)


def parse_labels(
    table: TextTable, labels: list[str], path: Path, options: ReaderOptions
) -> NDArray[Any]:
    """Return one class name per row, or else a number per row and label column."""
    if options.task == "regression":
        return table.parse_numbers(labels)
    if options.task == "multilabel":
        words = {"yes": "1", "no": "0"}
        cells = table.cells[labels].apply(lambda c: c.astype(str).str.lower().replace(words))
        y = TextTable(cells).parse_numbers(labels)
        for name, values in zip(labels, y.T, strict=True):
            tables.reject_cells(cells[name], ~np.isin(values, (0, 1)), "is neither 0 nor 1")
        return y
    return _parse_classes(table, labels[0], path, options)


def _parse_classes(
    table: TextTable, column: str, path: Path, options: ReaderOptions
) -> NDArray[np.str_]:
    y, counts = table.parse_strings(column), Counter[str]()
    for name, count in table.cells[column].astype(str).value_counts(sort=False).items():
        counts[normalize_name(name)] += count
    if options.reader_version > 1:
        _reject_spurious_classes(counts, column)
    if options.reader_version > 2 and not options.is_categorical(column):
        has_fractions = any(name.partition(mark)[2].strip("0") for name in counts for mark in ".,")
        limit = _MAX_FRACTIONAL_CLASS_COUNT if has_fractions else MAX_UNCHECKED_CLASS_COUNT
        if len(counts) > limit and is_numeric(table.cells[column]):
            raise InputError(
                f"the label {column} has {len(counts):,} different numbers. {REGRESSION_HINT} "
                "If they are classes, list the column in data.categorical-columns."
            )
    if rare := [name for name, count in counts.items() if count == 1]:
        log_warning(f"{path}: these labels have only one row each: {format_first_items(rare)}.")
    return y


def _reject_spurious_classes(counts: Counter[str], column: str) -> None:
    """Reject a summary row or a rare misspelling of a label, which would become a class."""
    modal_spellings: dict[str, str] = {}
    for name, count in counts.most_common():
        modal = modal_spellings.setdefault(folded := fold_name(name), name)
        if count == 1 and folded in SUMMARY_WORDS:
            raise InputError(f"one row has {name!r} as its {column}. Remove summary rows.")
        # Short labels that differ in case, such as a and A, are characters or codes.
        if len(folded) > 2 and not NUMBER.fullmatch(folded) and counts[modal] >= 5 * count:
            raise InputError(
                f"{column} is {modal!r} in {counts[modal]:,} rows and {name!r} in {count:,}. "
                "Use one spelling, or clearly different names for different classes."
            )
