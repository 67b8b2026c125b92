"""Events as users write them, and the transitions that solvers see."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from reach.errors import InputError
from reach.expression import Expr, expression, number
from reach.expression.conditions import Condition, Rewrite, condition

MAX_JUMPS = 1_000_000
FOREVER = Fraction(
    10**280
)  # the time that `inf` stands for. No enclosure reaches it, but an invariant set does
FIRST = number(10**299)  # the highest priority
FLAGS = ("persistent", "already_true", "values_from_trigger", "samples")
Time = Fraction | Expr  # an expression only while it is not a literal


@dataclass(frozen=True, init=False)
class Event:
    """A jump of states or of the mode. It needs one of `at`, `every` and `when`.

    Args:
        set: New values of states. The right-hand sides see the old ones.
        at: Times, which may be expressions of constants and parameters.
        every: A period. It fires at 0 too.
        when: A formula without temporal operators. It fires when that turns true.
        from_: The modes in which it may fire. By default all.
        to: The mode that it leads to.
        priority: As in SBML: of the events that are due, the one with the highest fires first.
        persistent: As in SBML: it fires even if an earlier jump of that instant made `when` false again.
        already_true: As in SBML: `when` counts as true before the start.
        values_from_trigger: As in SBML: the right-hand sides see the values from when it became due, before
            the other jumps of that instant.
        samples: For a controller: it fires before the others, and also at the start of runs that begin
            before 0 and at the multiples of its period after that.

    Examples:
        >>> doses = reach.System({"x": "-x"}, events=[reach.Event({"x": "x + 1"}, at=[1, 2])])
        >>> low, high = reach.flowpipe(doses, {"x": 0}, 3).bounds("x", 2)
        >>> round(low, 3), round(high, 3)
        (1.368, 1.368)
    """

    set: dict[str, Expr]
    at: tuple[Time, ...]
    every: Time | None
    when: Condition | None
    from_: tuple[str, ...]
    to: str | None
    priority: Expr | None
    persistent: bool
    already_true: bool
    values_from_trigger: bool
    samples: bool

    def __init__(
        self,
        set: Mapping[str, Any] | None = None,
        at: Iterable[Any] = (),
        every: Any = None,
        *,
        when: Any = None,
        from_: str | Iterable[str] = (),
        to: str | None = None,
        priority: Any = None,
        persistent: bool = False,
        already_true: bool = False,
        values_from_trigger: bool = False,
        samples: bool = False,
    ) -> None:
        times = dict.fromkeys(map(_time, [at] if isinstance(at, str | Expr) else at))
        literal = sorted(time for time in times if isinstance(time, Fraction))
        vars(self).update(
            set={str(key): expression(value) for key, value in (set or {}).items()},
            at=(*literal, *(time for time in times if isinstance(time, Expr))),
            every=None if every is None else _time(every),
            when=None if when is None else condition(when),
            from_=(from_,) if isinstance(from_, str) else tuple(from_),
            to=to,
            priority=None if priority is None else expression(priority),
            persistent=persistent,
            already_true=already_true,
            values_from_trigger=values_from_trigger,
            samples=samples,
        )
        if bool(self.at) + (self.every is not None) + (self.when is not None) != 1:
            raise InputError(
                "An event needs either 'at', a list of times, or 'every', a period, or 'when', a condition."
            )
        if samples and self.every is None:
            raise InputError("An event that 'samples' needs a period 'every'.")
        if isinstance(self.every, Fraction) and self.every <= 0:
            raise InputError("The period 'every' must be above 0.")

    def written(self) -> dict[str, Any]:
        """The fields that are set, under their keys in a problem file."""
        fields = {"from": self.from_[0] if len(self.from_) == 1 else list(self.from_), "at": list(self.at)}
        fields |= {key: getattr(self, key) for key in ("every", "when", "to", "set", "priority", *FLAGS)}
        return {key: value for key, value in fields.items() if value}

    def entries(self) -> Iterator[tuple[tuple[str, ...], Expr]]:
        """Every expression, with the entry that holds it."""
        yield from ((("set", key), value) for key, value in self.set.items())
        yield from self.timing()

    def timing(self) -> Iterator[tuple[tuple[str, ...], Expr]]:
        """The entries that decide when it fires."""
        fields: dict[str, Any] = {
            "at": self.at,
            "every": [self.every],
            "when": self.when.margins() if self.when else (),
            "priority": [self.priority],
        }
        for key, values in fields.items():
            yield from (((key,), value) for value in values if isinstance(value, Expr))

    def rewritten(self, rewrite: Rewrite) -> Event:
        """The same event with every expression rewritten."""

        def one(value: Any) -> Any:
            return rewrite([value])[0] if isinstance(value, Expr) else value

        changes = {
            "set": dict(zip(self.set, rewrite(list(self.set.values())), strict=True)),
            "at": map(one, self.at),
            "every": one(self.every),
            "when": self.when and self.when.rewritten(rewrite),
            "priority": one(self.priority),
        }
        return self.replaced(**changes)

    def replaced(self, **fields: Any) -> Event:
        return Event(**vars(self) | fields)

    def setting(self, assignments: Mapping[str, Expr]) -> Event:
        """The same event with these assignments in place of its own."""
        event = copy.copy(self)
        vars(event)["set"] = dict(assignments)
        return event


def _time(source: Any) -> Time:
    time = source if isinstance(source, Fraction) else expression(source)
    return time.value if isinstance(time, Expr) and time.is_number else time


@dataclass(frozen=True)
class Transition:
    """A jump that is timed (exact times `at`, or a period `every`) or guarded (`condition`).

    At one instant, all inputs switch first. Then the conditions are read, and again after each jump. A timed
    transition is due at its times. A guarded one becomes due when its condition is true and was last false.
    It is no longer due once it has fired or, unless `persistent`, once its condition is false. The first in
    the list that is due fires next; if there are priorities, the first of those with the highest.

    In a flow, a condition turns true at the infimum of the times at which it holds. After firing it counts as
    true until a jump makes it false, or it is false for a positive time. One that is `already_true`
    stops counting so if it is false at the start: x > 0 then fires as x rises from 0. See `Event` for SBML's
    other fields.
    """

    set: dict[str, Expr]
    event: int | None  # its place in `System.events`, or None where an input switches
    at: tuple[Fraction, ...] = ()
    every: Fraction | None = None
    condition: Condition | None = None
    priority: Expr | None = None  # None is the lowest. Fixed priorities have become the order of the list
    persistent: bool = False
    already_true: bool = False
    values_from_trigger: bool = False

    def times(self, start: Fraction, end: Fraction) -> list[Fraction]:
        """The instants in [start, end] at which a timed transition fires."""
        if self.every is None:
            return [time for time in self.at if start <= time <= end]
        count = math.floor(end / self.every) + 1
        if count > MAX_JUMPS:
            raise InputError(f"An event fires over {MAX_JUMPS:,} times. Lengthen its period.", ("events",))
        return [i * self.every for i in range(max(0, math.ceil(start / self.every)), count)]
