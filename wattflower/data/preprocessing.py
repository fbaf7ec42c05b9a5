"""Converts the rows of a table to model inputs. The fitted state is plain JSON."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray
from pydantic import BaseModel

from wattflower.data.label_encoding import normalize_category
from wattflower.data.readers import tables, timestamps
from wattflower.data.readers.tables import TextTable, normalize_column_name
from wattflower.errors import InputError, format_first_items, log_warning, prefix_errors

#: Converts strings to (samples, length) token ids, padded on the right with -1.
type Tokenizer = Callable[[Sequence[str]], NDArray[np.int32]]
type Cycle = Literal["day", "week", "year"]

CYCLE_SECONDS: dict[Cycle, int] = {"day": 86_400, "week": 604_800, "year": 31_556_952}


class NumericColumn(BaseModel):
    name: str
    fill_value: float | None = None
    """The replacement of a missing value. None for a pixel, which must not be missing."""
    has_indicator: bool = False
    """Whether an additional feature is 1 where the value is missing."""


class CategoricalColumn(BaseModel):
    name: str
    categories: list[str]
    """One feature each. The empty string is a missing value. Any other value gives all zeros."""

    @property
    def keys(self) -> list[str]:
        return list(map(normalize_category, self.categories))

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={category or 'missing'}" for category in self.categories]

    def encode(self, strings: pd.Series) -> NDArray[Any]:
        indices = pd.Index(self.keys).get_indexer(normalize_categories(strings))
        return np.asarray(indices[:, None] == np.arange(len(self.categories)))


class TimestampColumn(BaseModel):
    name: str
    time_format: str
    cycles: list[Cycle]
    """A sine and a cosine each. Both are 0 for a missing value."""
    median_seconds: float | None = None
    """If set, Unix time is the last feature, and this replaces a missing value."""

    @property
    def feature_names(self) -> list[str]:
        parts = [f"{cycle}-{wave}" for cycle in self.cycles for wave in ("sin", "cos")]
        parts += [] if self.median_seconds is None else ["seconds"]
        return [f"{self.name}:{part}" for part in parts]

    def encode(self, strings: pd.Series) -> NDArray[Any]:
        seconds = timestamps.parse_timestamps(strings, self.time_format)
        periods = (CYCLE_SECONDS[cycle] for cycle in self.cycles)
        angles = [2 * np.pi * (seconds % period) / period for period in periods]
        features = [np.nan_to_num(wave(angle)) for angle in angles for wave in (np.sin, np.cos)]
        if self.median_seconds is not None:
            features.append(np.nan_to_num(seconds, nan=self.median_seconds))
        return np.column_stack(features)


class TablePreprocessor(BaseModel):
    """Imputes and encodes the columns of a table. `Scaling` applies to the result."""

    numeric: list[NumericColumn] = []
    categorical: list[CategoricalColumn] = []
    timestamps: list[TimestampColumn] = []
    text_column: str | None = None
    """If set, it is the only input."""
    shape: tuple[int, ...] | None = None
    """The shape of a sample, if the columns are its pixels."""

    @property
    def input_columns(self) -> list[str]:
        """The normalized names of the columns that `transform` needs."""
        if self.text_column:
            return [self.text_column]
        return [c.name for c in self.numeric] + [c.name for c in self._encoded_columns]

    @property
    def feature_names(self) -> list[str]:
        names = [column.name for column in self.numeric]
        names += [f"{column.name}:missing" for column in self.numeric if column.has_indicator]
        return names + [name for column in self._encoded_columns for name in column.feature_names]

    @property
    def unscaled_mask(self) -> NDArray[np.bool_]:
        """Marks the features in [-1, 1]. Standardized, a rare indicator would be an outlier."""
        mask = np.arange(len(self.feature_names)) >= len(self.numeric)
        seconds = [f"{column.name}:seconds" for column in self.timestamps]
        return mask & ~np.isin(self.feature_names, seconds)

    @property
    def _encoded_columns(self) -> list[CategoricalColumn | TimestampColumn]:
        return [*self.categorical, *self.timestamps]

    def read_table(self, path: Path, sheet: str | None = None) -> pd.DataFrame:
        """Read the cells of a CSV, workbook or Parquet file, which needs no label column."""
        with prefix_errors(path):
            table = tables.read_any_table(path, set(self.input_columns).intersection, sheet)
            self._require_columns(table.cells)
            table.reject_ambiguous_points([column.name for column in self.numeric])
        return table.cells

    def transform(self, frame: pd.DataFrame, tokenizer: Tokenizer | None = None) -> NDArray[Any]:
        """Return the inputs of raw rows. Columns may be in any order, and others are ignored."""
        cells = frame.rename(columns=lambda name: normalize_column_name(str(name)))
        self._require_columns(cells)
        table = TextTable(cells[self.input_columns])
        if self.text_column:
            assert tokenizer
            return tokenize_texts(table.get_strings(self.text_column), tokenizer)
        numbers = table.parse_numbers([c.name for c in self.numeric], allow_missing=not self.shape)
        strings = {column.name: table.get_strings(column.name) for column in self._encoded_columns}
        if len(self.numeric) > 1 and (is_empty := np.isnan(numbers).all(axis=1)).any():
            rows = format_first_items(frame.index[is_empty])
            log_warning(f"These rows have no numeric value, so all are imputed: {rows}.")
        for column in self.categorical:
            values = set(normalize_categories(strings[column.name]).unique())
            if unseen := sorted(values.difference(column.keys, [""])):
                names = format_first_items(map(repr, unseen))
                log_warning(f"{column.name}: the model has no category {names}.")
        x = self.encode(numbers, pd.DataFrame(strings), np.float64)
        return x.reshape(len(x), *self.shape) if self.shape else x

    def encode(
        self, numbers: NDArray[Any], strings: pd.DataFrame, dtype: DTypeLike
    ) -> NDArray[Any]:
        """Return the features of parsed rows. `numbers` has the columns of `self.numeric`."""
        is_missing = np.isnan(numbers)
        fill_values = np.array([column.fill_value or 0 for column in self.numeric], dtype)
        blocks = [np.where(is_missing, fill_values, numbers)]
        blocks.append(is_missing[:, np.array([c.has_indicator for c in self.numeric], bool)])
        blocks += [column.encode(strings[column.name]) for column in self._encoded_columns]
        return np.concatenate(blocks, 1, np.empty((len(numbers), len(self.feature_names)), dtype))

    def _require_columns(self, cells: pd.DataFrame) -> None:
        if missing := [name for name in self.input_columns if name not in cells]:
            raise InputError(f"the table lacks these columns: {format_first_items(missing)}.")
        if repeated := set(cells.columns[cells.columns.duplicated()]) & set(self.input_columns):
            raise InputError(f"two columns are named {min(repeated)!r}. Rename one.")


def normalize_categories(strings: pd.Series) -> pd.Series:
    """Return the category of each of `strings`, or the empty string for a missing value."""
    indices, values = strings.fillna("").factorize()
    return pd.Series(pd.array([normalize_category(value) for value in values], "str")[indices])


def tokenize_texts(strings: pd.Series, tokenizer: Tokenizer) -> NDArray[np.int32]:
    return tokenizer(strings.fillna("").tolist())
