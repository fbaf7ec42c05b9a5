"""Reads Flower Labs' Shakespeare: rows of `character_id`, window `x` and next character `y`."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from wattflower.data.label_encoding import normalize_name
from wattflower.data.readers import tables
from wattflower.data.readers.options import ReaderOptions
from wattflower.data.readers.tables import CHUNK_ROWS, normalize_column_name
from wattflower.data.text import Text
from wattflower.errors import InputError, format_first_items, log_warning

_COLUMNS = _ROLE, _X, _Y = ("character-id", "x", "y")
_RULE = (
    "Each x must be the previous x shifted by its y, so that splits can be kept from overlapping"
)

#: A role, consecutive windows of its text, and the next character of each window.
type WindowGroup = tuple[str, Sequence[str], Sequence[str]]


def is_window_table(keys: Collection[str], options: ReaderOptions) -> bool:
    """Return False if another column is the label, which makes `x` and `y` coordinates."""
    return set(_COLUMNS) <= set(keys) and options.list_label_candidates(keys) == [_Y]


def read_window_table(path: Path, options: ReaderOptions) -> Text | None:
    """Return None for any other table. Cells are not stripped, since their spaces are data."""
    with tables.open_text(path) as file:
        for line in islice(iter(file.readline, ""), tables.HEAD_LINE_COUNT):
            # Per line, since the text below the header contains every separator.
            separator = tables.detect_separator([line])
            keys = [normalize_column_name(name.replace('"', "")) for name in line.split(separator)]
            if is_window_table(keys, options):
                names = {keys.index(key): key for key in _COLUMNS}
                chunks = pd.read_csv(
                    file,
                    sep=separator,
                    names=[names.get(index, index) for index in range(len(keys))],
                    index_col=False,
                    dtype=str,
                    na_filter=False,
                    chunksize=CHUNK_ROWS,
                )
                return parse_chunks(chunks, path, options)
    return None


def parse_chunks(chunks: Iterable[pd.DataFrame], path: Path, options: ReaderOptions) -> Text:
    groups = (group for chunk in chunks for group in _group_by_role(chunk))
    return options.create_text(reconstruct_text(groups, path))


def reconstruct_text(groups: Iterable[WindowGroup], path: Path) -> dict[str, str]:
    """Return each role's text. Skip roles with shuffled rows: LEAF's sampling leaves one."""
    texts: dict[str, str] = {}
    errors: dict[str, str] = {}
    row_counts: Counter[str] = Counter()
    for role, x, y in groups:
        prefix = texts.get(role, x[0])
        width = len(prefix) - row_counts[role]
        text = texts[role] = prefix + "".join(y)
        for start, (window, label) in enumerate(zip(x, y, strict=True), row_counts[role]):
            if len(label) != 1 or not window or window != text[start : start + width]:
                errors.setdefault(role, f"sample {start + 1} of {role!r} is {window!r}, {label!r}")
                break
        row_counts[role] += len(x)
    if 2 * sum(row_counts[role] for role in errors) > row_counts.total():
        hint = "Keep all rows in order, with their spaces, and subsample with data.stride."
        raise InputError(f"{next(iter(errors.values()))}. {_RULE}. {hint}")
    if errors:
        log_warning(f"{path}: these roles are left out: {format_first_items(errors)}. {_RULE}.")
    return {role: text for role, text in texts.items() if role not in errors}


def _group_by_role(chunk: pd.DataFrame) -> Iterator[WindowGroup]:
    rows = chunk[list(_COLUMNS)].astype(str).fillna("")
    rows = rows[(rows[_ROLE] + rows[_X]).str.strip() != ""]
    normalized_names = {name: normalize_name(name) for name in rows[_ROLE].unique()}
    for role, role_rows in rows.groupby(rows[_ROLE].map(normalized_names), sort=False):
        yield role, role_rows[_X].tolist(), role_rows[_Y].tolist()
