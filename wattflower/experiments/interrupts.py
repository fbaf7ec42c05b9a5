"""Turns Ctrl-C and SIGTERM into a request to stop after the current round."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from wattflower.errors import log_warning


@contextmanager
def defer_interrupts(stop_event: threading.Event) -> Iterator[None]:
    """Set `stop_event` on the first signal, and raise KeyboardInterrupt on the second."""

    def handle_signal(*_: object) -> None:
        if stop_event.is_set():
            raise KeyboardInterrupt
        stop_event.set()
        log_warning("Stopping after this round. Press Ctrl-C again to stop at once.")

    is_main_thread = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signals}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
