"""Loads a data set from a path: selects the files, their reader and their splits."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from wattflower.config.options import normalize_key
from wattflower.data.dataset import Dataset
from wattflower.data.readers import images, split_paths, version_1
from wattflower.data.readers.leakage import reject_leaking_features
from wattflower.data.readers.options import ReaderOptions
from wattflower.data.readers.split_names import detect_splits, is_split_name
from wattflower.data.readers.split_paths import HINT, FileGroups
from wattflower.data.readers.tables import WORKBOOK_SUFFIXES
from wattflower.data.text import Text
from wattflower.errors import (
    InputError,
    format_first_items,
    format_suggestion,
    log_warning,
    prefix_errors,
)

#: The reader module of each suffix. Imported lazily, since scipy.io and pyarrow.parquet are slow.
READERS = {".npz": "npz", ".parquet": "parquet", ".json": "json_files", ".mat": "mat"}
READERS |= dict.fromkeys((".csv", ".tsv", ".txt", ".data", ".dat"), "delimited")
READERS |= dict.fromkeys(WORKBOOK_SUFFIXES, "workbook")
FORMATS = READERS | dict.fromkeys(images.SUFFIXES, "image")
PICKLE_SUFFIXES = (".joblib", ".p", ".pickle", ".pkl", ".pt", ".pth")
_VERSION_3_SUFFIXES = (".data", ".dat", *WORKBOOK_SUFFIXES)
_COLUMN_FIELDS = ("label_column", "writer_column", "split_column", "ignore_columns")
_TABLE_FIELDS = ("keep_columns", "categorical_columns", "time_column", "time_format", "text_column")
_TEXT_FIELDS = ("window", "stride", "least_characters")


def read_dataset(path: Path, options: ReaderOptions, extra: bool = False) -> Dataset | Text:
    """Read a file or a directory. With `extra`, the directory's extra split is the training set."""
    if path.is_dir():
        return _read_directory(path, options, "extra" if extra else "train")
    if extra or options.split_patterns:
        key = "data.extra" if extra else f"data.{min(options.split_patterns)}-files"
        raise InputError(f"{key} selects files in a directory, but {path} is a file.")
    return _read_file(path, options)


def _read_file(path: Path, options: ReaderOptions) -> Dataset | Text:
    with prefix_errors(path):
        suffix = get_suffix(path)
        if suffix in images.SUFFIXES:
            raise InputError(
                "this is a single image. Use a directory with a subdirectory per class."
            )
        if suffix in PICKLE_SUFFIXES:
            hint = "Save the arrays with numpy.savez(path, x=x, y=y)."
            raise InputError(f"a pickle can run code, so it is never unpickled. {hint}")
        if suffix not in READERS:
            raise InputError(
                f"suffix {suffix!r} is unsupported. {format_suggestion(suffix, READERS)}"
            )
        if path.stat().st_size == 0:
            raise InputError("the file is empty.")
        reader = import_module(f"wattflower.data.readers.{READERS[suffix]}")
        dataset: Dataset | Text = reader.read_file(path, options)
        if isinstance(dataset, Text):
            _reject_options(options, ("split_column", "shape", *_TABLE_FIELDS), "text")
        else:
            _reject_options(options, _TEXT_FIELDS, "data other than text")
            if not dataset.is_table:
                _reject_options(options, _TABLE_FIELDS, "data other than tables")
            elif options.shape:
                _reject_options(options, ("categorical_columns",), "a table with data.shape")
        if suffix not in WORKBOOK_SUFFIXES:
            _reject_options(options, ("sheet",), "files other than workbooks")
        if suffix == ".json":
            _reject_options(options, _COLUMN_FIELDS, "JSON")
        return dataset


def _reject_options(options: ReaderOptions, fields: tuple[str, ...], data_type: str) -> None:
    for field in fields:
        if (
            getattr(options, field) != getattr(ReaderOptions(), field)
            and options.reader_version > 1
        ):
            key = normalize_key(field)
            raise InputError(f"data.{key} does not apply to {data_type}. Remove it.")


def _read_directory(directory: Path, options: ReaderOptions, train_split: str) -> Dataset | Text:
    files = [file.relative_to(directory) for file in iterate_files(directory)]
    with prefix_errors(directory):
        groups = _group_files(directory, files, options)
    if not groups.get(train_split):
        available = format_first_items(groups)
        raise InputError(f"{directory} has no {train_split} split, only: {available}. {HINT}")
    used = {name: groups[name] for name in (train_split, "validation", "test") if name in groups}
    if unused := sorted(set(files).difference(*used.values())):
        hint = " data.extra trains on the extra split." if "extra" in groups.keys() - used else ""
        log_warning(f"{directory}: these files are not used: {format_first_items(unused)}.{hint}")

    splits: Mapping[str, Dataset | Text]
    if FORMATS[get_suffix(next(iter(used[train_split])))] == "image":
        splits = _read_images(directory, used, options)
    else:
        splits = {name: _read_shards(directory, list(used[name]), options) for name in used}
    with prefix_errors(directory):
        for name, split in splits.items() if options.reader_version > 1 else ():
            if split.own_splits and (name != train_split or split.own_splits.keys() & splits):
                raise InputError(f"{format_first_items(used[name])} has internal splits. {HINT}")
        dataset: Dataset | Text = _validate_types(splits, options)[train_split].with_splits(splits)
    return dataset


