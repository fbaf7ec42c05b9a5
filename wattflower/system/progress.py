"""Progress display: a bar on a terminal, and periodic lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from wattflower.errors import escape_text

type ProgressCallback = Callable[[float, str], None]

_LOG_INTERVAL_SECONDS = 10


@contextmanager
def show_progress(name: str, enabled: bool) -> Iterator[ProgressCallback]:
    """Yield a callback that takes the completed fraction and a status text."""
    if not enabled:
        yield lambda fraction, status: None
        return
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    is_interactive = console.is_terminal or console.is_jupyter
    name_column = TextColumn("{task.description:<14}", markup=False)
    status_column = TextColumn("{task.fields[status]}", markup=False)
    bar = Progress(name_column, BarColumn(16), status_column, console=console)
    name = escape_text(name)
    task = bar.add_task(name, total=1, status="")
    start_time = log_time = time.monotonic()

    def update_progress(fraction: float, status: str) -> None:
        nonlocal log_time
        now = time.monotonic()
        if 0 < fraction < 1:
            remaining_seconds = (now - start_time) * (1 - fraction) / fraction
            status += f"  {timedelta(seconds=round(remaining_seconds))} left"
        bar.update(task, completed=fraction, status=status)
        if not is_interactive and (fraction >= 1 or now > log_time + _LOG_INTERVAL_SECONDS):
            console.print(f"{name}: {status}", soft_wrap=True)
            log_time = now

    with bar if is_interactive else nullcontext():
        yield update_progress
