"""Carry the channels' directions backwards through x' = A x + f(t), where time counts steps.

For any piecewise smooth row l(s) with l(0) = c, differentiating l(s) x(t - s) gives

    c x(t) = l(t) x(0) + int l(s) f(t - s) ds + sum of l(t - t_j) (jump j) - int (l' - l A) x(t - s) ds,

where the last integral includes the jumps of l. Here l is the computed Taylor series of c exp(A s) on each
step. Its defect l' - l A is near rounding, so a crude bound on |x| serves, and nothing is wrapped.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from reach.arithmetic.interval import Array, Interval
from reach.arithmetic.rounding import TINY, padded, roundoff
from reach.core.growth import Growth
from reach.core.tube import CENTRE, HI, LO, RADIUS, SLOPES
from reach.kernels import Indices, Stack, Vector, kernel
from reach.model.affine import MatrixBall, largest_sum

ORDER = 28
_POWERS = np.arange(ORDER + 1)
_TAYLOR = np.array([1 / math.factorial(k) for k in _POWERS])
_FLUSHED = 2.0**-500  # smaller entries of l are dropped, which TINY covers
_ELEVATED = np.array([[4, 1, 0, 0, 0], [0, 3, 2, 0, 0], [0, 0, 2, 3, 0], [0, 0, 0, 1, 4]]) / 4


class Batch(NamedTuple):
    """Some steps of l(s) = sum of l_k s^k/k!."""

    series: Array  # [state, channel, step, k]
    norms: Array  # [channel, step, k]: the sums of |l_k|, up to k = ORDER + 1


@kernel
def _carry(
    starts: Indices, columns: Indices, entries: Vector, taylor: Vector, row: Vector, powers: Stack
) -> None:
    """Fill `powers`, shaped [step, k, state], with l_(k+1) = l_k A, and move `row` to the last step's end."""
    for step in range(len(powers)):
        for i in range(len(row)):
            powers[step, 0, i], row[i] = row[i] if not abs(row[i]) < _FLUSHED else 0.0, 0.0
        for k in range(len(taylor)):
            for i in range(len(row)):
                total = 0.0
                for entry in range(starts[i], starts[i + 1]):
                    total += entries[entry] * powers[step, k, columns[entry]]
                powers[step, k + 1, i] = total
                row[i] += taylor[k] * powers[step, k, i]


def carried(matrix: MatrixBall, directions: Array, steps: int, at_once: int) -> Iterator[Batch]:
    """The series on each step, from directions shaped [channel, state]."""
    transposed, rows = matrix.mid.T.tocsr(), directions.copy()
    arrays = transposed.indptr.astype(np.uint32), transposed.indices.astype(np.uint32), transposed.data
    for first in range(0, steps, at_once):
        powers = np.empty((len(rows), min(at_once, steps - first), ORDER + 2, rows.shape[1]))
        for row, own in zip(rows, powers, strict=True):
            _carry(*arrays, _TAYLOR, row, own)
        yield Batch(np.ascontiguousarray(powers[:, :, :-1].transpose(3, 0, 1, 2)), abs(powers).sum(-1))


@cache
def _table(parts: int) -> tuple[Array, Array]:
    """From a step's l_k to the control points of a cubic on each of its equal parts, then of their error.

    The cubic has the value and slope of l at both ends of a part of length d, and so is within
    d^4 max |l''''|/384 of it. Also returns, for each k, twice a bound on its terms in any row.
    """
    length = 1 / parts
    ends = np.vander(np.arange(parts + 1) / parts, ORDER + 1, increasing=True)
    values = ends * _TAYLOR
    slopes = np.pad(values[:, :-1], ((0, 0), (1, 0))) * (length / 3)
    cubics = np.stack([values[:-1], (values + slopes)[:-1], (values - slopes)[1:], values[1:]], axis=1)
    degree = ORDER - 4
    fourth = [
        [0.0] * 4 + [math.comb(i, k) / math.perm(degree, k) for k in range(degree + 1)]
        for i in range(degree + 1)
    ]
    table = np.vstack([cubics.reshape(-1, ORDER + 1), np.array(fourth) / (384 * parts**4)])
    return table, 2 * _TAYLOR * (1 + _POWERS * length + (_POWERS * length) ** 4 / 384)


class Cubics(NamedTuple):
    """On each segment, a signal lies within `error` of the cubic with these control points."""

    points: Array  # [..., segment, 4]
    error: Array  # [..., segment]


def _control_points(columns: Any, batch: Batch, parts: int) -> tuple[Array, Array]:
    """Shaped [part, point, column, channel, step], and their error without the first two axes."""
    shape = columns.shape[1], *batch.series.shape[1:-1]
    series = columns.T @ batch.series.reshape(len(batch.series), -1)
    values = _table(parts)[0] @ series.reshape(-1, ORDER + 1).T
    return values[: 4 * parts].reshape(parts, 4, *shape), abs(values[4 * parts :]).max(0).reshape(shape)


