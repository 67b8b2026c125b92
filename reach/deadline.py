"""When to stop early and return the best so far."""

import math
import time


class Deadline:
    """A time limit that can also be ended by hand, as Ctrl-C does. Long loops poll `passed`."""

    def __init__(self, seconds: float | None = None) -> None:
        self._end = math.inf if seconds is None else time.monotonic() + seconds
        self.interrupted = False

    def __reduce__(self) -> tuple:
        # Another machine has another clock, so it is sent the time that is left.
        return Deadline, (0.0 if self.interrupted else self._end - time.monotonic(),)

    def interrupt(self) -> None:
        self.interrupted = True

    @property
    def passed(self) -> bool:
        return self.interrupted or time.monotonic() >= self._end

    @property
    def cause(self) -> str:
        return "It was interrupted" if self.interrupted else "The time limit was reached"
