"""When to stop early and return the best so far."""

import math
import time


class Deadline:
    """A time limit that can also be ended by hand, as Ctrl-C does. Long loops poll `passed`.

    One for a part of some work also passes with the `outer` deadline of the whole.
    """

    def __init__(self, seconds: float | None = None, outer: "Deadline | None" = None) -> None:
        self._end = math.inf if seconds is None else time.monotonic() + seconds
        self._outer, self._interrupted = outer, False

    def __reduce__(self) -> tuple:
        # Another machine has another clock, so it is sent the time that is left.
        return Deadline, (self.remaining,)

    def interrupt(self) -> None:
        self._interrupted = True

    @property
    def interrupted(self) -> bool:
        return self._interrupted or (self._outer is not None and self._outer.interrupted)

    @property
    def remaining(self) -> float:
        """In seconds."""
        own = 0.0 if self._interrupted else max(self._end - time.monotonic(), 0.0)
        return own if self._outer is None else min(own, self._outer.remaining)

    @property
    def passed(self) -> bool:
        return self.remaining == 0

    @property
    def cause(self) -> str:
        return "It was interrupted" if self.interrupted else "The time limit was reached"
