"""A Ray actor for nodes that may lack this version of wattflower.

This module is pickled by value, and must import nothing from the package.
"""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


class Process:
    def __init__(self, sources: Mapping[str, bytes]) -> None:
        # Ray puts `py_modules` after the driver's directory in sys.path, where a node may have a
        # stale checkout, and cannot upload them after a program has called `ray.init`.
        self._directory = TemporaryDirectory(prefix="wattflower-")
        write_files(sources, Path(self._directory.name))
        sys.path.insert(0, self._directory.name)

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    def create_object(self, factory: Callable[..., Any], *args: Any) -> None:
        self._object = factory(*args)

    def call_object(self, attribute: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._object, attribute)(*args, **kwargs)

    def delete_sources(self) -> None:
        self._directory.cleanup()


def read_files(directory: Path, pattern: str = "*") -> dict[str, bytes]:
    paths = (path for path in directory.rglob(pattern) if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_files(files: Mapping[str, bytes], directory: Path) -> None:
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
