"""Runs an implementation's processes, samples their memory, and terminates all of them."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import Popen

import psutil

_POLL_SECONDS = 0.25
# Reading PSS walks the page tables. This interval limits its cost to 1% of one core.
_INTERVAL_PER_READ_SECOND = 100


class ImplementationError(Exception):
    pass


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    environment: Mapping[str, str] = field(default_factory=dict)


def run_commands(directory: Path, *commands: Command) -> int:
    """Run `commands` concurrently in `directory`, and return their process trees' peak PSS."""
    # Every implementation trains on this host.
    inherited = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    with (directory / "log.txt").open("a") as log:
        processes = [
            Popen(
                command.arguments,
                cwd=directory,
                env={**inherited, **command.environment},
                stdout=log,
                stderr=log,
            )
            for command in commands
        ]
    roots = {psutil.Process(process.pid) for process in processes}
    tracked, peak_bytes, next_read_time = set(roots), 0, 0.0
    try:
        while None in (exit_codes := [process.poll() for process in processes]) and not any(
            exit_codes
        ):
            if time.monotonic() >= next_read_time:
                start_time = time.thread_time()
                tracked |= _find_process_tree(roots, directory)
                peak_bytes = max(peak_bytes, sum(map(_read_pss, tracked)))
                next_read_time = time.monotonic() + _INTERVAL_PER_READ_SECOND * (
                    time.thread_time() - start_time
                )
            time.sleep(_POLL_SECONDS)
    finally:
        _terminate_processes(tracked | _find_process_tree(roots, directory))
    if any(exit_codes):
        raise ImplementationError(read_log_tail(directory))
    return peak_bytes


def read_log_tail(directory: Path) -> str:
    return (directory / "log.txt").read_text(errors="replace")[-3000:]


def _find_process_tree(roots: set[psutil.Process], directory: Path) -> set[psutil.Process]:
    """Include the detached SuperLink, whose command line names its home in `directory`."""
    tree = set(roots)
    for process in psutil.process_iter(["cmdline"]):
        if f"{directory / 'home'}{os.sep}" in " ".join(process.info["cmdline"] or []):
            tree.add(process)
    for process in list(tree):
        with suppress(psutil.NoSuchProcess):
            tree.update(process.children(recursive=True))
    return tree


def _read_pss(process: psutil.Process) -> int:
    with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
        return process.memory_full_info().pss if process.is_running() else 0
    return 0


def _terminate_processes(processes: set[psutil.Process]) -> None:
    for send_signal in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                send_signal(process)
        processes = set(psutil.wait_procs(processes, timeout=5)[1])
