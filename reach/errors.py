"""The one exception that means "the input is at fault"."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message gives the cause and what to write.

    Args:
        message: What the user reads.
        where: The entry at fault, such as ("dynamics", "x"), so that a file reader can add the line.

    Examples:
        >>> try:
        ...     synth.Problem(horizon=1, initial={"level": 1}, dynamics={"level": "-levle"})
        ... except synth.InputError as error:
        ...     print(error)
        dynamics.level: 'levle' is not defined. Did you mean 'level'?
    """

    def __init__(self, message: str, where: tuple[str | int, ...] = ()) -> None:
        super().__init__(message)
        self.where = where


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known word, or nothing."""
    by_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_case, n=1)
    return f" Did you mean '{by_case[close[0]]}'?" if close else ""