def _by_segment(points: Array) -> Array:
    parts, _, *others, steps = points.shape
    return np.moveaxis(points, (0, 1), (-2, -1)).reshape(*others, steps * parts, 4)


def responses(columns: Any, batch: Batch, parts: int) -> Cubics:
    """l(s) times each column, shaped [column, channel, segment]. `slack` covers the rounding."""
    points, error = _control_points(columns, batch, parts)
    return Cubics(_by_segment(points), error.repeat(parts, -1))


def widths(columns: Any, batch: Batch, parts: int) -> Array:
    """Control points above the sum of those responses' absolute values, since |.| is convex."""
    points, error = _control_points(columns, batch, parts)
    return _by_segment(np.abs(points, out=points).sum(2) + error.sum(0))


class Image(NamedTuple):
    """A box under a matrix: within `error` of `centre` + `generators` e, for some e in [-1, 1].

    `size` bounds the norm of the sum of all the terms' absolute values. Norms are Euclidean.
    """

    centre: Array
    generators: Any
    size: float
    error: float


def image(matrix: MatrixBall, box: Interval, wide: Array) -> Image:
    """Only the `wide` entries of the box become generators."""
    mid, radius = box.ball()
    extent, sizes = abs(mid) + radius, abs(matrix.mid)
    narrow = radius.copy()
    narrow[wide] = 0
    error = matrix.error @ extent + sizes @ (narrow + extent * roundoff(len(mid)))
    size, error = (padded(float(np.linalg.norm(x)), 2 * sum(sizes.shape)) for x in (sizes @ extent, error))
    return Image(matrix.mid @ mid, matrix.mid[:, wide].multiply(radius[wide]).tocsc(), size, error)


def slack(
    matrix: MatrixBall,
    growth: Growth,
    norms: Array,
    parts: int,
    direction_error: Array,
    size: float,
    error: float,
    terms: int,
) -> Array:
    """All that `responses` and their sums leave out at any time in a step, shaped [channel, step].

    The start, the jumps and the integral of f have norms that add up to `size`, and errors that add up to
    `error`. Each control point is a sum of at most `terms` responses.
    """
    states, steps = matrix.mid.shape[0], norms.shape[1]
    # The sums of |l_k| bound every |l_k x| / |x|. Each l_(k+1) is l_k A with as many roundings as a column
    # has entries, the series leaves out l_(ORDER+1), and its sum at the end of the step is rounded too.
    longest = np.bincount(matrix.mid.indices, minlength=1).max()
    local = largest_sum(matrix.mid) * roundoff(longest) + largest_sum(matrix.error) + roundoff(ORDER + 2)
    defect = padded(local * (norms[..., :-1] @ _TAYLOR) + norms[..., -1] * _TAYLOR[-1], states + ORDER + 4)
    # In step J, |x(t - s)| <= factor size exp(rate (J + 1 - j)) for s in step j. The data's errors move x by
    # at most factor error exp(rate (J + 1)), and the direction's error meets x(t) itself.
    rise = (Interval(np.arange(steps + 1.0)) * Interval(np.float64(growth.rate))).exp()
    start = direction_error * (size + error) + norms[:, 0, 0] * error
    carried = np.cumsum(defect / rise.lo[:-1] + TINY, axis=1) * size + start[:, None]
    # A control point has a sum over the states, one over k with a table of 3 ORDER roundings, and the sums
    # of responses. The absolute values of all their terms add up to at most (weighted sum of |l_k|) size.
    largest = np.maximum.accumulate(norms[..., :-1] @ _table(parts)[1], axis=1)
    rounding = (largest * roundoff(states + 4 * ORDER + terms + 16) + TINY) * size
    return padded(
        growth.factor * rise.hi[1:] * padded(carried, states + steps + 8) + rounding, states + ORDER
    )


def integral(points: Array, parts: int) -> Array:
    """The control points, of degree 4, of the integral from 0 of cubics shaped [channel, segment, 4]."""
    running = np.cumsum(points.reshape(len(points), -1), axis=1).reshape(points.shape) / (4 * parts)
    return np.concatenate([np.pad(running[:, :-1, -1:], ((0, 0), (1, 0), (0, 0))), running], axis=-1)


def curves(centre: Array, radius: Array, slopes: Array, drift: Array, spread: Array, terms: int) -> Array:
    """A tube's curves, from cubics for the centre, radius and slopes, and quartics to add to two of them."""
    result = np.empty((SLOPES + len(slopes), *drift.shape))
    result[CENTRE], result[SLOPES:] = centre @ _ELEVATED + drift, slopes @ _ELEVATED
    result[RADIUS] = padded(radius @ _ELEVATED + spread, terms + 8)
    bounds = Interval.around(result[CENTRE], padded(abs(result[RADIUS:]).sum(0), len(result)))
    result[LO], result[HI] = bounds.lo, bounds.hi
    return np.ascontiguousarray(result.transpose(2, 3, 1, 0))
