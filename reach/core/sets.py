"""Sets P(e) + G h: a polynomial in e in [-1, 1]^v, plus a zonotope that holds every error made so far."""

from typing import NamedTuple

import numpy as np

from reach.arithmetic.ends import around
from reach.arithmetic.rounding import padded, roundoff
from reach.core.matrices import multiply_into, size
from reach.core.monomials import Basis, quick_ball
from reach.kernels import Counts, Matrix, Vector, helper


class Channels(NamedTuple):
    """The linear combinations of states that are recorded, shaped [channel, state].

    `error` covers a weight's width and its share of the rounding of a sum over twice the states.
    """

    mid: Matrix
    error: Matrix


class Set(NamedTuple):
    polynomial: Matrix  # [state, monomial]
    generators: Matrix  # [state, generator], of which the first `used[0]` count
    used: Counts
    spread: Vector  # the zonotope's radius along each state, from `measure`
    along: Vector  # the same along each channel
    row: Vector  # scratch, as long as the generators


def new_set(states: int, basis: Basis, capacity: int, channels: Channels) -> Set:
    polynomial, generators = np.zeros((states, len(basis.even))), np.empty((states, capacity))
    vectors = np.zeros(states), np.zeros(len(channels.mid)), np.empty(capacity)
    return Set(polynomial, generators, np.zeros(1, np.int64), *vectors)


@helper
def measure(points: Set) -> None:
    for state in range(len(points.spread)):
        points.spread[state] = padded(size(points.generators[state], points.used[0]), points.used[0])


@helper
def measure_channels(channels: Channels, points: Set) -> None:
    """Needs `spread`."""
    used, states = points.used[0], len(points.spread)
    for channel in range(len(channels.mid)):
        radius, slack, terms = 0.0, 0.0, 0
        for state in range(states):
            radius += abs(channels.mid[channel, state]) * points.spread[state]
            slack += channels.error[channel, state] * points.spread[state]
            terms += channels.mid[channel, state] != 0
        if terms > 1:
            for h in range(used):
                points.row[h] = 0.0
            for state in range(states):
                weight = channels.mid[channel, state]
                for h in range(used if weight != 0 else 0):
                    points.row[h] += weight * points.generators[state, h]
            radius = size(points.row, used)
        points.along[channel] = padded(radius + slack, used + states)


@helper
def write_hull(basis: Basis, points: Set, ends: Matrix) -> None:
    """Write a box around the set into the first rows of `ends`."""
    for state in range(len(points.spread)):
        mid, radius = quick_ball(basis.even, points.polynomial[state])
        ends[state, 0], ends[state, 1] = around(mid, padded(radius + points.spread[state], 1))


@helper
def carry_errors(old: Set, jacobian: Matrix, radius: Matrix, error: Vector, new: Set) -> None:
    """The zonotope after a map whose Jacobian is within `radius` of `jacobian`, plus the box `error`.

    With J = mid + r, J G h lies in mid G h plus the box |r| spread. The product mid G has one rounding for
    each state. The caller makes room for as many more generators, and then calls `measure`.
    """
    states, used = len(error), old.used[0]
    multiply_into(jacobian, old.generators, used, new.generators)
    for of in range(states):
        total = error[of]
        for by in range(states):
            total += old.spread[by] * (radius[of, by] + roundoff(states) * abs(jacobian[of, by]))
            new.generators[of, used + by] = 0.0
        new.generators[of, used + of] = padded(total, states + 2)
    new.used[0] = used + states
