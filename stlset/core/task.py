"""A claim prepared for proof, and the one call that bounds its requirements on a cell."""

from __future__ import annotations

import math
import uuid
from dataclasses import asdict, dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np

from reach.arithmetic.interval import Array, Interval
from reach.core.cells import Cell
from reach.core.outputs import Outputs
from reach.core.tube import Tube
from reach.core.windows import over_window
from reach.deadline import Deadline
from reach.errors import InputError
from reach.expression import name
from reach.integration.integrate import integrate
from reach.integration.invariant import PeriodMap, moving_states
from reach.integration.settings import Settings
from reach.model.ensemble import Run
from reach.model.events import FOREVER
from reach.model.prepared import Model
from reach.model.system import Range
from stlset.claim import Claim
from stlset.core import passages
from stlset.core.exact_margins import ExactMargins
from stlset.core.leaves import Use, chooses_in_time, has_choice, timeless, uses, whole
from stlset.core.pins import Pins
from stlset.core.signals import Signals
from stlset.core.tail import Tail, TailBounds
from stlset.logic.formula import Formula, Predicate, Temporal
from stlset.logic.semantics import duration, span
from stlset.outcome import Bounds

MOST_FINITE = 1e299  # above it, a margin stands for plain truth, as that of a mode does
_SIDES = {"lower": (1,), "upper": (-1,), "both": (1, -1)}


@dataclass(frozen=True)
class Attempt:
    """How to bound a cell. Time is refined until it costs `precision` of the bounds on `side`, and work may
    stop for requirements that are above `enough`. `pieces` divides the set on each slice.
    """

    settings: Settings = field(default_factory=Settings)
    precision: float = 0.01
    enough: float | None = None
    side: str = "lower"
    pieces: int = 1

    def plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain(cls, data: dict[str, Any]) -> Attempt:
        attempt = cls(**{**data, "settings": Settings(**data["settings"])})
        if attempt.side not in _SIDES or not 1 <= attempt.pieces <= 4096:
            raise InputError(f"These are not valid settings: {attempt}.")
        return attempt


