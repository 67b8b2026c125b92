"""Guesses at when, and across which direction, to cut a set that is later lost."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reach.arithmetic.rounding import quietly
from reach.control.strides import FLOOR
from reach.control.trial_boxes import RESOLVED
from reach.core.halving import halves
from reach.core.monomials import Basis
from reach.kernels import Flags, Matrix, Vector

_NEGLIGIBLE = 0.05  # of a direction's largest weight
_FLOOR = 0.01  # of a state's peak
_NEARLY, _PREFERENCE = 1.15, 0.1  # as narrow as the narrowest; and for a cut across one variable
# The errors' share of a set up to which: going further back gains nothing, it can be cut, its shape is true.
_ACCURATE, _USABLE, _TELLING = 1e-6, 0.03, 0.3


class Snapshot(NamedTuple):
    polynomial: Matrix
    generators: Matrix


class Cut(NamedTuple):
    snapshot: int
    weights: Vector
    pivot: int


@quietly
def propose_cut(snapshots: Sequence[Snapshot], basis: Basis, keeps_sign: Flags) -> Cut | None:
    """Across the variable or the direction that leaves the later sets narrowest.

    A state that keeps its sign is measured against its own size, and any other against its peak.
    """
    sizes = np.array([abs(each.polynomial[:, : 1 + basis.variables]).sum(1) for each in snapshots])
    peak = np.fmax.reduce(sizes)
    scales = sizes + np.where(keeps_sign, _FLOOR, 1) * peak + RESOLVED * peak.max() + FLOOR
    sets = np.array([each.polynomial for each in snapshots]) / scales[..., None]
    errors = np.array([abs(each.generators).sum(1) for each in snapshots]) / scales
    errors = errors.sum(1) / abs(sets[..., 1:]).sum((1, 2))
    if not errors[0] < 1:
        return None
    count = max(1, int(np.argmin([*(errors < _TELLING), False])))
    linear = sets[:count, :, 1 : 1 + basis.variables]
    later = sorted({count // 2, 3 * count // 4, count - 1})

    def narrowing(at: int, weights: Vector, pivot: int) -> float:
        after = max(abs(half[:, 1:]).sum() for half, _ in halves(basis, sets[at], weights, pivot))
        return float(after / abs(sets[at, :, 1:]).sum())

    direction = np.linalg.eigh(sum(x.T @ x / (x**2).sum() for x in linear[later]))[1][:, -1]
    pivot = int(abs(direction).argmax())
    weights = np.where(abs(direction) > _NEGLIGIBLE * abs(direction[pivot]), direction / direction[pivot], 0)
    # An oblique cut widens the set in other directions, so it waits until those have shrunk.
    usable = [i for i in range(count) if errors[i] <= max(errors[0], _USABLE)]
    widths = np.array([narrowing(i, weights, pivot) for i in usable])
    thin = [
        i for i, width in zip(usable, widths, strict=True) if not width > max(1.0, _NEARLY * widths.min())
    ]
    cuts = [Cut(thin[0], weights, pivot)]
    cuts += [
        Cut(0, np.eye(basis.variables)[v], int(v)) for v in np.argsort(-abs(linear[later]).sum((0, 1)))[:2]
    ]

    def cost(cut: Cut) -> float:
        mean = np.mean([narrowing(at, *cut[1:]) for at in later])
        return float(mean + _PREFERENCE * (np.count_nonzero(cut.weights) > 1))

    best = min(cuts, key=cost)
    return best._replace(snapshot=max(i for i in range(count) if i == best.snapshot or errors[i] < _ACCURATE))
