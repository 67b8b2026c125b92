"""Trial boxes for sets, and what a splitting search wants to know of their steps."""

from typing import NamedTuple

import numpy as np

from reach.arithmetic.ends import magnitude
from reach.control.strides import FLOOR
from reach.core.matrices import size
from reach.core.ranges import ends_of
from reach.core.sets import Set
from reach.kernels import Counts, Flags, Matrix, Vector, helper

RESOLVED = 1e-6  # a state this far below the largest is no longer resolved relative to itself


class Hints(NamedTuple):
    """By state, unless marked."""

    margin: Vector  # how far runs may stray from the polynomial in the next step
    scale: Vector
    allowed: Vector  # the error of a step that is accurate enough
    weights: Vector  # the inverse of the set's width
    widest: Vector  # of the polynomial so far
    peak: Vector
    moving: Flags
    carried: Flags  # to the next step, so that its errors count
    influence: Vector  # by monomial: its share of the width, integrated over time
    degrees: Counts  # by order in time


def new_hints(moving: Flags, monomials: int, degrees: Counts) -> Hints:
    margin, scale, allowed, weights, widest, peak = np.zeros((6, len(moving)))
    carried = np.ones_like(moving)
    return Hints(margin, scale, allowed, weights, widest, peak, moving, carried, np.zeros(monomials), degrees)


@helper
def propose_box(path: Matrix, old: Set, error: Vector, tolerance: float, hints: Hints, box: Matrix) -> None:
    largest = 0.0
    for state in range(len(path)):
        hints.scale[state] = magnitude(ends_of(path, state)) + old.spread[state]
        largest = max(largest, hints.scale[state])
    for state in range(len(path)):
        hints.scale[state] += RESOLVED * largest
        hints.allowed[state] = tolerance * hints.scale[state] + FLOOR
        pad = (
            max(hints.margin[state], 1.1 * old.spread[state]) + 2.1 * error[state] + 2 * hints.allowed[state]
        )
        box[state, 0], box[state, 1] = path[state, 0] - pad, path[state, 1] + pad


@helper
def remember_margin(needed: Vector, old: Set, growth: float, trusted: bool, hints: Hints) -> None:
    """What a far too long step needed would only spoil the next one."""
    for state in range(len(needed)):
        expected = 1.1 * needed[state] + growth * (needed[state] - old.spread[state])
        hints.margin[state] = expected if trusted else 0.0


@helper
def note_influence(polynomial: Matrix, duration: float, hints: Hints) -> None:
    for state in range(len(polynomial)):
        row = polynomial[state]
        hints.widest[state] = max(hints.widest[state], size(row[1:], len(row) - 1))
        hints.peak[state] = max(hints.peak[state], abs(row[0]))
        weight = hints.moving[state] * duration / (hints.widest[state] + FLOOR)
        for m in range(len(row)):
            hints.influence[m] += weight * abs(row[m])
