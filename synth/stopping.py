"""Time limits and Ctrl-C, which both end a search with the best answer so far."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from reach.deadline import Deadline
from reach.errors import InputError

TimeLimit = float | Deadline | None


def deadline_of(time_limit: TimeLimit) -> Deadline:
    if isinstance(time_limit, Deadline):
        return time_limit
    if time_limit is not None and not time_limit >= 0:
        raise InputError("The time limit must be a number of seconds, 0 or more.")
    return Deadline(time_limit)


@contextmanager
def stopping(time_limit: TimeLimit) -> Iterator[Deadline]:
    """A deadline that the first Ctrl-C ends too. A second one raises KeyboardInterrupt as usual."""
    deadline = deadline_of(time_limit)
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or usual is not signal.default_int_handler:
        yield deadline
        return

    def interrupt(*_: Any) -> None:
        deadline.interrupt()
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield deadline
    finally:
        signal.signal(signal.SIGINT, usual)
