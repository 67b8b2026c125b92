"""A model as a hybrid automaton: its guards, and one smooth model for each field that runs follow."""

from __future__ import annotations

from functools import lru_cache

from reach.expression import ONE, ZERO, Expr, name, number
from reach.hybrid.regions import Region, region_of
from reach.hybrid.surfaces import Roots, level_of, rate_of, reads, repeats_a_name, simplified, switches
from reach.model.prepared import Model

# Spare states: how far each run has to go to a surface, or the value of any expression, and its rate.
GAP, RATE = "(gap)", "(rate)"


class Automaton:
    """Its states are the model's, t, GAP and RATE. `guards` has the region of each guarded transition."""

    def __init__(self, model: Model) -> None:
        equations = model.ensemble.equations
        start = {"t": number(model.ensemble.start), GAP: ZERO, RATE: ZERO}
        self.model = model.with_dynamics(model.dynamics | {"t": ONE, GAP: ZERO, RATE: ZERO}, start)
        self.states, self.field = tuple(self.model.states), tuple(self.model.dynamics.values())
        self.time, self.gap = self.states.index("t"), self.states.index(GAP)
        self.transitions, self.resets = equations.transitions, model.events
        self.disturbances = frozenset(model.signals)
        self.counts = {key: equations.start[key] for key in equations.discrete if key in model.position}
        self.guards: dict[int, Region] = {
            i: region_of(jump.condition.rewritten(model.written_out))
            for i, jump in enumerate(self.transitions)
            if jump.condition
        }
        self.priorities = [
            jump.priority and model.written_out([jump.priority])[0] for jump in self.transitions
        ]
        # Otherwise only the first event that is due matters.
        self.queues = any(j.priority or j.persistent or j.values_from_trigger for j in self.transitions)

    def is_rough(self, value: Expr) -> bool:
        """True if it may jump along a flow."""
        return bool(switches(value)) or not self.disturbances.isdisjoint(reads(value))

    def rate(self, value: Expr, field: Roots) -> Expr:
        return rate_of(value, self.states, field)

    def sweeping(self, field: Roots) -> Roots:
        """Over 0 <= s <= 1, each run follows the field for the time GAP."""
        return _scaled(field, name(GAP))

    def approaching(self, field: Roots, surface: Expr) -> tuple[dict[str, Expr], Roots]:
        """Assignments, and a field in which each run then reaches the surface at s = 1 (Hénon, On the
        numerical computation of Poincaré maps, 1982).
        """
        rate = self.rate(surface, field)
        if self.is_rough(rate) or not repeats_a_name(rate):
            return {GAP: -surface}, _scaled(field, name(GAP) / rate)
        # Intervals would overestimate this rate, so it becomes a state, and stands in for itself.
        level = level_of(surface)
        weights = [(self.states.index(key), weight) for key, weight in (level[0] if level else ())]
        for lead, weight in [(i, w) for i, w in weights if w.is_number and field[i] is not ZERO][:1]:
            own = simplified(field[lead] + (name(RATE) - rate) / weight)
            field = (*field[:lead], own, *field[lead + 1 :])
        carried = (*field[:-1], self.rate(rate, field))
        return {GAP: -surface, RATE: rate}, _scaled(carried, name(GAP) / name(RATE))


@lru_cache(maxsize=256)
def _scaled(field: Roots, speed: Expr) -> Roots:
    return tuple(rate if rate is ZERO else speed * rate for rate in field)


@lru_cache(maxsize=256)
def following(automaton: Automaton, field: Roots) -> Model:
    return automaton.model.with_dynamics(dict(zip(automaton.states, field, strict=True)))
