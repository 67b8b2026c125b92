"""A box cut by a few half-spaces, in rational arithmetic, and bounds on affine functions over it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from reach.arithmetic.rational import End, Span, plus, times

Weights = dict[int, Fraction]  # by variable
MOST_IN_A_SHORT_CUT = 8  # variables. Longer cuts only narrow the box, which is cheaper


class HalfSpace(NamedTuple):
    """The sum of weights times variables is at most the bound."""

    weights: Weights
    bound: Fraction


@dataclass(frozen=True, eq=False)
class _Cut:
    """A half-space, each term's least value when it was added, and the bound less the finite of those."""

    weights: Weights
    bound: Fraction
    least: dict[int, End]
    room: Fraction
    endless: frozenset[int]


def negated(weights: Weights) -> Weights:
    return {variable: -weight for variable, weight in weights.items()}


def _minus(weights: Weights, factor: Fraction, other: Weights) -> Weights:
    changed = weights | {variable: weights.get(variable, 0) - factor * c for variable, c in other.items()}
    return {variable: weight for variable, weight in changed.items() if weight}


class Polytope:
    def __init__(self, box: dict[int, Span], cuts: dict[int, list[_Cut]] | None = None) -> None:
        self.box = box
        self._cuts = {} if cuts is None else cuts  # those that read each variable

    def add(self, half: HalfSpace) -> None:
        least = {v: times(weight, self.box[v][weight < 0]) for v, weight in half.weights.items()}
        room = half.bound - sum(term for term in least.values() if not isinstance(term, float))
        cut = _Cut(*half, least, room, frozenset(v for v, term in least.items() if isinstance(term, float)))
        if len(cut.weights) > 1:
            others = self._cuts.get(min(cut.weights), ())
            looser = [old for old in others if old.weights == cut.weights and old.bound >= cut.bound]
            for variable in cut.weights:
                self._cuts[variable] = [*(c for c in self._cuts.get(variable, ()) if c not in looser), cut]
        self._narrow(cut, cut.weights, room, cut.endless)

    def with_all(self, halves: Iterable[HalfSpace]) -> Polytope:
        smaller = Polytope(dict(self.box), dict(self._cuts))
        for half in halves:
            smaller.add(half)
        return smaller

    @property
    def half_spaces(self) -> list[HalfSpace]:
        """Apart from the box's own."""
        cuts = dict.fromkeys(cut for cuts in self._cuts.values() for cut in cuts)
        return [HalfSpace(cut.weights, cut.bound) for cut in cuts]

    def highest(self, weights: Weights) -> End:
        """For any factor f >= 0 of a cut, w x <= f bound + (w - f cut) x. Each f cancels a variable."""
        best = self._highest_in_box(weights)
        shared = Counter(cut for v in weights for cut in self._cuts.get(v, ())) if len(weights) > 1 else {}
        for cut, count in shared.items():
            if count == len(cut.weights) or (count > 1 and len(cut.weights) <= MOST_IN_A_SHORT_CUT):
                factors = {weights[v] / c for v, c in cut.weights.items() if v in weights}
                for factor in sorted(factor for factor in factors if factor > 0)[:MOST_IN_A_SHORT_CUT]:
                    rest = self._highest_in_box(_minus(weights, factor, cut.weights))
                    best = min(best, plus(rest, factor * cut.bound))
        return best

    def span(self, weights: Weights) -> Span:
        if len(weights) == 1:
            ((variable, weight),) = weights.items()
            lo, hi = self.box[variable] if weight > 0 else self.box[variable][::-1]
            return (lo, hi) if weight == 1 else (times(weight, lo), times(weight, hi))
        return -self.highest(negated(weights)), self.highest(weights)

    def side(self, variable: int, value: Fraction, wanted: set[int]) -> Polytope:
        """Where the variable has this value, which narrows the `wanted` others."""
        side = Polytope(self.box | {variable: (value, value)}, self._cuts)
        for cut in self._cuts.get(variable, ()):
            if others := (wanted - {variable}).intersection(cut.weights):
                freed = Fraction(0) if variable in cut.endless else Fraction(cut.least[variable])
                room = cut.room + freed - cut.weights[variable] * value
                side._narrow(cut, others, room, cut.endless - {variable})
        return side

    def face(self, half: HalfSpace, pivot: int) -> Polytope:
        """Where the half-space holds with equality, in the variables other than the pivot."""
        lo, hi = self.box[pivot]
        ends = [(Fraction(sign), end) for sign, end in ((-1, -lo), (1, hi)) if not isinstance(end, float)]
        moved = [HalfSpace({pivot: sign}, end) for sign, end in ends]
        moved += [HalfSpace(cut.weights, cut.bound) for cut in self._cuts.get(pivot, ())]
        kept = {v: [cut for cut in cuts if pivot not in cut.weights] for v, cuts in self._cuts.items()}
        face = Polytope(dict(self.box), kept)
        for weights, bound in moved:
            factor = weights[pivot] / half.weights[pivot]
            face.add(HalfSpace(_minus(weights, factor, half.weights), bound - factor * half.bound))
        return face

    def _highest_in_box(self, weights: Weights) -> End:
        total: End = Fraction(0)
        for variable, weight in weights.items():
            total = plus(total, times(weight, self.box[variable][weight > 0]))
        return total

    def _narrow(self, cut: _Cut, variables: Iterable[int], room: Fraction, endless: frozenset[int]) -> None:
        """No term exceeds the bound less the least values of the others. An emptied range keeps one end."""
        for variable in (variable for variable in variables if endless <= {variable}):
            weight, (lo, hi) = cut.weights[variable], self.box[variable]
            end = (room if endless else room + cut.least[variable]) / weight
            self.box[variable] = (lo, max(lo, min(hi, end))) if weight > 0 else (min(hi, max(lo, end)), hi)
