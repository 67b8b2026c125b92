"""Half-spaces that may hold. `region.py` checks each."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array, eye_array, hstack

from reach.arithmetic.rational import Span, to_floats
from reach.expression import ONE, walk
from reach.model import conservation
from reach.model.linear import CONSTANT, linearise
from reach.trapping.polytope import MOST_IN_A_SHORT_CUT, HalfSpace, Weights, negated
from reach.trapping.region import Region
from reach.trapping.terms import UndefinedError, constant

_FARTHEST, _NEAREST, _LEAST_GAIN = 1e40, 1e-12, 0.01  # of a side, beside the start's size
_RESOLUTION = 2**44  # floats: a side is found to 0.4 %
_LARGEST_DENOMINATOR = 10**7


def signs(region: Region) -> list[HalfSpace]:
    """Each state, and each affine factor such as `total - x`, keeps the sign that it starts with."""
    slots = region.terms.slots
    nodes = [
        node for node in walk(region.model.dynamics.values()) if node.op in ("mul", "div", "pow", "sqrt")
    ]
    factors = linearise([a for node in nodes for a in node.args], str, lambda node, *_: {node: ONE})
    found: dict[tuple, HalfSpace] = {}
    for form in [*({key: ONE} for key in slots), *factors]:
        if not all((key in slots or key == CONSTANT) and c.is_number for key, c in form.items()):
            continue
        weights = {slots[key]: c.value for key, c in form.items() if key != CONSTANT and c.value}
        if not 0 < len(weights) <= MOST_IN_A_SHORT_CUT:
            continue
        offset = form[CONSTANT].value if CONSTANT in form else 0
        for factor in (sign / abs(weights[min(weights)]) for sign in (-1, 1)):
            cut = HalfSpace({slot: factor * weights[slot] for slot in sorted(weights)}, -factor * offset)
            if region.at_start(cut.weights) <= cut.bound < region.polytope.highest(cut.weights):
                found[*cut.weights.items(), cut.bound] = cut
    return list(found.values())


def conserved_sums(region: Region) -> Iterator[Weights]:
    rates = {region.names[slot]: rate for slot, rate in region.rates.items()}
    for law in conservation.laws({key: rate for key, rate in rates.items() if any(rate.values())}):
        weights = {region.terms.slots[str(key)]: weight for key, weight in law.items()}
        yield from (weights, negated(weights))


def _rank(value: float) -> int:
    """Its place among the floats, so that halving works across all magnitudes."""
    return int(math.copysign(1, value)) * struct.unpack("q", struct.pack("d", abs(value)))[0]


def _ranked(rank: int) -> float:
    return math.copysign(struct.unpack("d", struct.pack("q", abs(rank)))[0], rank)


def nearer_side(region: Region, slot: int, sign: int) -> HalfSpace | None:
    """About the least inward bound on the state times `sign`, if that gains anything."""
    weights = {slot: Fraction(sign)}
    start, old = region.at_start(weights), region.polytope.highest(weights)

    def is_inward(bound: float | Fraction) -> bool:
        return region.is_inward(HalfSpace(weights, Fraction(bound)), region.polytope)

    if not (isinstance(start, Fraction) and start < old):
        return None
    if is_inward(start):
        return HalfSpace(weights, start)
    near, far = to_floats((start, old))
    size = abs(near) or 1.0
    far = min(
        far - _LEAST_GAIN * min(abs(far), _FARTHEST * size) if far else -_NEAREST * size, _FARTHEST * size
    )
    if not (near < far < math.inf and is_inward(far)):
        return None
    low, high = _rank(near or min(far, 1.0) / _FARTHEST), _rank(far)
    while high - low > _RESOLUTION:
        middle = (low + high) // 2
        low, high = (low, middle) if is_inward(_ranked(middle)) else (middle, high)
    return HalfSpace(weights, Fraction(_ranked(high)))


class CoveringSums:
    """The sum of nonnegative states with the least budget that counts a given one, by linear programming.

    The unknowns are the weights, and the positive and the negative part of each term's net coefficient.
    """

    def __init__(self, region: Region) -> None:
        box, known = region.polytope.box, dict[int, Span]()
        starts = {slot: region.at_start({slot: Fraction(1)}) for slot in box if box[slot][0] >= 0}
        self.slots = [slot for slot, start in starts.items() if start < _FARTHEST]
        entries = [
            (term, column, to_floats(constant(c))[0])
            for column, slot in enumerate(self.slots)
            for term, c in region.rates[slot].items()
        ]
        terms = {term: row for row, term in enumerate(dict.fromkeys(term for term, *_ in entries))}

        def span(term: int) -> tuple[float, float]:
            try:
                return to_floats(region.terms.of_slot(term, region.polytope, known)) if term else (1.0, 1.0)
            except UndefinedError:
                return -math.inf, math.inf

        rows, columns = [terms[term] for term, *_ in entries], [column for _, column, _ in entries]
        values, scale = np.array([value for *_, value in entries]), np.full(len(terms), 1e-300)
        np.maximum.at(scale, rows, abs(values))
        matrix = coo_array((values / scale[rows], (rows, columns)), shape=(len(terms), len(self.slots)))
        self._matrix = hstack([matrix, -eye_array(len(terms)), eye_array(len(terms))])
        lo, hi = np.array([span(term) for term in terms]).reshape(-1, 2).T * (scale * float(region.duration))
        costs = np.concatenate([[float(starts[slot]) for slot in self.slots], hi, -lo]).clip(0)
        self._usable = costs < _FARTHEST
        costs = np.where(self._usable, costs, 0)
        unit = np.median(costs[costs > 0]) if costs.any() else 1.0
        # A small price on each weight keeps out the states that start at 0 and are of no use.
        self._costs = (costs / unit).clip(max=1e9) + 1e-6 * (np.arange(len(costs)) < len(self.slots))

    def around(self, slot: int) -> Weights | None:
        if slot not in self.slots or not self._matrix.shape[0]:
            return None
        bounds = np.stack([np.zeros(len(self._costs)), np.where(self._usable, np.inf, 0)], axis=1)
        bounds[self.slots.index(slot)] = 1
        found = linprog(self._costs, A_eq=self._matrix, b_eq=np.zeros(self._matrix.shape[0]), bounds=bounds)
        if not found.success:
            return None
        weights = (Fraction(weight).limit_denominator(_LARGEST_DENOMINATOR) for weight in found.x)
        return {slot: weight for slot, weight in zip(self.slots, weights, strict=False) if weight > 0}
