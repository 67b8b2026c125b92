"""An ensemble, prepared once for all its cells."""

from __future__ import annotations

import copy
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any, TypeVar

from reach.arithmetic.interval import EVERYTHING, Interval, enclose
from reach.errors import InputError
from reach.expression import (
    ONE,
    ZERO,
    Expr,
    apply,
    derivative,
    evaluate,
    name,
    names,
    number,
    substitute,
    walk,
)
from reach.expression.domains import tidy
from reach.expression.functions import PARTIAL, SWITCHES
from reach.expression.poles import TAIL, coth_with_tail, without_poles
from reach.model import conservation, signs
from reach.model.ensemble import Ensemble
from reach.model.linear import CONSTANT, Form, linearise
from reach.model.rest import resting
from reach.model.scheduled_sums import scheduled_sums
from reach.model.stages import Stages, staged
from reach.model.system import Range
from reach.model.tape import Program, lower

T = TypeVar("T")
MAX_STATES = 1000
TOO_MANY_STATES = (
    f"A proof takes at most {MAX_STATES} states and uncertain constants, unless the model is linear, with "
    "fixed coefficients, and its events only add constants."
)
LAG, SKEW = "(lag)", "(skew)"  # the states of a run's own clock
_SHIFT, _ROOT_SHIFT, _HALF = Fraction(1, 10**9), Fraction(1, 2**200), Fraction(1, 2)
_naming = threading.Lock()


