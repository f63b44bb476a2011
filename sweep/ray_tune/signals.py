"""The signals that stop a sweep, and a context manager that defers them."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def defer_stop_signals() -> Iterator[None]:
    """Deliver stop signals only after the block, because a partly started Ray cannot shut down.

    Restoring the previous handlers also removes the native handler that Ray installs.
    """
    signal_numbers = STOP_SIGNALS if current_thread() is main_thread() else ()
    pending_signals: list[int] = []
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda received, _: pending_signals.append(received))
        for signal_number in signal_numbers
    }
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
    for pending_signal in pending_signals:
        signal.raise_signal(pending_signal)
