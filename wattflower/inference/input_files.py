"""Reads the files that `predict` takes. Unlike those of training, they need no labels."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wattflower.data.preprocessing import TablePreprocessor
from wattflower.data.readers import dispatch, images, tables
from wattflower.errors import InputError, format_first_items, format_suggestion
from wattflower.storage.model_metadata import ModelMetadata

#: The column of texts that come without a table, unless the model was trained on another.
TEXT_COLUMN = "text"
_ARRAY_SUFFIXES = (".npy", ".npz", ".mat")
_TABLE_READERS = ("delimited", "workbook", "parquet")


class FileInputs(NamedTuple):
    values: pd.DataFrame | NDArray[Any]
    records: pd.DataFrame
    """What identifies each sample in the output: its cells, its file or its index."""


def read_inputs(path: Path, metadata: ModelMetadata, sheet: str | None) -> FileInputs:
    suffix = dispatch.get_suffix(path)
    if sheet and suffix not in tables.WORKBOOK_SUFFIXES:
        raise InputError("sheet applies only to a workbook.")
    if path.is_dir() or suffix in images.SUFFIXES:
        return read_images(_list_images(path) if path.is_dir() else [path], metadata)
    if suffix not in (*_ARRAY_SUFFIXES, *dispatch.READERS) or suffix == ".json":
        suffixes = [s for s, reader in dispatch.READERS.items() if reader in _TABLE_READERS]
        choices = [*suffixes, *_ARRAY_SUFFIXES, ".png", ".jpg"]
        raise InputError(f"suffix {suffix!r} is unsupported. {format_suggestion(suffix, choices)}")
    if path.stat().st_size == 0:
        raise InputError("the file is empty.")
    if suffix in _ARRAY_SUFFIXES:
        array = _read_array(path, suffix)
        return FileInputs(array, pd.DataFrame({"index": range(len(array))}))
    if metadata.preprocessor:
        cells = _read_table(path, metadata.preprocessor, sheet)
    elif metadata.text and suffix == ".txt":
        cells = _read_lines(path, TEXT_COLUMN)
    elif metadata.text:
        raise InputError("a text model takes a .txt file with one text per line.")
    elif suffix == ".parquet" and metadata.takes_images:
        return _read_parquet_images(path, metadata)
    else:
        raise create_unnamed_features_error(metadata)
    return FileInputs(cells, cells)


def read_images(paths: Sequence[Path], metadata: ModelMetadata) -> FileInputs:
    names = pd.Index(map(str, paths), name="file")
    return FileInputs(decode_images(paths, metadata), names.to_frame())


def decode_images(sources: Sequence[images.Source], metadata: ModelMetadata) -> NDArray[Any]:
    if not metadata.takes_images or metadata.input_shape[0] not in (1, 3):
        raise InputError("the model was not trained on greyscale or RGB images.")
    return images.decode_images(sources, metadata.input_shape)


def create_unnamed_features_error(metadata: ModelMetadata) -> InputError:
    shape = ", ".join(map(str, metadata.input_shape))
    return InputError(
        "the model's file has no column names, since it was trained on arrays or images, or by an "
        f"earlier release. Pass {'images, or ' if metadata.takes_images else ''}an array of shape "
        f"(samples, {shape}), as in a .npy file."
    )


def _list_images(directory: Path) -> list[Path]:
    files = dispatch.iterate_files(directory)
    if not (paths := [file for file in files if file.suffix.lower() in images.SUFFIXES]):
        raise InputError("the directory contains no images. For a table, name its file.")
    return paths


def _read_table(path: Path, preprocessor: TablePreprocessor, sheet: str | None) -> pd.DataFrame:
    """A file of one column has no separator to detect, and its texts may contain any."""
    column, suffix = preprocessor.input_columns[0], dispatch.get_suffix(path)
    if len(preprocessor.input_columns) == 1 and dispatch.READERS[suffix] == "delimited":
        with tables.open_text(path) as file:
            fields = re.split(r"[\t;|,]", file.readline().replace('"', ""))
            keys = list(map(tables.normalize_column_name, fields))
            if keys == [column]:
                options = {"sep": "\0", "dtype": str, "na_filter": False}
                return pd.read_csv(file, names=keys, **options).rename(index=lambda i: i + 2)
        if preprocessor.text_column and suffix == ".txt" and column not in keys:
            return _read_lines(path, column)
    return preprocessor.read_table(path, sheet)


def _read_lines(path: Path, column: str) -> pd.DataFrame:
    """Return the non-empty lines, indexed by line number. Their spaces are data."""
    with tables.open_text(path) as file:
        lines = {number: line.rstrip("\r\n") for number, line in enumerate(file, 1)}
    return pd.DataFrame({column: {number: line for number, line in lines.items() if line}})


def _read_array(path: Path, suffix: str) -> NDArray[Any]:
    from wattflower.data.readers.npz import INPUT_NAMES

    def select_name(names: Sequence[str]) -> str:
        matches = [name for name in names if name.lower() in INPUT_NAMES] or names
        if len(matches) != 1:
            raise InputError(f"name one array x. The file has: {format_first_items(names)}.")
        return matches[0]

    if suffix == ".mat":
        from scipy.io import loadmat

        arrays = loadmat(path)
        x = np.asarray(arrays[select_name([name for name in arrays if not name.startswith("__")])])
        return x.transpose(3, 2, 0, 1) if x.ndim == 4 else x
    with path.open("rb") as file:
        stored = np.load(file, allow_pickle=False)
        return np.asarray(stored[select_name(stored.files)] if suffix == ".npz" else stored)


def _read_parquet_images(path: Path, metadata: ModelMetadata) -> FileInputs:
    from pyarrow.parquet import ParquetFile

    from wattflower.data.readers.parquet import is_image_type, list_encoded_images

    table = ParquetFile(path).read()
    columns = [field.name for field in table.schema if is_image_type(field.type)]
    if len(columns) != 1:
        raise InputError(f"it has {len(columns)} columns of encoded images, but needs one.")
    records = table.drop_columns(columns).to_pandas(ignore_metadata=True)
    pixels = decode_images(list_encoded_images(table[columns[0]]), metadata)
    return FileInputs(pixels, records.reindex(range(len(pixels))))
