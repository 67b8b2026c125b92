"""From the Bernstein curve of a step to bounds on each channel along it."""

from typing import NamedTuple

import numpy as np

from reach.arithmetic.rounding import ROUNDING, below, padded, roundoff
from reach.core.monomials import Basis, lower_bounds, new_scratch
from reach.core.sets import Channels
from reach.core.tube import CENTRE, HI, LO, RADIUS, SLOPES
from reach.kernels import Matrix, Stack, Vector, helper


class Curve(NamedTuple):
    """At s in [0, 1], runs lie within (1 - s) before + s after + s (1 - s) bulge of the curve `control`."""

    control: Stack  # [control point, state, monomial]
    before: Vector  # [channel]
    after: Vector  # [channel]
    bulge: Vector  # [state]
    lanes: Matrix  # scratch: each channel's polynomial at each control point, and its negative
    scratch: Stack
    bounds: Vector


def new_curve(points: int, states: int, basis: Basis, channels: Channels) -> Curve:
    count, size = len(channels.mid), len(basis.even)
    lanes = 2 * points * count
    vectors = np.zeros(count), np.zeros(count), np.zeros(states)
    scratch = np.zeros((size, lanes)), new_scratch(basis, lanes), np.zeros(lanes)
    return Curve(np.zeros((points, states, size)), *vectors, *scratch)


@helper
def record(basis: Basis, channels: Channels, curve: Curve, segment: Stack) -> None:
    """Write one segment of a tube."""
    points, states, size = curve.control.shape
    count, lanes, order = len(channels.mid), curve.lanes, points - 1
    half = points * count
    for channel in range(count):
        for point in range(points):
            lane, slack, bulge = point * count + channel, 0.0, 0.0
            for m in range(size):
                lanes[m, lane] = 0.0
            for state in range(states):
                weight, error = channels.mid[channel, state], channels.error[channel, state]
                if error != 0:
                    norm = 0.0
                    for m in range(size):
                        lanes[m, lane] += weight * curve.control[point, state, m]
                        norm += abs(curve.control[point, state, m])
                    slack += error * norm
                    bulge += (abs(weight) + error) * curve.bulge[state]
            # The control points of 1 - s, s and s (1 - s).
            radius = (order - point) * curve.before[channel] + point * curve.after[channel]
            radius = (radius + point * (order - point) / (order - 1) * bulge) / order
            segment[point, channel, RADIUS] = padded(radius + slack, states + size + 8)
    for m in range(size):
        for lane in range(half):
            lanes[m, half + lane] = -lanes[m, lane]
    lower_bounds(basis, lanes, curve.scratch, curve.bounds)
    curved = curve.scratch[1, 0]
    for lane in range(half):
        curved[lane] = 0.0
    for m in range(1 + basis.variables, size):
        for lane in range(half):
            curved[lane] += abs(lanes[m, lane])
    for point in range(points):
        for channel in range(count):
            lane, entry = point * count + channel, segment[point, channel]
            entry[LO] = below(curve.bounds[lane] - entry[RADIUS], ROUNDING)
            entry[HI] = -below(curve.bounds[half + lane] - entry[RADIUS], ROUNDING)
            entry[CENTRE], entry[RADIUS] = (
                lanes[0, lane],
                (entry[RADIUS] + curved[lane]) * (1 + roundoff(size)),
            )
            for variable in range(basis.variables):
                entry[SLOPES + variable] = lanes[1 + variable, lane]
