"""What time and inputs alone say of a margin. Floats would blur it just where a switch or a limit lies."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from reach.arithmetic.interval import Array, Interval, enclose
from reach.expression import ONE, ZERO, Expr, apply, evaluate, name, names, number, substitute, walk
from reach.model.ensemble import Ensemble
from reach.model.events import FOREVER
from reach.model.linear import CONSTANT, Form, linearise
from reach.model.system import Range
from stlset.core.slices import Grid

_MOST_VERSIONS = 64  # of one margin
_KEEP_SIGNS = ("min", "max", "neg", "abs", "sign", "mul", "where")  # their sign follows from their operands'


class Timetable(NamedTuple):
    """`values[2 i]` holds at `times[i]`, and `values[2 i + 1]` from there to the next time."""

    times: list[Fraction]
    values: Array

    @classmethod
    def of(
        cls, times: Iterable[Fraction], end: Fraction, at: Callable[[Fraction], Any], after: Any
    ) -> Timetable:
        """`at` must be constant between the times. Beyond the end `after` holds, or else the last value."""
        ordered = sorted({Fraction(0), end, *(time for time in times if 0 < time < end)})
        values = [at(time) for a, b in itertools.pairwise(ordered) for time in (a, (a + b) / 2)] + [at(end)]
        return cls(ordered, np.array([*values, values[-1] if after is None else after]))

    def on(self, grid: Grid) -> Array:
        """The value on each slice of a grid that has these times."""
        own = np.array([int(time * grid.unit) for time in self.times], dtype=object)
        before = np.searchsorted(own, grid.ticks, side="right") - 1
        return self.values[np.stack([2 * before + (own[before] != grid.ticks), 2 * before + 1], 1).ravel()]


def form_of(value: Expr) -> Form:
    return linearise([value], str, lambda node, *_: {node: ONE})[0]


def exact_range(value: Expr, ranges: dict[str, Range]) -> Range | None:
    """Bounds over the ranges, which are exact if it is linear in them. None if it may be undefined."""
    form = form_of(value)
    if all(weight.is_number and (key == CONSTANT or key in ranges) for key, weight in form.items()):
        terms = [sorted(w.value * end for end in ranges.get(key, (1, 1))) for key, w in form.items()]
        return Range(*(sum((term[side] for term in terms), Fraction(0)) for side in (0, 1)))
    if not set(used := names(value)) <= ranges.keys():
        return None
    (found,) = enclose([value], {name(key): Interval.of(*ranges[key]) for key in used})
    return Range(Fraction(found.lo), Fraction(found.hi)) if found.finite else None


def signs(margin: Expr, ensemble: Ensemble, end: Fraction, hold: bool) -> Timetable | None:
    """The signs of the least and greatest margin, if it reads only constants, inputs, and time linearly."""
    used, inputs = set(names(margin)), ensemble.system.inputs
    scheduled = used - ensemble.uncertain.keys()
    if not used or not scheduled <= {"t", *inputs} or any(node.op == "at" for node in walk([margin])):
        return None
    signals = {key: inputs[key] for key in sorted(scheduled - {"t"})}

    @cache
    def line(*levels: Expr) -> tuple[Fraction, Range] | None:
        (value,) = substitute([margin], dict(zip(signals, levels, strict=True)))
        form = form_of(value)
        slope = form.pop("t", ZERO)
        if not slope.is_number or "t" in names(*(term for term in form if isinstance(term, Expr))):
            return None
        offset = exact_range(substitute([value], {"t": ZERO})[0], ensemble.uncertain)
        return offset and (slope.value, offset)

    def line_at(time: Fraction) -> tuple[Fraction, Range] | None:
        return line(*(s.values[bisect.bisect_right(s.times, time) - 1] for s in signals.values()))

    def at(time: Fraction) -> list[int]:
        if not (found := line_at(time)):
            return [-1, 1]
        return [(value > 0) - (value < 0) for value in (found[0] * time + side for side in found[1])]

    switches = {Fraction(0), *(time for s in signals.values() for time in s.times if 0 < time <= end)}
    lines = {found for time in switches if (found := line_at(time))}
    zeros = [-side / slope for slope, offset in lines if slope for side in offset]
    if not lines or _outlast([*zeros, *(s.times[-1] for s in signals.values())], end):
        return None
    return Timetable.of([*switches, *zeros], end, at, None if hold else [-1, 1])


def _outlast(changes: Iterable[Fraction], end: Fraction) -> bool:
    """True if a claim for all time has a change beyond the number that stands for its end."""
    return end >= FOREVER and any(time >= FOREVER for time in changes)


def versions(margin: Expr, end: Fraction, hold: bool, row_of: Callable[[Expr], int]) -> Timetable | None:
    """The row of the margin with each `where` on time alone resolved, if it has any."""
    nodes = walk([margin])
    if any(node.op == "at" for node in nodes):
        return None
    tests = {n.args[0]: zeros for n in nodes if n.op == "where" and (zeros := _sign_changes(n.args[0]))}
    if not tests or _outlast(changes := set().union(*tests.values()), end):
        return None

    def resolved(time: Fraction) -> Expr:
        values = dict(zip(tests, substitute(tests, {"t": number(time)}), strict=True))

        def visit(node: Expr, *args: Expr) -> Expr:
            if node.op == "where" and values.get(node.args[0], node).is_number:
                return args[1 if values[node.args[0]].value >= 0 else 2]
            return apply(node.op, *args) if args else node

        return evaluate([margin], visit)[0]

    table = Timetable.of(changes, end, resolved, None if hold else margin)
    if len(set(table.values)) > _MOST_VERSIONS:
        return None
    return table._replace(values=np.array([row_of(version) for version in table.values]))


def _sign_changes(test: Expr) -> set[Fraction] | None:
    """Times between which the test keeps its sign, if it is made of lines in t."""

    def visit(node: Expr, *below: set[Fraction] | None) -> set[Fraction] | None:
        if node.op in _KEEP_SIGNS and None not in below:
            return set().union(*below)  # type: ignore[arg-type]
        form = form_of(node)
        if not all(key in ("t", CONSTANT) and weight.is_number for key, weight in form.items()):
            return None
        slope, offset = (form.get(key, ZERO).value for key in ("t", CONSTANT))
        return {-offset / slope} if slope else set()

    return evaluate([test], visit)[0] if names(test) == ["t"] else None
