"""The split detection of `reader-version = 1`, which runs that started with it need to resume."""

import re
from itertools import pairwise
from pathlib import Path

_SPLITS = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("dev", "val", "valid", "validation"), "validation")
    | dict.fromkeys(("test", "testing"), "test")
    | {"extra": "extra"}
)


def get_split(name: str) -> str | None:
    splits = {_SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLITS}
    return splits.pop() if len(splits) == 1 else None


def group_files(files: list[Path], are_images: bool) -> dict[str, dict[Path, str]]:
    """Return each split's files, with their classes."""
    groups: dict[str, dict[Path, str]] = {}
    for file in files:
        pairs = pairwise(file.parent.parts if are_images else (*file.parts, ""))
        matches = ((split, child) for name, child in pairs if (split := get_split(name)))
        split, label = next(matches, ("unnamed", file.parts[0]))
        groups.setdefault(split, {})[file] = label
    unnamed = groups.pop("unnamed", {})
    return {"train": unnamed} | groups
