"""The check that no run of a cell leaves a polytope before the end.

Each half-space w x <= b holds for one of two reasons, where all the others hold:

    inward   it holds at the start and after every jump, and w f <= 0 on its face
    budget   b is at least w x at the start, plus all that its rate and the jumps can add until the end

If f is defined and Lipschitz around the polytope, a run's distance d from it obeys d' <= L d, and so stays 0
(Nagumo; Bony and Brezis). A node that is not Lipschitz counts as a bounded signal (`terms.py`). A reason that
holds on one polytope holds on any smaller one, so half-spaces are added one after another.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable
from fractions import Fraction
from functools import reduce

from reach.arithmetic.interval import Interval
from reach.arithmetic.rational import End, Span, from_floats, plus, times, to_floats
from reach.core.cells import Cell
from reach.errors import InputError
from reach.expression import ONE, ZERO, Expr, name, number, substitute
from reach.model.existence import runs_exist
from reach.model.linear import Form, scaled, summed
from reach.model.prepared import Model
from reach.trapping.polytope import HalfSpace, Polytope, Weights
from reach.trapping.terms import Sum, Terms, UndefinedError


def _combined(weights: Weights, forms: dict[int, Form]) -> Form:
    return reduce(summed, (scaled(forms[slot], number(weight)) for slot, weight in weights.items()), {})


class Region:
    """`polytope` holds every run while `holds_runs` does. Its variables are the slots of the states."""

    def __init__(self, model: Model, cell: Cell, end: Fraction) -> None:
        self.model, self.end, self.duration = model, end, end - model.ensemble.start
        self.terms = Terms(model.states, model.signals)
        self.names = {slot: key for key, slot in self.terms.slots.items()}
        limits = {slot: model.limits[key] for slot, key in self.names.items()}
        self.polytope = Polytope({slot: from_floats((x.lo, x.hi)) for slot, x in limits.items()})
        self._cell = Polytope({self.terms.slots[key]: span for key, span in cell.items()})
        self.rates = self._forms(model.dynamics.values())
        self._starts = self._forms(model.start.get(key, name(key)) for key in model.states)
        firings = Counter(event for _, event in model.ensemble.equations.schedule(model.ensemble.start, end))
        self._jumps = [
            (self._forms(model.events[event].get(key, name(key)) for key in model.states), count)
            for event, count in firings.items()
        ]
        self._sides: dict[int, tuple[Sum, set[int]]] = {}

    def _forms(self, roots: Iterable[Expr]) -> dict[int, Form]:
        return dict(zip(self.names, self.terms.graph.forms(list(roots)), strict=True))

    def at_start(self, weights: Weights) -> End:
        """The highest value of w x at the start."""
        return self._highest(self.terms.sum_of(_combined(weights, self._starts)), self._cell)

    def assume(self, cuts: Collection[HalfSpace]) -> list[HalfSpace]:
        """Add these if all are inward together. Otherwise return those that are not."""
        trial = self.polytope.with_all(cuts)
        failing = [c for c in cuts if not (self.at_start(c.weights) <= c.bound and self.is_inward(c, trial))]
        self.polytope = self.polytope if failing else trial
        return failing

    def is_inward(self, cut: HalfSpace, region: Polytope) -> bool:
        """Apart from the start."""
        for after in (
            _combined(cut.weights, forms) for forms, _ in self._jumps if self._moves(cut.weights, forms)
        ):
            if not self._highest(self.terms.sum_of(after), region.with_all([cut])) <= cut.bound:
                return False
        if len(cut.weights) > 1:
            return self._highest_on_face(cut, region) <= 0
        ((slot, weight),) = cut.weights.items()
        if slot not in self._sides:
            self._sides[slot] = self.terms.sum_of(self.rates[slot]), self.terms.states_in(self.rates[slot])
        total, read = self._sides[slot]
        rate = self._span(total, region.side(slot, cut.bound / weight, read))
        return rate[1] <= 0 if weight > 0 else rate[0] >= 0

    def spend(self, weights: Weights) -> None:
        """Add the half-space of this direction's budget, if that is finite."""
        rate = self._highest(self.terms.sum_of(_combined(weights, self.rates)), self.polytope)
        bound = plus(self.at_start(weights), times(self.duration, max(rate, Fraction(0))))
        for forms, count in self._jumps:
            change = summed(_combined(weights, forms), {slot: number(-w) for slot, w in weights.items()})
            gain = self._highest(self.terms.sum_of(change), self.polytope)
            bound = plus(bound, times(Fraction(count), max(gain, Fraction(0))))
        # Rounding up keeps the numbers short.
        if isinstance(bound, Fraction) and bound.denominator.bit_length() > 200:
            bound = from_floats(to_floats((bound, bound)))[1]
        if isinstance(bound, Fraction) and bound < self.polytope.highest(weights):
            self.polytope.add(HalfSpace(weights, bound))

    def holds_runs(self) -> bool:
        """True if every rate and jump is defined on the polytope, and no run reaches infinity within it."""
        graph, box = self.terms.graph, self.polytope.box
        maps = [self.rates, *(forms for forms, _ in self._jumps)]
        try:
            for region, forms in (self._cell, [self._starts]), (self.polytope, maps):
                known: dict[int, Span] = {}
                roots = [form for each in forms for form in each.values()]
                for slot in graph.used_by(roots):
                    self.terms.of_slot(slot, region, known, strict=True)
                for form in roots:  # a coefficient may be undefined too
                    self.terms.sum_of(form)
        except UndefinedError:
            return False
        limits = {key: Interval(*to_floats(box[slot])) for slot, key in self.names.items()}
        is_bounded = all(limit.finite for limit in limits.values())
        return is_bounded or runs_exist(self.model, self.end, self.model.limits | limits)

    def bounds(self, combination: Iterable[tuple[str, Expr]]) -> tuple[float, float]:
        form = {self.terms.slots[key]: weight for key, weight in combination}
        return to_floats(self._span(self.terms.sum_of(form), self.polytope))

    @staticmethod
    def _moves(weights: Weights, forms: dict[int, Form]) -> bool:
        return any(forms[slot] != {slot: ONE} for slot in weights)

    def _highest_on_face(self, cut: HalfSpace, region: Polytope) -> End:
        """One state is written in the others, so that equal terms cancel. Rough ones would not, nearby."""
        graph, pivot = self.terms.graph, min(cut.weights)
        used = graph.used_by([self.rates[slot] for slot in cut.weights])
        if any(self.terms.is_rough(graph.nodes[slot]) for slot in used):
            return self._highest(self.terms.sum_of(_combined(cut.weights, self.rates)), region)
        lead, key = cut.weights[pivot], self.names[pivot]
        terms = [number(-w / lead) * name(self.names[v]) for v, w in cut.weights.items() if v != pivot]
        value = reduce(Expr.__add__, terms + [number(cut.bound / lead)] * bool(cut.bound))
        rate = sum((w * self.model.dynamics[self.names[v]] for v, w in cut.weights.items()), ZERO)
        try:
            total = self.terms.sum_of(graph.forms(substitute([rate], {key: value}))[0])
        except (InputError, UndefinedError):
            return math.inf
        return self._highest(total, region.face(cut, pivot))

    def _span(self, total: Sum, region: Polytope) -> Span:
        try:
            return self.terms.span(total, region, {})
        except UndefinedError:
            return -math.inf, math.inf

    def _highest(self, total: Sum, region: Polytope) -> End:
        return self._span(total, region)[1]
