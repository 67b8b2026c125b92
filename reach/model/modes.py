"""Modes become one more state, which holds the number of the current mode, and `where` chains on it.

Every test of that state is half a unit away from switching, so rounding never decides one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

from reach.errors import InputError, suggestion
from reach.expression import ZERO, Expr, apply, name, number
from reach.expression.conditions import Comparison
from reach.model.events import Event

MODE = "(mode)"  # no user can write this name. A compared scenario's is "NAME.(mode)"
CERTAIN = number(10**300)  # the robustness of mode(NAME)
_HALF = Fraction(1, 2)


class Mode(NamedTuple):
    """Equations that are laid over the system's while a run is in this mode.

    Attributes:
        dynamics: Derivatives, by state.
        definitions: Expressions, by name.

    Examples:
        >>> tank = reach.System(
        ...     {},
        ...     modes={"filling": reach.Mode({"level": 1}), "full": reach.Mode()},
        ...     start_mode="filling",
        ...     events=[reach.Event(when="level >= 1", to="full")],
        ... )
        >>> reach.flowpipe(tank, {"level": (0, 0.5)}, 2).modes(1.5)
        ['full']
    """

    dynamics: Mapping[str, Any] = {}
    definitions: Mapping[str, Any] = {}


class ModeState(NamedTuple):
    """What the values of a mode state mean: i stands for `names[i]`."""

    names: tuple[str, ...]
    start: int

    def tests(self, state: str) -> dict[str, Expr]:
        """The value of each name `mode(NAME)`: positive in that mode, and negative in the others."""
        prefix = state.removesuffix(MODE)
        return {
            f"{prefix}mode({key})": apply("where", _inside(state, [i]), CERTAIN, -CERTAIN)
            for i, key in enumerate(self.names)
        }


def mode_number(key: str, modes: Sequence[str], where: tuple[str | int, ...]) -> int:
    if key not in modes:
        advice = suggestion(str(key), modes) or f" Add [modes.{key}]."
        raise InputError(f"There is no mode '{key}'.{advice}", where)
    return modes.index(key)


def by_mode(values: Sequence[Expr]) -> Expr:
    """The expression that is `values[i]` in mode i."""

    def between(first: int, last: int) -> Expr:
        if all(value is values[first] for value in values[first:last]):
            return values[first]
        middle = (first + last) // 2
        return apply("where", name(MODE) - (middle - _HALF), between(middle, last), between(first, middle))

    return between(0, len(values))


def without_modes(event: Event, modes: Sequence[str], place: int) -> Event:
    """`to` joins the assignments. `from_` joins the condition or, if it is timed, guards each assignment."""
    if not event.from_ and event.to is None:
        return event
    assignments, when = dict(event.set), event.when
    if event.to is not None:
        assignments[MODE] = number(mode_number(event.to, modes, ("events", place, "to")))
    if event.from_:
        inside = _inside(MODE, [mode_number(key, modes, ("events", place, "from")) for key in event.from_])
        if when:
            when = Comparison(ZERO, inside) & when
        elif event.values_from_trigger:
            # In the other modes it would set each state to its old value, and so undo earlier jumps.
            message = "A timed event cannot have both 'from' and this. Time it with when = \"t >= ...\"."
            raise InputError(message, ("events", place, "values_from_trigger"))
        else:
            assignments = {k: apply("where", inside, value, name(k)) for k, value in assignments.items()}
    return event.replaced(set=assignments, when=when, from_=(), to=None)


def _inside(state: str, numbers: Sequence[int]) -> Expr:
    """1/2 in these modes, and at most -1/2 in the others."""
    return _HALF - reduce(lambda a, b: apply("min", a, b), (abs(name(state) - i) for i in numbers))