def _group_files(directory: Path, files: list[Path], options: ReaderOptions) -> FileGroups:
    formats = {file: FORMATS[suffix] for file in files if (suffix := get_suffix(file)) in FORMATS}
    if options.reader_version < 3:
        formats = {
            f: name for f, name in formats.items() if get_suffix(f) not in _VERSION_3_SUFFIXES
        }
    if not formats:
        raise InputError(f"it contains no images, and no {', '.join(READERS)} file.")
    # The format with the most bytes is the data, since metadata and previews are smaller.
    sizes: Counter[str] = Counter()
    for file, file_format in formats.items():
        sizes[file_format] += (directory / file).stat().st_size
    [(data_format, _)] = sizes.most_common(1)
    data_files = [file for file in formats if formats[file] == data_format]
    are_images = data_format == "image"
    if options.split_patterns:
        return split_paths.group_by_pattern(data_files, options.split_patterns)
    if options.reader_version == 1:
        return version_1.group_files(data_files, are_images)
    has_samples = partial(_has_samples, directory, options)
    groups = split_paths.group_by_name(data_files, are_images, has_samples)
    skipped = {file.stem: file for file in formats if formats[file] not in (data_format, "image")}
    for name, split in detect_splits(skipped).items():
        if split not in groups and is_split_name(name):
            raise InputError(
                f"{skipped[name]} names the {split} split, but differs in format from "
                f"{data_files[0]}. Convert it, or set data.train-files to exclude it."
            )
    return groups


def _has_samples(directory: Path, options: ReaderOptions, file: Path) -> bool:
    """Return False for auxiliary files, such as a preview image or a list of class names."""
    if FORMATS[get_suffix(file)] == "image":
        return len(file.parts) > 1
    try:
        dataset = _read_file(directory / file, options)
    except InputError:
        return False
    if isinstance(dataset, Text) or dataset.string_features is None:
        return True
    return options.has_numeric_targets or len(np.unique(dataset.y)) < len(dataset.y)


def _read_shards(directory: Path, files: list[Path], options: ReaderOptions) -> Dataset | Text:
    shards = {str(directory / file): _read_file(directory / file, options) for file in files}
    if len(shards) > 1 and (names := [name for name in shards if shards[name].own_splits]):
        raise InputError(f"{names[0]} has internal splits. Use that file, not its directory.")
    joined: Dataset | Text = next(iter(_validate_types(shards, options).values())).join(shards)
    if len(shards) > 1 and isinstance(joined, Dataset) and joined.is_table:
        # A shard with a single class cannot show that a column encodes the class.
        with prefix_errors(directory):
            reject_leaking_features(joined, options)
    return joined


def _validate_types(
    datasets: Mapping[str, Dataset | Text], options: ReaderOptions
) -> Mapping[str, Any]:
    """Return `datasets`, which must agree in type and, if they are images, in bit depth."""
    by_type = {type(dataset): name for name, dataset in datasets.items()}
    if len(by_type) > 1:
        raise InputError(f"{by_type[Text]} contains text, but {by_type[Dataset]} does not.")
    pixels = {n: d.x for n, d in datasets.items() if isinstance(d, Dataset) and d.x.ndim == 4}
    if len({x.dtype for x in pixels.values()}) > 1 and options.reader_version > 1:
        by_depth = {bool(x.max() > 255): name for name, x in pixels.items()}
        if len(by_depth) > 1:
            raise InputError(
                f"{by_depth[True]} has pixels above 255, but {by_depth[False]} has none. "
                "Save all images at one bit depth."
            )
    return datasets


def _read_images(directory: Path, groups: FileGroups, options: ReaderOptions) -> dict[str, Dataset]:
    """Decode all splits together, so that they share a bit depth and a channel count."""
    _reject_options(
        options, (*_COLUMN_FIELDS, *_TABLE_FIELDS, *_TEXT_FIELDS, "sheet"), "a directory of images"
    )
    labels = {directory / f: label for group in groups.values() for f, label in group.items()}
    are_splits = all(map(is_split_name, set(labels.values())))
    if unlabelled := next((f for f, label in labels.items() if are_splits or not label), None):
        raise InputError(f"{unlabelled} has no class. Create a subdirectory for each class.")
    x = images.decode_images(list(labels), options.shape, options.reader_version == 1)
    boundaries = np.cumsum([len(group) for group in groups.values()])[:-1]
    return {
        name: Dataset(pixels, np.array(list(groups[name].values())))
        for name, pixels in zip(groups, np.split(x, boundaries), strict=True)
    }


def iterate_files(directory: Path) -> Iterator[Path]:
    """Yield files recursively in sorted order. Follow symlinks; skip hidden and OS metadata."""
    for entry in sorted(directory.iterdir()):
        if not entry.name.startswith((".", "~$")) and entry.name not in (
            "__MACOSX",
            "Thumbs.db",
            "desktop.ini",
        ):
            yield from iterate_files(entry) if entry.is_dir() else [entry]


def get_suffix(path: Path) -> str:
    """Return the suffix that identifies the format: `.csv` for a compressed `a.csv.gz`."""
    suffix, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    return inner if suffix in (".gz", ".bz2") and READERS.get(inner) == "delimited" else suffix
