"""Assigns the files of a directory to splits, and its images to classes."""

import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from wattflower.data.readers.split_names import detect_splits, is_partition, is_split_name
from wattflower.errors import InputError, format_first_items

HINT = "Rename the files, or set data.train-files, data.validation-files and data.test-files."

#: Each split's files, with the class that each has if it is an image.
type FileGroups = dict[str, dict[Path, str]]
#: A split, and the index of the path component that names it.
type Match = tuple[str, int]


def group_by_pattern(files: list[Path], patterns: Mapping[str, str]) -> FileGroups:
    """Match `patterns` against files or their directories. Held-out splits have priority."""
    directories: dict[str, dict[Path, tuple[str, ...]]] = {}
    patterns = {"train": "*", **patterns}
    for split in filter(patterns.__contains__, ("test", "validation", "train")):
        pattern = Path(patterns[split]).as_posix()
        directories[split] = {
            file: file.parent.parts
            for file in files
            if any(fnmatchcase(file.as_posix(), pattern + tail) for tail in ("", "/*"))
        }
        if not directories[split]:
            raise InputError(f"data.{split}-files is {pattern!r}, which selects no data file.")
        files = [file for file in files if file not in directories[split]]
    return _assign_classes(directories)


def group_by_name(
    files: list[Path], are_images: bool, has_samples: Callable[[Path], bool]
) -> FileGroups:
    """Group by split name. If any file has one, every file that `has_samples` must have one."""
    matches = _match_splits(files, are_images)
    if not matches:
        _reject_unrecognized_names(files, are_images)
        return _assign_classes({"train": {file: file.parent.parts for file in files}})
    if unassigned := next((f for f in files if f not in matches and has_samples(f)), None):
        file, (split, _) = next(iter(matches.items()))
        raise InputError(f"{file} is in the {split} split, but {unassigned} is in none. {HINT}")
    directories: dict[str, dict[Path, tuple[str, ...]]] = {}
    for file, (split, index) in matches.items():
        parts = file.parent.parts
        directories.setdefault(split, {})[file] = parts[index + 1 :] or parts[:index]
    return _assign_classes(directories)


def _match_splits(files: list[Path], are_images: bool) -> dict[Path, Match]:
    # The parent directory of an image is its class, which may be the vehicle `train`.
    components = {file: file.parts[:-2] if are_images else file.parts for file in files}
    splits = detect_splits(name for names in components.values() for name in names)
    shared_depth = _count_shared_parts(file.parts for file in files)
    matches: dict[Path, Match] = {}
    nested_splits: dict[str, dict[str, Path]] = {}
    for file, names in components.items():
        named = [(splits[name], index) for index, name in enumerate(names) if name in splits]
        if named := [match for match in named if match[1] >= shared_depth]:
            matches[file] = named[0]
            if len(named) > 1:
                nested_splits.setdefault(named[0][0], {})[named[1][0]] = file
    for split, nested in nested_splits.items():
        if len(nested) > 1:
            examples = format_first_items(nested.values())
            raise InputError(f"the {split} split has several splits inside it: {examples}. {HINT}")
    if are_images:
        matches = matches or _match_level(files, -2) or _match_level(files, -1)
    # A directory above all files, such as `training_data`, counts only if nothing below it does.
    shared = [name for name in files[0].parts[:shared_depth] if name in splits]
    if shared and not matches:
        _reject_unrecognized_names(files, are_images)
        return dict.fromkeys(files, (splits[shared[-1]], files[0].parts.index(shared[-1])))
    return matches


def _match_level(files: list[Path], level: int) -> dict[Path, Match]:
    """Match `cat/train/1.png` at level -2, and `cat/train_1.png` at level -1."""
    names = {f: f.with_suffix("").parts[level] for f in files if len(f.parts) >= -level}
    splits = detect_splits(names.values())
    is_complete = splits.keys() == set(names.values())
    if not is_partition(splits[name] for name in splits if is_complete or is_split_name(name)):
        return {}
    return {f: (splits[name], len(f.parts) + level) for f, name in names.items() if name in splits}


def _reject_unrecognized_names(files: list[Path], are_images: bool) -> None:
    """Reject files such as `mytrainrows.csv` and `finaltest.csv`, which must not be pooled."""
    names = {name for file in files for name in (file.parts[:-2] if are_images else file.parts)}
    training = {
        name for name in names if re.search("(?<!con)(?<!re)strain|(?<!s)train", name.lower())
    }
    held_out = {name for name in names if re.search("test|valid", name.lower())}
    if training - held_out and held_out - training:
        examples = f"{min(training - held_out)} and {min(held_out - training)}"
        raise InputError(f"{examples} may be different splits. {HINT}")


def _count_shared_parts(paths: Iterable[tuple[str, ...]]) -> int:
    levels = map(set, zip(*paths, strict=False))
    return len(list(takewhile(lambda names: len(names) == 1, levels)))


def _assign_classes(directories: Mapping[str, Mapping[Path, tuple[str, ...]]]) -> FileGroups:
    """Label each file by the first directory in which training paths differ, or else the last."""
    depth = _count_shared_parts(directories.get("train", {}).values())
    return {
        split: {
            file: parts[min(depth, len(parts) - 1)] if parts else ""
            for file, parts in group.items()
        }
        for split, group in directories.items()
    }
