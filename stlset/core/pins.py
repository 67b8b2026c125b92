"""Keep what ties at(e, T) to a run's other times. A tube does that for ranges, but not for disturbances.

A new state z takes the value of e at a time s <= T, and keeps it. From s on, at(e, T) is z + at(e - z, T),
whatever z is. The differences of z and the states are channels, in which all earlier disturbances cancel.
"""

from collections.abc import Iterable
from fractions import Fraction

from reach.expression import ZERO, Expr, apply, evaluate, name, walk
from reach.model.ensemble import Ensemble
from reach.model.events import Event
from stlset.core.leaves import Use
from stlset.core.timetable import Timetable

_MOST_STATES = 12  # with the new ones. A larger linear model may need the adjoint method, which copies none


def _outermost(roots: Iterable[Expr]) -> list[Expr]:
    """The at() nodes within no other. An inner one would read z at the outer one's time, maybe before s."""
    return [node for node in walk(roots, lambda node: node.op == "at") if node.op == "at"]


class Pins:
    """`ensemble` has the same runs, with the new states. Copies are taken where a predicate's times begin."""

    def __init__(self, ensemble: Ensemble, uses: Iterable[Use], end: Fraction) -> None:
        self.ensemble, self._end, system = ensemble, end, ensemble.system
        self._copies: dict[Expr, dict[Fraction, Expr]] = {}
        times: dict[Expr, set[Fraction]] = {}
        for use in uses if system.disturbances and not ensemble.equations.is_hybrid else ():
            for node in _outermost(use.formula.expressions()):
                if (pinned := node.args[1].value) <= end and self._can_copy(node.args[0]):
                    early = (time for time in (use.first, use.last) if time < pinned)
                    times.setdefault(node, set()).update(early, [pinned] * (use.last >= pinned))
        if not 0 < (count := sum(map(len, times.values()))) <= _MOST_STATES - len(system.states):
            return
        keys = iter(added := [f"(copy {i})" for i in range(count)])
        self._copies = {node: {time: name(next(keys)) for time in sorted(times[node])} for node in times}
        events = [
            Event({copy.value: node.args[0]}, at=[time])
            for node, copies in self._copies.items()
            for time, copy in copies.items()
        ]
        still = dict.fromkeys(added, ZERO)
        system = system.replaced(dynamics=system.dynamics | still, events=[*system.events, *events])
        constants = ensemble.fixed | ensemble.uncertain
        self.ensemble = Ensemble(system, ensemble.initial | still, constants, ensemble.start, ensemble.assume)

    def _can_copy(self, value: Expr) -> bool:
        """Only a state, since the copy of any other expression may be undefined."""
        return value.op == "name" and value.value in self.ensemble.system.states

    def versions(self, margin: Expr) -> Timetable | None:
        """At each time, the margin in terms of the latest copies."""
        own = {node: self._copies[node] for node in _outermost([margin]) if node in self._copies}

        def at(time: Fraction) -> Expr:
            replaced = {node: node for node in _outermost([margin])}
            for node, copies in own.items():
                if taken := [copy for start, copy in copies.items() if start <= time]:
                    replaced[node] = taken[-1] + apply("at", node.args[0] - taken[-1], node.args[1])
            return evaluate([margin], lambda n, *args: apply(n.op, *args) if args else n, replaced)[0]

        return (
            Timetable.of((t for copies in own.values() for t in copies), self._end, at, None) if own else None
        )
