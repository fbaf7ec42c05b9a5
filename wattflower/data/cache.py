"""The download cache. An entry is created by one atomic rename, so it is never partial."""

import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from wattflower.config.options import resolve_path
from wattflower.errors import InputError, format_error, log_warning

#: Takes a temporary directory for the downloaded files, and returns their decoded content.
type Downloader[T] = Callable[[Path], T]


def get_entry_path(name: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "wattflower")
    return resolve_path(Path(os.environ.get("WATTFLOWER_CACHE") or default), Path()) / name


def load_entry[T](
    name: str, download: Downloader[T], save: Callable[[T, Path], None], load: Callable[[Path], T]
) -> T:
    """Load the entry `name`. On a cache miss, first create it with `download` and `save`."""
    if not (path := get_entry_path(name)).exists():
        try:
            _create_entry(path, download, save)
        except OSError as error:
            raise InputError(
                f"cannot write to {path.parent}. Set WATTFLOWER_CACHE to a writable directory. "
                f"{format_error(error)}"
            ) from error
    try:
        return load(path)
    except Exception as error:
        raise InputError(f"{path} is damaged. Delete it to download {name} again.") from error


def _create_entry[T](path: Path, download: Downloader[T], save: Callable[[T, Path], None]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f"{path.name}.partial-", dir=path.parent) as directory:
        log_warning(f"Downloading {path.name} to {path.parent}.")
        try:
            content = download(Path(directory))
        except Exception as error:
            raise InputError(
                f"cannot download {path.name}. Check the network, or set data.path to a local "
                f"copy. {format_error(error)}"
            ) from error
        save(content, temporary_path := Path(directory, "decoded"))
        try:
            temporary_path.rename(path)
        except OSError:
            if not path.exists():  # Otherwise another process finished the same download first.
                raise
