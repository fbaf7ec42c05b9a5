"""A single file that a command writes. Like an output directory, it never replaces another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from wattflower.errors import InputError


def validate_output_file(path: Path, suffixes: Sequence[str]) -> None:
    if path.exists():
        raise InputError(f"out: {path} already exists, and is never overwritten.")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"out: {path} must end in {' or '.join(suffixes)}.")


@contextmanager
def create_output_file(path: Path) -> Iterator[BinaryIO]:
    """Create `path` exclusively, and remove it if the caller fails."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("xb")
        try:
            with file:
                yield file
        except BaseException:
            path.unlink()
            raise
    except OSError as error:
        raise InputError(f"out: cannot write {path}: {error.strerror}.") from error
