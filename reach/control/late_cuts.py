"""Guesses at when to reshape a set, and at when and across which direction to cut one that is lost."""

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
# Errors are worth a reshaping from this share of the width and this size. It must gain and may lose so much.
_MUDDLED, _NOTICEABLE, _GAIN, _LOSS = 0.02, 5e-4, 3, 1.15
_WIDEST = 0.12  # of any state, beyond which reshaping thickens a set too much


class Snapshot(NamedTuple):
    polynomial: Matrix
    generators: Matrix

    def width(self, scale: Vector) -> float:
        return float(abs(self.polynomial[:, 1:]).sum(1) @ (1 / scale))

    def errors(self, scale: Vector) -> float:
        return float(abs(self.generators).sum(1) @ (1 / scale))


class Cut(NamedTuple):
    snapshot: int
    weights: Vector
    pivot: int


@quietly
def state_scales(snapshots: Sequence[Snapshot], peak: Vector, keeps_sign: Flags) -> Matrix:
    """A state that keeps its sign is measured against its own size, and any other against its peak.

    Those after `keeps_sign` belong to the clocks, and do not count.
    """
    count = len(keeps_sign)
    sizes = np.array([abs(each.polynomial[:count]).sum(1) for each in snapshots])
    peak = np.fmax(peak[:count], np.fmax.reduce(sizes))
    scales = sizes + np.where(keeps_sign, _FLOOR, 1) * peak + RESOLVED * peak.max() + FLOOR
    return np.pad(scales, ((0, 0), (0, len(snapshots[0].polynomial) - count)), constant_values=np.inf)


def is_muddled(points: Snapshot, scale: Vector, earlier_errors: float) -> bool:
    is_narrow = (abs(points.polynomial[:, 1:]).sum(1) <= _WIDEST * scale).all()
    return bool(is_narrow) and points.errors(scale) > max(
        _MUDDLED * points.width(scale), _NOTICEABLE, _GAIN * earlier_errors
    )


def is_better(new: Snapshot, old: Snapshot, scale: Vector) -> bool:
    is_clearer = _GAIN * new.errors(scale) < old.errors(scale)
    return is_clearer and new.width(scale) < _LOSS * (old.width(scale) + old.errors(scale))


@quietly
def propose_cut(snapshots: Sequence[Snapshot], basis: Basis, scales: Matrix) -> Cut | None:
    """Across the variable or the direction that leaves the later sets narrowest."""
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
