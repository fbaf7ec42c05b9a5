"""Shares work with a forked process, which needs no time to start or to import anything."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO, NoReturn

_is_allowed = False


def allow_forking() -> None:
    """Call this only in a process that runs no other program. Forking is safe only on Linux."""
    global _is_allowed
    _is_allowed = sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1


def map_on_two_cores[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map every second item in a child, if allowed. `function` must not use torch.

    If the child fails, this process repeats its items, and so raises their error itself.
    """
    # In the child, a lock that another thread holds would never be released.
    if not _is_allowed or len(items) < 2 or threading.active_count() > 1:
        return list(map(function, items))
    parent_id, (read_fd, write_fd) = os.getpid(), os.pipe()
    with os.fdopen(read_fd, "rb") as reader, os.fdopen(write_fd, "wb") as writer:
        try:
            child_id = os.fork()
        except OSError:  # The limit on processes or memory is reached.
            return list(map(function, items))
        if not child_id:
            reader.close()  # Otherwise writing would block forever once the parent is killed.
            _run_child(function, items[1::2], writer, parent_id)
        try:
            writer.close()
            results = list(map(function, items[::2]))
            try:
                child_results = pickle.load(reader)
            except (EOFError, pickle.UnpicklingError):
                child_results = map(function, items[1::2])
            for index, result in enumerate(child_results):
                results.insert(2 * index + 1, result)
            return results
        finally:
            with suppress(OSError):  # If SIGCHLD is ignored, the kernel has reaped the child.
                os.kill(child_id, signal.SIGKILL)
                os.waitpid(child_id, 0)


def _run_child[T](
    function: Callable[[T], object], items: Sequence[T], writer: BinaryIO, parent_id: int
) -> NoReturn:
    """Skip the remaining items if the parent is killed, and run none of its cleanup code."""
    try:
        pickle.dump([function(item) for item in items if os.getppid() == parent_id], writer)
        writer.flush()
    finally:
        os._exit(0)
