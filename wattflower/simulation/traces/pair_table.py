"""Finds the header and the two node columns of an edge list or a contact file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from wattflower.data.readers.tables import UNNAMED_PREFIX, normalize_column_name
from wattflower.errors import InputError, format_suggestion

#: Names of the two node columns that mark a header even if nodes have the same names.
ENDPOINT_KEYS = (("source", "target"), ("from", "to"), ("src", "dst"), ("u", "v"))
#: Prefixes or suffixes that distinguish the two node columns, in order of precedence.
ENDPOINT_AFFIXES = (*ENDPOINT_KEYS, ("i", "j"), ("1", "2"), ("a", "b"), ("0", "1"))
#: The stem of a node column's name. In `class1,class2` it names an attribute instead.
NODE_STEM = r"(node|vertex|id|name|user|person|participant|device|client|peer|host|tag|[npv]|-)*"
#: The header that pandas gives a row index, when it is saved once and twice.
PANDAS_INDEX_KEY = r"(unnamed:-[\d.]+)?"
INDEX_KEY = r"index|idx|no\.?|(edge|link|contact|row)?-?(id|number)?"
ATTRIBUTE_KEY = (
    r"(.*\W)?(weight|cost|distance|length|capacity|bandwidth|latency|duration|count|value|type|"
    r"rssi|day|date|ms|millis(econds)?|min(ute)?s?|hours?|class|group)\d?(\W.*)?"
)
ENDPOINT_OPTIONS = "topology.source-column and topology.target-column"


@dataclass(frozen=True)
class PairTable:
    cells: pd.DataFrame
    """The data rows. A column without a header is called "column 1", "column 2" and so on."""
    has_header: bool

    @classmethod
    def from_cells(cls, cells: pd.DataFrame, heading_count: int) -> Self:
        """Take the last of the `heading_count` leading rows as the header, unless it is a title."""
        is_used = (cells[heading_count:] != "").any()
        keys = cells.iloc[heading_count - 1].map(normalize_column_name)
        endpoints = _find_endpoint_keys(keys.tolist()) if heading_count else []
        if is_used.any():
            is_used |= keys.isin(endpoints)
        data = cells[heading_count:].loc[:, is_used]
        # A title does not span the data's columns. A row index may lack a name.
        if not (heading_count and (endpoints or keys[is_used].iloc[1:].ne("").all())):
            return cls(data, False)
        keys = keys[is_used].mask(keys == "", keys.index.to_series())
        keys = keys.mask(keys.duplicated(keep=False), keys + " (" + keys.index + ")")
        return cls(data.set_axis(keys.tolist(), axis="columns"), True)

    def get_column(self, name: str, option: str) -> str:
        """Return the column that `name` identifies, by its header or else its 1-based number."""
        columns: list[str] = list(self.cells)
        for column in columns:
            if normalize_column_name(name) == normalize_column_name(column):
                return column
        if name.isdecimal() and 1 <= int(name) <= len(columns):
            return columns[int(name) - 1]
        hint = format_suggestion(name, columns)
        raise InputError(f"{option}: no column is called {name!r}. {hint}")

    def get_candidates(self, excluded: Sequence[str] = ()) -> list[str]:
        """Return the columns whose header marks neither a row index nor an attribute."""
        return [
            column
            for column in self.cells
            if column not in excluded
            and not re.fullmatch(rf"{UNNAMED_PREFIX}\d+|{PANDAS_INDEX_KEY}|{ATTRIBUTE_KEY}", column)
            and not (re.fullmatch(INDEX_KEY, column) and self.cells[column].is_unique)
        ]

    def find_endpoints(self, source: str | None, target: str | None) -> list[str]:
        """Return the two node columns that the options or the header name, or an empty list."""
        if not source and not target:
            return _find_endpoint_keys(list(self.cells))
        if source and target:
            source = self.get_column(source, "topology.source-column")
            target = self.get_column(target, "topology.target-column")
        if not source or not target or source == target:
            raise self.create_error("two different node columns are needed")
        return [source, target]

    def can_start_with_index(self) -> bool:
        """Return whether the first column numbers the rows and the last has no header."""
        if not self.cells.columns[-1].startswith(UNNAMED_PREFIX):
            return False
        values = pd.to_numeric(self.cells.iloc[:, 0], errors="coerce").to_numpy(float)
        return values[0] in (0, 1) and bool((np.diff(values) == 1).all())

    def create_error(self, cause: str, options: str = ENDPOINT_OPTIONS) -> InputError:
        columns = ", ".join(f"{index} ({column})" for index, column in enumerate(self.cells, 1))
        return InputError(f"{cause}. Set {options}, choosing from: {columns}.")


def is_pandas_header(keys: Sequence[str]) -> bool:
    """Return whether `keys` are a row index, then two or more names or 0, 1 and so on."""
    names = [key for key in keys[1:] if key]
    has_index = bool(re.fullmatch(PANDAS_INDEX_KEY, keys[0]))
    return has_index and len(names) > 1 and (names[:2] == ["0", "1"] or not names[0][0].isdigit())


def _find_endpoint_keys(keys: Sequence[str]) -> list[str]:
    if {"0", "1", "2"} <= set(keys):  # pandas' default names only number the columns.
        return []
    pairs = (
        [template.format(affix, stem) for affix in affixes]
        for affixes in ENDPOINT_AFFIXES
        for key in keys
        for template, stem in (
            ("{0}{1}", key.removeprefix(affixes[0])),
            ("{1}{0}", key.removesuffix(affixes[0])),
        )
        if re.fullmatch(NODE_STEM, stem)
    )
    return next((pair for pair in pairs if set(pair) <= set(keys)), [])