class Task:
    """`claim` has values for its parameters. States on which no requirement depends are left out."""

    def __init__(self, claim: Claim, tail: Interval | None = None) -> None:
        self.full, self.claim = claim, claim.reduced()
        self.formulas, horizon = self.claim.formulas, claim.horizon
        self.ranges = self.claim.ensemble.ranges
        self.uses = {
            key: list(uses(Use(f, 1, Fraction(0), Fraction(0)), horizon)) for key, f in self.formulas.items()
        }
        every = [use for found in self.uses.values() for use in found]
        self.end = max(duration(formula, horizon) for formula in self.formulas.values())
        self.end = min(self.end, horizon) if claim.hold else self.end
        self.landmarks = {horizon, *(use.first for use in every), *(use.last for use in every)}
        windows = [span(use.formula) for use in every if isinstance(use.formula, Temporal)]
        # All window ends must be whole ticks.
        self.landmarks |= {end for window in windows for end in window or ()}

        # Where a slice may hold a jump, a single run's upper bound also needs its choices as a whole.
        ways = (1, -1) if self.claim.ensemble.equations.is_hybrid else (1,)
        every = [use._replace(sign=way * use.sign) for use in every for way in ways]
        rows, is_continuous = _rows(every), passages.continuity(self.claim.ensemble)
        self.passages: dict[Formula, dict[int, Formula]] = {}
        for use in every:
            if (other := passages.bound(use.formula, use.sign, is_continuous)) is not None:
                self.passages.setdefault(use.formula, {})[use.sign] = other
                rows |= _rows(list(uses(use._replace(formula=other), horizon)))
        self.expressions: list[tuple[Formula, int]] = sorted(rows, key=lambda row: bool(row[0].operands))
        self.readings = {
            key: [
                (self.expressions.index((u.formula, 1)), u) for u in found if isinstance(u.formula, Predicate)
            ]
            for key, found in self.uses.items()
        }
        self.has_choice_in_time = [
            key for key, found in self.uses.items() if any(map(chooses_in_time, found))
        ]
        roots = self.roots = [whole(formula, sign) for formula, sign in self.expressions]
        # The states of an invariant set's axes are outputs too, to see whether a cell's runs end in it.
        invariant = claim.invariant if self.end >= FOREVER else None
        if self.end >= FOREVER and (invariant is None or claim.hold or not 0 < invariant.start < FOREVER):
            raise InputError(
                "A claim for all time needs an invariant set in its plan, and cannot hold signals."
            )
        if invariant and invariant.axes and list(invariant.axes) != moving_states(self.claim.ensemble):
            raise InputError("The plan's invariant set does not have the model's states.")
        roots = [*roots, *map(name, invariant.axes if invariant else ())]
        predicates = [reading for found in self.readings.values() for reading in found]
        pins = Pins(self.claim.ensemble, [use for _, use in predicates if self.end < FOREVER], self.end)
        self.model = Model(pins.ensemble, roots)
        self.exact = ExactMargins(self.model, self.roots, predicates, self.end, claim.hold, pins)
        self.landmarks |= self.exact.times
        roots = [*self.exact.roots, *roots[len(self.roots) :]]
        self.outputs = Outputs(self.model, roots, horizon if claim.hold else None, self.exact.rates)
        self.standing = self.outputs.standing(self.end)[: len(self.exact.roots)]
        self.end = invariant.start if invariant else self.end
        if invariant and invariant.boxes and tail is None:
            tail = PeriodMap(self.claim.ensemble, self.roots, self.model.limits, invariant).bounds()
        self.tail = tail
        self.own_tails = Tail(self, invariant) if invariant and invariant.boxes else None
        if invariant and self.own_tails:
            # Windows that open before the set is entered must not reach the time that is not enclosed.
            self.end += self.own_tails.ahead
            self.landmarks.add(invariant.start)
        self._token = uuid.uuid4().hex

    def __reduce__(self) -> tuple:
        return _prepared, (self._token, self.full, self.tail)

    def beyond(self, tube: Tube) -> Interval:
        """Bounds on each expression at the times that the tube does not cover."""
        if self.tail is None or self.claim.invariant is None or tube.failure:
            return self.standing
        inside = (
            self.claim.invariant.holds(self._entering(tube, self.claim.invariant.start))
            and not self.tail.undefined.any()
        )
        further = self.standing[len(self.roots) :]
        tail = Interval(np.append(self.tail.lo, further.lo), np.append(self.tail.hi, further.hi))
        return tail.meet(self.standing) if inside else self.standing

    def _entering(self, tube: Tube, time: Fraction) -> Interval:
        return over_window(self.outputs, [tube], time, time, False)[len(self.exact.roots) :]

    def _own_tail(self, cell: Cell, tube: Tube, attempt: Attempt, deadline: Deadline | None) -> TailBounds:
        """The cell's own tail, if the claim's invariant set does not do."""
        if not (self.own_tails and self.own_tails.parts) or tube.failure:
            return TailBounds()
        plain = Signals(self, tube)
        if all(plain.bounds(key)[0] > max(attempt.enough or 0, 0) for key in self.formulas):
            return TailBounds()
        return self.own_tails.of(
            cell, self._entering(tube, self.own_tails.invariant.start), attempt, deadline
        )

    @property
    def left_out(self) -> list[str]:
        return [key for key in self.full.ensemble.system.states if key not in self.claim.ensemble.initial]

    def as_written(self, requirement: str) -> dict[Formula, Formula]:
        """Each subformula that is proved, with the user's own spelling of it."""
        pair = self.formulas[requirement], self.full.requirements[requirement]
        return dict(zip(*(formula.subformulas() for formula in pair), strict=True))

    def size(self, requirement: str, margins: Interval) -> float:
        """The size of the numbers that a requirement compares."""
        sizes: Array = margins[[row for row, _ in self.readings[requirement]]].magnitude
        return float(sizes[sizes < MOST_FINITE].max(initial=0))

    def signals(
        self, cell: Cell, attempt: Attempt, deadline: Deadline | None = None, strides: Array | None = None
    ) -> Signals:
        """Bounds that hold for every run in the cell, under every disturbance."""
        enough = math.inf if attempt.enough is None else attempt.enough

        def decided(tube: Tube) -> bool:
            so_far = Signals(self, tube)
            bounds: list[Bounds] = [so_far.bounds(key) for key in self.formulas]
            return all(lo > enough or hi - lo <= attempt.precision * abs(hi) < math.inf for lo, hi in bounds)

        tube = integrate(self.outputs, cell, attempt.settings, self.end, deadline, decided, strides)
        return self.signals_on(tube, attempt, self._own_tail(cell, tube, attempt, deadline))

    def signals_on(self, tube: Tube, attempt: Attempt, later: TailBounds | None = None) -> Signals:
        """The same, from a tube of our channels."""
        signals = Signals(self, tube, attempt.pieces, later)
        aim = attempt.precision, math.inf if attempt.enough is None else attempt.enough, _SIDES[attempt.side]
        signals.refine(*aim)
        signals.separate(*aim)
        return signals

    def alone(self, run: Run) -> tuple[Task, Cell]:
        """The task and cell of one run. Raises InputError unless it is a run of the claim."""
        cell = self.cell_of(run)
        if not self.claim.ensemble.system.disturbances:
            return self, cell
        # The tail's rows and the invariant set's axes are ours, and values for the ranges could merge some.
        narrowed = self.full.ensemble.driven if self.claim.invariant else self.full.ensemble.single
        return Task(replace(self.full, ensemble=narrowed(run)), self.tail), cell

    def cell_of(self, run: Run) -> Cell:
        """A disturbed run has a task of its own, which keeps the ranges only if it is for all time."""
        self.full.ensemble.require_own(run)
        kept = self.claim.invariant or not self.claim.ensemble.system.disturbances
        return {key: Range(run.values[key], run.values[key]) for key in self.ranges if kept}


def _rows(every: list[Use]) -> dict[tuple[Formula, int], None]:
    """Rows of the margins: each predicate, and each largest timeless subformula that holds a choice."""
    rows = {(use.formula, 1): None for use in every if isinstance(use.formula, Predicate)}
    inner = {operand for use in every if timeless(use.formula) for operand in use.formula.operands}
    choices = [(f, sign) for f, sign, *_ in every if timeless(f) and f not in inner and has_choice(f, sign)]
    return rows | dict.fromkeys(choices)


_received: dict[str, Task] = {}


def _prepared(token: str, claim: Claim, tail: Interval | None) -> Task:
    """A worker prepares each task once."""
    if token not in _received:
        if len(_received) > 32:
            _received.clear()
        task = Task(claim, tail)
        return _received.setdefault(token, task)
    return _received[token]
