"""Reads .npz: `x`, `y` and optionally `writer`; or `x_train`, `x_test` and so on, as in Keras."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from wattflower.data.dataset import Dataset
from wattflower.data.readers import version_1
from wattflower.data.readers.options import ReaderOptions
from wattflower.data.readers.split_column import apply_split_column, find_split_column
from wattflower.data.readers.split_names import detect_splits, remove_split
from wattflower.data.readers.tables import normalize_column_name
from wattflower.errors import InputError, format_first_items, log_warning

INPUT_NAMES = ("x", "images", "data", "features")

type Archive = Mapping[str, NDArray[Any]]


def read_file(path: Path, options: ReaderOptions) -> Dataset:
    with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
        return parse_arrays(archive, path, options)


def parse_arrays(archive: Archive, path: Path, options: ReaderOptions) -> Dataset:
    keys = _group_keys(archive, options)
    if keys.pop("extra", None):
        log_warning(f"{path}: the extra split is not used.")
    if options.split_column and len(keys) > 1:
        raise InputError("the array names define the splits. Remove data.split-column.")
    splits = {name: _read_split(archive, keys[name], path, options) for name in keys}
    return splits["train"].with_splits(splits)


def _group_keys(archive: Archive, options: ReaderOptions) -> dict[str, dict[str, str]]:
    """Return each split's keys, by their names without the split."""
    splits = detect_splits(archive)
    if options.reader_version == 1:
        splits = {key: split for key in archive if (split := version_1.get_split(key))}
    elif not any(remove_split(key) in INPUT_NAMES for key in splits):
        splits = {}
    groups: dict[str, dict[str, str]] = {"train": {}}
    for key in archive:
        group = groups.setdefault(splits.get(key, "train"), {})
        name = remove_split(key) if key in splits else normalize_column_name(key)
        if name in group and options.reader_version > 1:
            raise InputError(f"{group[name]} and {key} are both {name} of a split. Rename one.")
        group[name] = key
    return groups


def _read_split(
    archive: Archive, keys: dict[str, str], path: Path, options: ReaderOptions
) -> Dataset:
    x_name = next((name for name in INPUT_NAMES if name in keys), None)
    if not x_name:
        raise InputError(f"no input array is named x. The file has: {format_first_items(archive)}.")
    label = options.find_label_column(keys, is_table=False)
    writer = options.find_writer_column(keys)
    x = _read_array(archive, keys[x_name])
    shaped_x, y = (
        options.reshape_inputs(x),
        options.decode_labels(_read_array(archive, keys[label])),
    )
    dataset = Dataset(shaped_x, y, _read_array(archive, keys[writer]) if writer else None)
    unused = [name for name in options.drop_ignored(keys) if name not in (x_name, label, writer)]
    arrays = {}
    for name in unused:
        with suppress(InputError):
            arrays[name] = _read_array(archive, keys[name])
    vectors = {name: array.ravel() for name, array in arrays.items() if array.size == len(x)}
    if column := find_split_column(vectors, options):
        dataset = apply_split_column(dataset, column, vectors[column], path)
        unused.remove(column)
    # Arrays such as `test_indices` or `x_probe` define a split that would be lost.
    split_like = detect_splits(unused).keys() | {
        name
        for name, array in arrays.items()
        if keys[x_name].lower() != x_name and x.ndim > 1 and array.shape[1:] == x.shape[1:]
    }
    if split_like and not column and options.reader_version > 1:
        names = format_first_items(sorted(keys[name] for name in split_like))
        raise InputError(
            f"the split of {names} is ambiguous. Use keys such as "
            "x_train, y_train, x_test and y_test, or set data.ignore-columns."
        )
    if unused:
        names = format_first_items(keys[name] for name in unused)
        log_warning(f"{path}: these arrays are not used: {names}.")
    return dataset


def _read_array(archive: Archive, key: str) -> NDArray[Any]:
    try:
        return archive[key]
    except ValueError as error:
        raise InputError(
            f"{key} is corrupt or contains Python objects, which are never unpickled. "
            "Save it as numbers or with .astype(str)."
        ) from error
