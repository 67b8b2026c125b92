"""The options that several calls share. A time limit and Ctrl-C both end with the best answer so far."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

from reach.deadline import Deadline
from reach.errors import InputError
from reach.pool import waiting_until
from synth.formats.numbers import length_of_time

Progress = Callable[[str], None] | None
TimeLimit = float | Deadline | None


def check_options(gap: float, seed: int = 0) -> None:
    if not (isinstance(gap, Real) and gap >= 0):
        raise InputError("The gap is a share of the margin, 0 or more. Try 0.1.")
    if not (isinstance(seed, Integral) and 0 <= seed < 2**32):
        raise InputError(f"The seed must be a whole number from 0 to {2**32 - 1}.")


def horizon_of(given: Any, usual: Fraction) -> Fraction:
    end = usual if given is None else length_of_time(given)
    if end <= 0:
        raise InputError("The horizon must be above 0.")
    return end


def deadline_of(time_limit: TimeLimit) -> Deadline:
    if isinstance(time_limit, Deadline):
        return time_limit
    if time_limit is not None and not (isinstance(time_limit, Real) and time_limit >= 0):
        raise InputError("The time limit must be a number of seconds, 0 or more.")
    return Deadline(time_limit)


@contextmanager
def stopping(time_limit: TimeLimit) -> Iterator[Deadline]:
    """A deadline that the first Ctrl-C ends too. A second one raises KeyboardInterrupt as usual."""
    deadline = deadline_of(time_limit)
    with waiting_until(deadline), _interrupting(deadline):
        yield deadline


@contextmanager
def _interrupting(deadline: Deadline) -> Iterator[None]:
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or usual is not signal.default_int_handler:
        yield
        return

    def interrupt(*_: Any) -> None:
        deadline.interrupt()
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