class Model:
    """Uncertain constants, inputs and time become states. States that provably never move are written out.

    `outputs` are the written-out expressions that will be asked about.
    """

    def __init__(self, ensemble: Ensemble, outputs: Sequence[Expr] = ()) -> None:
        self.ensemble = ensemble
        self._signals: dict[str, Range] = {}
        declared = {"t", *ensemble.system.declared, *ensemble.uncertain}
        if missing := [key for key in (*ensemble.parameters, *names(*outputs)) if key not in declared]:
            raise InputError(f"'{missing[0]}' has no value. Give it one as a constant or a parameter.")
        equations = ensemble.equations
        self.is_hybrid = equations.is_hybrid
        dynamics, start, events = equations.dynamics, equations.start, equations.transitions
        if len(dynamics) + len(ensemble.uncertain) > MAX_STATES and (
            self.is_hybrid or not _is_linear(dynamics)
        ):
            raise InputError(TOO_MANY_STATES)
        self.limits = signs.invariant(ensemble)
        self._known_limits = {name(key): value for key, value in self.limits.items()}
        self.still = self._still_states()
        self._sums: dict[Expr, Expr] = {}
        # The disturbances, and the other signals of which only a range is known.
        self.signals = dict(ensemble.system.disturbances)
        self._tails: dict[Expr, Expr] = {}

        moving = {key: value for key, value in dynamics.items() if key not in self.still}
        self.dynamics = dict(zip(moving, self.smoothed(moving.values()), strict=True))
        self.dynamics |= dict.fromkeys(ensemble.uncertain, ZERO)
        self.events = [
            {key: self.written_out([value])[0] for key, value in event.set.items() if key not in self.still}
            for event in events
        ]
        used = names(*outputs, *self.dynamics.values(), *(v for event in self.events for v in event.values()))
        used += names(
            *(margin for event in events if event.condition for margin in event.condition.margins())
        )
        if "t" in used or not self.dynamics:
            self.dynamics["t"] = ONE
        self.states = list(self.dynamics)
        start = start | {"t": number(ensemble.start)}
        self.start = {key: start[key] for key in self.states if key not in ensemble.ranges}
        self._name_scheduled_sums(outputs)
        self._name_conserved_divisors()
        self._limit_by_conservation()
        self.invariant = Interval.stack(self.limits[key] for key in self.states)
        self.disturbed = not ensemble.system.disturbances.keys().isdisjoint(used)
        self.position = {key: i for i, key in enumerate(self.states)}
        self._memory: dict[Hashable, Any] = {}

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What all cells share is computed once, and lives as long as the model."""
        if key not in self._memory:
            self._memory.setdefault(key, compute())
        return self._memory[key]

    def written_out(self, roots: Iterable[Expr]) -> list[Expr]:
        roots = substitute(roots, self.still)
        return (
            evaluate(roots, lambda node, *a: apply(node.op, *a) if a else node, self._sums)
            if self._sums
            else roots
        )

    def smoothed(self, roots: Iterable[Expr]) -> list[Expr]:
        """Written out, and without removable poles. Each of those reads a new one of the `signals`."""

        def coth(argument: Expr) -> Expr:
            with _naming:
                tail = self._tails.setdefault(argument, name(f"~tail {len(self._tails)}"))
            self.signals[tail.value] = Range(Fraction(0), TAIL)
            self.limits[tail.value] = self._known_limits[tail] = Interval.of(0, TAIL)
            return coth_with_tail(argument, tail)

        # Poles go first: `signs.py` relies on each one that it saw stopping the runs.
        return self.written_out(without_poles(roots, coth))

    @cached_property
    def flow(self) -> Program:
        return self._lowered(list(self.dynamics.values()))

    @cached_property
    def faces(self) -> Program:
        """Each derivative, then its slope in its own state."""
        offsets: dict[str, Range] = {}

        def visit(node: Expr, *args: Expr) -> Expr:
            power = _HALF if node.op == "sqrt" else node.args[1].value if node.op == "pow" else None
            if isinstance(power, Fraction) and 0 < power < 1 and self._least(node.args[0]) == 0:
                # A root has no finite slope at 0, but 0 <= (x + e)^p - x^p <= e^p.
                most = (Interval.of(_ROOT_SHIFT) ** Interval.of(power)).hi
                offsets[key := f"~root {len(offsets)}"] = Range(Fraction(0), Fraction(float(most)))
                return apply(node.op, args[0] + _ROOT_SHIFT, *args[1:]) - name(key)
            return apply(node.op, *args) if args else node

        rates = evaluate(self.dynamics.values(), visit)
        slopes = [
            derivative([value], {key: ONE}, one_sided=False)[0]
            for key, value in zip(self.dynamics, rates, strict=True)
        ]
        return self._lowered([*rates, *slopes], slopes=False, signals=offsets)

    def _least(self, value: Expr) -> float:
        return enclose([value], self._known_limits)[0].lo

    @cached_property
    def with_clocks(self) -> Model:
        """The model of `clocks.py`, which has LAG and SKEW as its last states."""
        skew = name(SKEW)
        dynamics = {key: f if f is ZERO else (1 + skew) * f for key, f in self.dynamics.items()}
        return self.with_dynamics(dynamics | {LAG: skew, SKEW: ZERO}, {LAG: ZERO, SKEW: ZERO})

    def with_dynamics(self, dynamics: dict[str, Expr], start: dict[str, Expr] | None = None) -> Model:
        """The same runs under other equations. `start` has the states that these add after ours."""
        model = copy.copy(self)
        model.dynamics, model.states = dynamics, list(dynamics)
        if start is not None:
            model.start, model._memory = self.start | start, {}
            model.position = {key: i for i, key in enumerate(model.states)}
        vars(model).pop("flow", None)
        return model

    def with_signals(self, signals: dict[str, Range]) -> Model:
        """A model whose equations also read these signals. Nothing is known of them, or of added states."""
        model = self.with_dynamics(self.dynamics, {})
        model._signals, model.disturbed = signals, True
        model._known_limits = (
            dict.fromkeys(map(name, [*self.states, *signals]), EVERYTHING) | self._known_limits
        )
        return model

    def with_spare(self, keys: list[str]) -> Model:
        """A model for maps only, with these further states."""

        def widened() -> Model:
            model = copy.copy(self)
            model.states, model._memory = [*self.states, *keys], {}
            model.position = {key: i for i, key in enumerate(model.states)}
            model._known_limits = self._known_limits | dict.fromkeys(map(name, keys), EVERYTHING)
            return model

        return self.remembered(("spare", *keys), widened)

    def stages(self, assignments: dict[str, Expr]) -> Stages | None:
        """The stages of a jump that evaluates networks."""
        return self.remembered(("stages", *assignments.items()), lambda: staged(assignments, self.states))

    @cached_property
    def has_switches(self) -> bool:
        """Whether sets are better taken from location to location. A `where` at an exact time needs none,
        unless a branch may be undefined.
        """
        resets = [value for event in self.events for value in event.values()]
        switches = [node for node in walk([*self.dynamics.values(), *resets]) if node.op in SWITCHES]
        steps = [node for node in switches if node.op == "where" and names(node.args[0]) == ["t"]]
        branches = walk(branch for node in steps for branch in node.args[1:])
        forms = linearise([node.args[0] for node in steps], str, lambda node, *_: {node: ONE})
        is_exact = all(key in ("t", CONSTANT) and c.is_number for form in forms for key, c in form.items())
        is_total = not any(node.op in PARTIAL and may_be_undefined(node) for node in branches)
        return self.is_hybrid or not (len(steps) == len(switches) and is_exact and is_total)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_memory": {}}

    def map(self, assignments: dict[str, Expr]) -> Program:
        """The map that makes these assignments and keeps the other states."""
        roots = tuple(assignments.get(key, name(key)) for key in self.states)
        return self.remembered(roots, lambda: self._lowered(roots))

    def conserves(self, form: Form) -> bool:
        """True if this combination of states provably never changes."""
        if any(key in event for event in self.events for key in form):
            return False
        terms = defaultdict(list)
        for key, weight in form.items():
            for term, value in self.flow.forms[self.states.index(key)].items():
                terms[term].append((weight, value))
        sums = (reduce(Expr.__add__, (tidy("mul", *pair) for pair in pairs)) for pairs in terms.values())
        return all(total is ZERO for total in sums)

    def _lowered(
        self, roots: Sequence[Expr], slopes: bool = True, signals: dict[str, Range] | None = None
    ) -> Program:
        def nonnegative(base: Expr) -> bool:
            spans = {name(key): Interval.of(*span) for key, span in noise.items()}
            return bool(enclose([base], spans | self._known_limits)[0].lo >= 0)

        noise = self.signals | self._signals | (signals or {})

        def visit(node: Expr, *args: Expr) -> Expr:
            if node.op == "pow" and names(node.args[1]) and self._starts_at_zero(node.args[0]):
                (exponent,) = enclose(node.args[1:], self._known_limits)
                if exponent.lo > 0 and exponent.finite:
                    # A varying power has no series at 0. With u = (x + e)^n,
                    # 0 <= u - x^n <= max(e^n, n e) (1 + u).
                    most = max((Interval.of(_SHIFT) ** exponent).hi, (exponent * _SHIFT).hi)
                    noise[key := f"~{len(noise)}"] = Range(Fraction(0), Fraction(float(most)))
                    shifted = (args[0] + _SHIFT) ** args[1]
                    return shifted - name(key) * (1 + shifted)
            return apply(node.op, *args) if args else node

        return lower(evaluate(roots, visit), self.states, noise, nonnegative, slopes)

    def _starts_at_zero(self, base: Expr) -> bool:
        """True if it is never negative, and may be 0 at the start."""
        return bool(enclose([base], self._known_limits)[0].lo >= 0 and not self.at_start(base).lo > 0)

    def at_start(self, value: Expr) -> Interval:
        ranges = {name(key): Interval.of(*span) for key, span in self.ensemble.ranges.items()}
        return enclose(substitute([value], self.start), self._known_limits | ranges)[0]

    def _name_scheduled_sums(self, outputs: Sequence[Expr]) -> None:
        """Make each a state, apart from its terms in the disturbances, and set it anew at every jump."""
        inputs = self.ensemble.system.inputs
        roots = [*self.dynamics.values(), *(value for event in self.events for value in event.values())]
        if len(inputs) < 2 or self.is_hybrid or any(node.op in SWITCHES for node in walk(roots)):
            return
        for node in scheduled_sums(self.written_out(outputs), self.dynamics, inputs):
            signals = [key for key in names(node) if key not in self.dynamics]
            (own,), key = substitute([node], dict.fromkeys(signals, ZERO)), f"({node})"
            self._sums[node] = sum((derivative([node], {w: ONE})[0] * name(w) for w in signals), name(key))
            self.dynamics[key], self.limits[key] = derivative([own], self.dynamics)[0], EVERYTHING
            self.start[key] = substitute([own], self.start)[0]
            self._known_limits[name(key)], self.states = EVERYTHING, [*self.states, key]
            for event in self.events:
                event[key] = substitute([own], event)[0]

    def _name_conserved_divisors(self) -> None:
        """Make each conserved sum that is divided by a state of its own, so that a box cannot lose it."""
        divisors = {node.args[1]: None for node in walk(self.dynamics.values()) if node.op == "div"}
        forms = linearise(divisors, str, lambda node, *_: {node: ONE})
        named = {}
        for divisor, form in zip(divisors, forms, strict=True):
            terms = {key: value for key, value in form.items() if key != CONSTANT}
            moving = terms.keys() <= self.dynamics.keys() and any(
                self.dynamics[key] is not ZERO for key in terms
            )
            if moving and self.conserves(terms):
                named[divisor] = name(key := f"({divisor})")
                self.limits[key] = self._known_limits[name(key)] = EVERYTHING.meet(self.at_start(divisor))
        if named:
            rates = evaluate(
                self.dynamics.values(), lambda node, *a: apply(node.op, *a) if a else node, named
            )
            self.dynamics = dict(zip(self.states, rates, strict=True)) | {
                v.value: ZERO for v in named.values()
            }
            self.start |= {v.value: substitute([divisor], self.start)[0] for divisor, v in named.items()}
            self.states = list(self.dynamics)
            del self.flow

    def _limit_by_conservation(self) -> None:
        """No term of a conserved sum of nonnegative states can exceed the sum."""
        jumping = {key for event in self.events for key in event}
        rates = dict(zip(self.states, self.flow.forms, strict=True))
        for law in conservation.laws(
            {k: v for k, v in rates.items() if self.limits[k].lo >= 0 and k not in jumping}
        ):
            total = self.at_start(sum((weight * name(str(key)) for key, weight in law.items()), ZERO))
            for key, weight in law.items():
                self.limits[str(key)] = self.limits[str(key)].meet(Interval(0.0, (total / weight).hi))

    def _still_states(self) -> dict[str, Expr]:
        ensemble = self.ensemble
        equations = ensemble.equations
        dynamics, start, events = equations.dynamics, equations.start, equations.transitions
        still = resting(equations, self.limits)
        for key, value in start.items():
            if self.limits[key].magnitude == 0:
                still[key] = ZERO
            elif (
                dynamics[key] is ZERO
                and not any(key in event.set for event in events)
                and set(names(value)) <= ensemble.uncertain.keys()
                and enclose([value], self._known_limits)[0].finite
            ):
                still[key] = value
        return still


def _is_linear(dynamics: dict[str, Expr]) -> bool:
    forms = linearise(dynamics.values(), str, lambda node, *_: {node: ONE})
    return not any(isinstance(term, Expr) for form in forms for term in form)


def may_be_undefined(node: Expr) -> bool:
    if node.op == "pow" and node.args[1].is_integer and node.args[1].value >= 0:
        return False
    return bool(names(node.args[1] if node.op == "div" else node))
