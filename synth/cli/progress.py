"""Progress on stderr: one line that changes on a terminal, and otherwise a log."""

import logging
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LONGEST_SILENCE = 3.0  # seconds
_LOG_PERIOD, _TERMINAL_PERIOD = 1.0, 0.1  # between two messages of one stage
_LOGGERS = "synth", "reach"


@contextmanager
def showing_progress(quiet: bool) -> Iterator[Callable[[str], None] | None]:
    """A callback for messages of the form "stage: figures". The first of each stage is shown at once.

    A thread repeats the latest one, so that a long step is not taken for a hang.
    """
    if quiet:
        yield None
        return
    display, over = _Display(), threading.Event()

    def keep_showing() -> None:
        while not over.wait(_TERMINAL_PERIOD):
            display.refresh()

    thread = threading.Thread(target=keep_showing, daemon=True)
    thread.start()
    for logger in _LOGGERS:
        logging.getLogger(logger).addHandler(display)
    try:
        yield display.say
    finally:
        over.set()
        thread.join()
        for logger in _LOGGERS:
            logging.getLogger(logger).removeHandler(display)
        display.write("")


class _Display(logging.Handler):
    """Warnings pass through it too, so that they do not run into the changing line."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._terminal = sys.stderr.isatty()
        self._start = self._shown_at = time.monotonic()
        self._text, self._is_new, self._turn = "Working", False, threading.RLock()

    def say(self, text: str) -> None:
        with self._turn:
            next_stage = _stage(text) != _stage(self._text)
            self._text, self._is_new = text, True
            if next_stage:
                self._show()

    def refresh(self) -> None:
        with self._turn:
            period = _LOG_PERIOD if self._is_new else LONGEST_SILENCE
            if time.monotonic() - self._shown_at >= (_TERMINAL_PERIOD if self._terminal else period):
                self._show()

    def emit(self, record: logging.LogRecord) -> None:
        self.write(f"{record.getMessage()}\n")

    def write(self, text: str) -> None:
        with self._turn:
            print("\r\x1b[K" * self._terminal + text, end="", file=sys.stderr, flush=True)

    def _show(self) -> None:
        self._shown_at, self._is_new = time.monotonic(), False
        line = f"[{self._shown_at - self._start:5.1f} s] {self._text}"
        if self._terminal:
            self.write(line[: (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1])
        else:
            self.write(f"{line}\n")


def _stage(text: str) -> str:
    return re.sub(r"[\d,]", "", text.rpartition(":")[0] or text)
