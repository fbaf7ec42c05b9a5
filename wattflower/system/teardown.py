"""Ends a command without the teardown of the interpreter and of torch, which takes 0.3 s."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def skip_teardown() -> Iterator[None]:
    """If the block exits with status 0, end the process after its threads and exit handlers.

    No finalizer runs, nor any exit handler that was registered before the block.
    """
    atexit.register(_exit_immediately)  # Handlers run in reverse order.
    try:
        yield
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            require_teardown()
        raise


def require_teardown() -> None:
    """Cancel `skip_teardown`, for code that may rely on a finalizer, such as to flush a file."""
    atexit.unregister(_exit_immediately)


def _exit_immediately() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(0)
