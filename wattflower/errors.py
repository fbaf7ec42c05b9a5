"""User-facing errors and warnings, each one line that names its cause.

The exception types come first, then the context managers that translate other exceptions into
them, then the functions that format messages.
"""

import logging
import os
import site
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from errno import EDQUOT, EFBIG, ENOSPC
from functools import cache
from importlib import metadata
from pathlib import Path
from traceback import walk_tb


class WattflowerError(Exception):
    """An error whose message the command line prints without a traceback."""

    def __str__(self) -> str:
        return escape_text(super().__str__())


class InputError(WattflowerError):
    """An invalid key, name, value or file. It is raised before training starts."""


class RunError(WattflowerError):
    """A failure that stops a run."""


class WorkerLostError(RunError):
    """The process or node of a worker terminated without reporting an error."""


class LocatedError(Exception):
    """A picklable description of an exception in a worker, with its client if that is known."""

    def __init__(self, description: str, client: int | None) -> None:
        super().__init__(description, client)
        self.description, self.client = description, client


@contextmanager
def add_error_context(client: int | None = None) -> Iterator[None]:
    """Translate unexpected exceptions into `LocatedError`, to which the caller adds the round."""
    try:
        yield
    except (WattflowerError, LocatedError):
        raise
    except Exception as error:
        raise LocatedError(format_location(error), client) from error


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Translate any exception into an `InputError` that starts with `source`."""
    try:
        yield
    except Exception as error:  # No parser lists all the exceptions that a corrupt file causes.
        cause = format_error(error).removeprefix(f"{source}: ")
        raise InputError(f"{source}: {cause}") from error


@contextmanager
def translate_disk_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if message := _format_disk_full(error):
            raise RunError(message) from error
        raise


def require_path(path: Path, key: str) -> Path:
    """Return `path` if it exists. The error suggests a name for its first missing component."""
    if path.exists():
        return path
    path = path.absolute()
    directory = next(parent for parent in path.parents if parent.exists())
    missing_name, *remainder = path.relative_to(directory).parts
    match = find_closest_match(missing_name, (entry.name for entry in directory.glob("*")))
    hint = f" Did you mean {directory.joinpath(match, *remainder)}?" if match else ""
    raise InputError(f"{key}: {path} does not exist.{hint}")


def format_error(error: BaseException) -> str:
    """Format `error` as one line, with its type unless it is a `WattflowerError`."""
    text = " ".join(str(error).split())
    return text if isinstance(error, WattflowerError) else f"{type(error).__name__}: {text}"


def format_run_error(error: Exception, round_index: int, client: int | None = None) -> str:
    if message := _format_disk_full(error):
        return message
    if isinstance(error, LocatedError):
        client = error.client
    if client is not None:
        return f"{format_client(client)} failed in round {round_index} {format_location(error)}"
    if isinstance(error, WattflowerError):
        return str(error)
    return f"Round {round_index} failed {format_location(error)}"


def _format_disk_full(error: Exception) -> str | None:
    if isinstance(error, OSError) and error.errno in (ENOSPC, EDQUOT, EFBIG):
        return f"A write failed: {os.strerror(error.errno)}. Free disk space, then resume."
    return None


def format_client(client: int) -> str:
    return f"Client {client}" if client >= 0 else "The cloud"


def format_location(error: Exception) -> str:
    """Format `error` with its innermost frame in user or plugin code, or else in any code."""
    if isinstance(error, LocatedError):
        return error.description
    points = (point for package in metadata.distributions() for point in package.entry_points)
    plugins = {p.module.partition(".")[0] for p in points if p.group.startswith("wattflower.")}
    locations, user_locations = [], []
    for frame, line in walk_tb(error.__traceback__):
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        locations.append(f"{file}:{line}")
        package = module.partition(".")[0]
        # Compiled and generated code have no absolute path.
        is_user_file = Path(file).is_absolute() and not is_installed(file)
        if package in plugins or (is_user_file and package != "wattflower"):
            user_locations.append(locations[-1])
    return f"at {(user_locations or locations)[-1]}. {format_error(error)}"


def is_installed(file: str) -> bool:
    roots = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return file.startswith(roots)


def find_closest_match(name: str, candidates: Iterable[str]) -> str | None:
    by_lowercase = {candidate.lower(): candidate for candidate in candidates}
    matches = get_close_matches(name.lower(), by_lowercase, n=1)
    return by_lowercase[matches[0]] if matches else None


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Suggest the closest of `candidates` to `name`, or else list the first 20."""
    names = list(candidates)
    if match := find_closest_match(name, names):
        return f"Did you mean {match!r}?"
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."


def format_first_items(items: Iterable[object]) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def escape_text(text: str) -> str:
    """Return `text` on one line, with each control character as a Python escape sequence."""
    return text if text.isprintable() else "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    if character.isprintable():
        return character
    return " " if character.isspace() else character.encode("unicode_escape").decode()


def _escape_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = escape_text(record.getMessage()), None
    return True


_logger = logging.getLogger("wattflower")
_logger.addFilter(_escape_record)
log_warning = _logger.warning


@contextmanager
def suppress_repeated_warnings(logged_messages: set[str]) -> Iterator[None]:
    """Drop the warnings that are in `logged_messages`, and add the others to it."""

    def is_new(record: logging.LogRecord) -> bool:
        is_repeated = (message := record.getMessage()) in logged_messages
        logged_messages.add(message)
        return not is_repeated

    _logger.addFilter(is_new)
    try:
        yield
    finally:
        _logger.removeFilter(is_new)


@cache
def log_warning_once(message: str) -> None:
    """Log `message` once per process, since every run of a comparison would repeat it."""
    log_warning(message)
