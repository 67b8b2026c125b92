"""A system with its starts and constants: the set of all runs that a proof must cover."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from reach.errors import InputError, suggestion
from reach.expression import (
    ONE,
    ZERO,
    Expr,
    Real,
    apply,
    derivative,
    evaluate,
    exact,
    expression,
    name,
    names,
    number,
    substitute,
    walk,
)
from reach.expression.conditions import Condition
from reach.expression.functions import PARTIAL
from reach.model.assumption import Assumption
from reach.model.equations import Equations, lowered
from reach.model.system import Range, Steps, System, converted, resolved


@dataclass(frozen=True)
class Run:
    """One run of an ensemble, such as a counterexample.

    Args:
        values: An exact value for each range. A start goes by its state's name.
        disturbances: A step signal for each disturbance.

    Examples:
        >>> from fractions import Fraction
        >>> patient = reach.Run({"level": Fraction(0), "clearance": Fraction(1, 2)})
        >>> table = synth.simulate(synth.example("infusion"), {"infusion": 5}, run=patient)
        >>> print(table["level"][-1].round(3))
        10.0
    """

    values: dict[str, Fraction]
    disturbances: dict[str, Steps] = field(default_factory=dict)


def _range_or_expression(value: Any) -> Range | Expr:
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1:
        span = Range.of(value)
        return number(span.lo) if span.lo == span.hi else span
    return expression(value)


class Ensemble:
    """All runs of a system.

    Args:
        system: The equations.
        initial: Each state's start: a number, a range (low, high) or an expression.
        constants: The same for constants. Those that are not ranges are written out in `system` and
            `initial`.
        start: The time at which runs begin: 0, or earlier to prepare the model unscored.
        assume: A condition on the starts and constants. Only the runs that meet it belong.

    Attributes:
        ranges: Everything that is unknown but fixed for a run: starts, then constants.
        parameters: The names that have no value yet.

    Methods:
        bind: The ensemble with values for its parameters. A range makes one an uncertain constant.
        central_run: The run in the middle of every range, or near it if `assume` requires.

    Examples:
        >>> runs = reach.Ensemble(reach.System({"x": "-k*x"}), {"x": (1, 2)})
        >>> runs.parameters, list(runs.bind({"k": (3, 4)}).ranges)
        (['k'], ['x', 'k'])
    """

    def __init__(
        self,
        system: System,
        initial: Mapping[str, Any],
        constants: Mapping[str, Any] | None = None,
        start: Real = 0,
        assume: Condition | None = None,
    ) -> None:
        starts: dict[str, Any] = {key: number(modes.start) for key, modes in system.mode_states.items()}
        starts |= converted("initial", initial, _range_or_expression)
        given = converted("constants", constants, _range_or_expression)
        _check_names(system, starts, given)
        self.start = exact(start)
        if self.start > 0:
            raise InputError("Runs start at 0, or earlier to prepare the model.")
        self.fixed = resolved({k: v for k, v in given.items() if isinstance(v, Expr)}, "constants")
        self.uncertain: dict[str, Range] = {k: v for k, v in given.items() if isinstance(v, Range)}
        self.system = system.substituted(self.fixed) if self.fixed else system
        formulas = {k: v for k, v in starts.items() if isinstance(v, Expr)}
        formulas = dict(zip(formulas, self.written_out(formulas.values()), strict=True))
        starts |= resolved(formulas, "initial")
        self.initial: dict[str, Range | Expr] = {key: starts[key] for key in system.states}
        for key, value in formulas.items():
            if any(node.op == "at" for node in walk([value])):
                raise InputError("at() belongs in a requirement, not in a start.", ("initial", key))
            if moving := set(names(value)) & {"t", *system.inputs, *system.disturbances}:
                raise InputError(f"A start cannot depend on '{min(moving)}'. Give a value.", ("initial", key))
        self.assume = assume and assume.rewritten(self._at_the_start)

    def _at_the_start(self, roots: list[Expr]) -> list[Expr]:
        starts = {key: value for key, value in self.initial.items() if isinstance(value, Expr)}
        roots = substitute(self.written_out(roots), starts)
        if others := [key for key in names(*roots) if key not in self.ranges]:
            message = f"An assumption may read only starts and constants, and not '{others[0]}'."
            raise InputError(message + suggestion(others[0], self.ranges), ("assume",))
        return roots

    @cached_property
    def assumption(self) -> Assumption | None:
        return Assumption(self.assume, self.ranges) if self.assume else None

    @property
    def may_be_empty(self) -> bool:
        """Raises InputError if it surely is."""
        return self.assumption is not None and self.assumption.member is None

    def excludes(self, cell: Mapping[str, Range]) -> bool:
        """True if it is proved that none of its runs lies in the cell, and that some lie elsewhere."""
        return self.assumption is not None and not self.may_be_empty and self.assumption.decide(cell) is False

    def admitted(self, run: Run) -> Run:
        """A run within the ranges, or if it breaks the assumption, one near it that does not."""
        return replace(run, values=self.assumption.admitted(run.values)) if self.assumption else run

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """Everything that is unknown but fixed for a run: starts, then constants."""
        return {k: v for k, v in self.initial.items() if isinstance(v, Range)} | self.uncertain

    @cached_property
    def parameters(self) -> list[str]:
        roots = [value for _, value in self.system.entries()]
        roots += [v for v in self.initial.values() if isinstance(v, Expr)]
        declared = {"t", *self.system.declared, *self.uncertain}
        return [key for key in names(*roots) if key not in declared]

    @cached_property
    def equations(self) -> Equations:
        start = {key: name(key) if isinstance(v, Range) else v for key, v in self.initial.items()}
        return lowered(self.system, start, self.uncertain, self.start)

    @cached_property
    def _meanings(self) -> dict[str, Expr]:
        return self.fixed | self.system.definitions | self.system.mode_tests

    def written_out(self, roots: Iterable[Expr]) -> list[Expr]:
        """Expressions with definitions, fixed constants, mode() and rate() replaced by their meanings."""
        system = self.system

        def visit(node: Expr, *args: Expr) -> Expr:
            if node.op != "rate":
                return apply(node.op, *args) if args else node
            if rough := system.disturbances.keys() & set(names(*args)):
                raise InputError(f"The disturbance '{min(rough)}' has no rate. Take rate() of a state.")
            (rate,) = derivative(args, system.dynamics | {"t": ONE})
            # The rate of log(x) exists only where log(x) does.
            partial = any(part.op in PARTIAL for part in walk(args))
            return rate + ZERO * args[0] if partial else rate

        return evaluate(substitute(roots, self._meanings), visit)

    def bind(self, parameters: Mapping[str, Any]) -> Ensemble:
        """Give parameters values. A range makes one an uncertain constant."""
        constants = {**self.fixed, **self.uncertain, **parameters}
        return Ensemble(self.system, self.initial, constants, self.start, self.assume)

    def central_run(self) -> Run:
        signals = {k: Steps([self.start], [span.middle]) for k, span in self.system.disturbances.items()}
        return self.admitted(Run({key: span.middle for key, span in self.ranges.items()}, signals))

    def require_own(self, run: Run) -> None:
        levels = [(self.ranges[key], run.values[key]) for key in self.ranges]
        for key, span in self.system.disturbances.items():
            levels += [(span, level.value) for level in run.disturbances[key].values]
        if not all(isinstance(value, Fraction) and span.lo <= value <= span.hi for span, value in levels):
            raise InputError("The run leaves the ranges of the problem.")
        if self.assumption and not self.assumption.admits(run.values):
            raise InputError("The run is not proved to satisfy 'assume'.")

    def single(self, run: Run) -> Ensemble:
        """The ensemble of that run alone. It must be one of ours."""
        system = self._driven_system(run)
        initial = {key: run.values[key] if key in self.ranges else v for key, v in self.initial.items()}
        constants = self.fixed | {key: number(run.values[key]) for key in self.uncertain}
        return Ensemble(system, initial, constants, self.start)

    def driven(self, run: Run) -> Ensemble:
        """The runs that have that run's disturbances. It must be one of ours."""
        constants = self.fixed | self.uncertain
        return Ensemble(self._driven_system(run), self.initial, constants, self.start, self.assume)

    def _driven_system(self, run: Run) -> System:
        self.require_own(run)
        signals = {key: run.disturbances[key] for key in self.system.disturbances}
        return self.system.replaced(disturbances={}, inputs=self.system.inputs | signals)

    def influencing(self, roots: Iterable[Expr]) -> Ensemble:
        """The part that can affect these written-out expressions, through dynamics, events or starts.

        Every guard stays, with all that it reads, since a run ends where any jumps accumulate.
        """
        old = self.system
        sources = {key: [value] for key, value in old.dynamics.items()}
        sources |= {key: list(signal.values) for key, signal in old.inputs.items()}
        tables: list[Mapping[str, Range | Expr]] = [self.initial, *(event.set for event in old.events)]
        for table in tables:
            for key, value in table.items():
                sources[key] += [value] if isinstance(value, Expr) else []
        guards = []
        for event in old.events:
            timing = [value for _, value in event.timing()]
            guards += timing if event.when else []
            for key in event.set:
                sources[key] += timing
        needed: set[str] = set()
        frontier = set(names(*roots, *guards, *(self.assume.margins() if self.assume else ())))
        while frontier:
            needed |= frontier
            frontier = set(names(*(root for key in frontier for root in sources.get(key, ())))) - needed

        def kept(table: Mapping[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in table.items() if key in needed}

        events = [event.setting(kept(event.set)) for event in old.events if event.when or kept(event.set)]
        system = System(
            kept(old.dynamics),
            {},
            kept(old.disturbances),
            kept(old.inputs),
            events,
            mode_states=kept(old.mode_states),
        )
        return Ensemble(system, kept(self.initial), kept(self.uncertain), self.start, self.assume)


def _check_names(system: System, starts: Mapping[str, Any], constants: Mapping[str, Any]) -> None:
    for key in starts:
        if key not in system.dynamics:
            hint = suggestion(key, system.dynamics) or f" Add {key} to [dynamics], or move it to [constants]."
            raise InputError(f"'{key}' has a start but no derivative.{hint}", ("initial", key))
    for i, event in enumerate(system.events):
        for key in event.set:
            if key not in starts and system.dynamics[key] is ZERO:
                hint = suggestion(key, starts) or f" Give {key} a start in [initial]."
                message = f"An event can only set a state, and '{key}' is none.{hint}"
                raise InputError(message, ("events", i, "set", key))
    for key in system.dynamics:
        if key not in starts:
            raise InputError(f"The state '{key}' has no start. Add it to [initial].", ("dynamics", key))
    declared = system.declared.keys() | {"t", "pi"}
    for key, value in constants.items():
        if key in declared:
            raise InputError(f"'{key}' already has another meaning. Rename it.", ("constants", key))
        if isinstance(value, Expr) and (moving := declared & set(names(value))):
            message = f"A constant cannot depend on '{min(moving)}'. Move it to [definitions]."
            raise InputError(message, ("constants", key))
