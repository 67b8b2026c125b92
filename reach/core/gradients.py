"""The series of `polynomials.py` over a whole box, in balls, with first derivatives if they are asked for.

Derivatives are by each variable, and then by the signal d of each of the tape's rough slots, scaled to
|d| <= 1.
"""

from typing import NamedTuple

import numpy as np

from reach.arithmetic.ends import MUL, SQUARE, ball
from reach.arithmetic.rounding import ROUNDING, TINY, roundoff
from reach.core.ranges import Lines, Ranges, ends_of
from reach.kernels import Stack, Stacks, helper, signed
from reach.model.tape import LINEAR, Tape

MID, RADIUS = 0, 1


class Balls(NamedTuple):
    value: Stack  # [slot, k, (MID, RADIUS)]
    gradient: Stacks  # [slot, k, (MID, RADIUS), by]


def new_balls(tape: Tape, order: int, derivatives: int) -> Balls:
    shape = len(tape.kind), order + 1, 2
    return Balls(np.zeros(shape), np.zeros((*shape, derivatives)))


@helper(inline=True)
def size_of(value: Stack, slot: int, k: int) -> float:
    return abs(value[slot, k, MID]) + value[slot, k, RADIUS]


@helper(inline=True)
def _add_gradient(gradient: Stacks, slot: int, k: int, source: int, j: int, c: float, error: float) -> None:
    """Add a gradient times the ball c +- error, where `error` includes the rounding of the middle."""
    for by in range(gradient.shape[3]):
        mid, radius = gradient[source, j, MID, by], gradient[source, j, RADIUS, by]
        gradient[slot, k, MID, by] += c * mid
        gradient[slot, k, RADIUS, by] += radius * (abs(c) + error) + abs(mid) * error


@helper(inline=True)
def _clear(gradient: Stacks, slot: int, k: int) -> None:
    for by in range(gradient.shape[3]):
        gradient[slot, k, MID, by] = gradient[slot, k, RADIUS, by] = 0.0


@helper(inline=True)
def _finish(balls: Balls, slot: int, k: int, mid: float, radius: float, terms: int) -> None:
    """Store the value, and cover the rounding of the radii, which are sums of 2 `terms` products."""
    factor = 1 + roundoff(2 * terms + 4)
    if k:
        balls.value[slot, k, MID], balls.value[slot, k, RADIUS] = mid, radius * factor + TINY
    for by in range(balls.gradient.shape[3]):
        balls.gradient[slot, k, RADIUS, by] = balls.gradient[slot, k, RADIUS, by] * factor + TINY


@helper
def enclose_series(tape: Tape, lines: Lines, ranges: Ranges, step: float, balls: Balls) -> None:
    """The terms of x(step*s) in powers of s, for every start in the box of `ranges`."""
    value, gradient, signal = balls.value, balls.gradient, 0
    for slot in range(len(tape.kind)):
        value[slot, 0, MID], value[slot, 0, RADIUS] = ball(ends_of(ranges.ends, slot))
    for state in range(min(tape.variables, gradient.shape[3])):
        gradient[state, 0, MID, state] = 1.0
    for k in range(value.shape[1] - 1):
        for slot in range(tape.variables, len(tape.kind)):
            kind, a, b = tape.kind[slot], signed(tape.first[slot]), signed(tape.second[slot])
            mid, radius, terms = 0.0, 0.0, 2 * k + 2
            _clear(gradient, slot, k)
            if kind == LINEAR or lines.active[slot]:
                terms = b - a if kind == LINEAR else 1
                for term in range(terms):
                    source, c, error = a, lines.slope[slot], abs(lines.slope[slot]) * ROUNDING
                    if kind == LINEAR:
                        at = np.uint64(a + term)
                        source, c, error = signed(tape.term_slot[at]), tape.coefficient[at], tape.error[at]
                    x, r = value[source, k, MID], value[source, k, RADIUS]
                    mid, radius = mid + c * x, radius + r * (abs(c) + error) + abs(x) * error
                    _add_gradient(gradient, slot, k, source, k, c, error)
            else:
                # The middle sums 2 k + 2 products of three factors, of which the weight was rounded once.
                rounding, is_product = roundoff(2 * k + 4), kind in (MUL, SQUARE)
                for j in range(0 if is_product or k == 0 else 1, k // 2 + 1 if kind == SQUARE else k + 1):
                    weight = (
                        (2.0 - (2 * j == k)) if kind == SQUARE else 1.0 if is_product or k == 0 else j / k
                    )
                    x, y = weight * value[a, j, MID], weight * value[b, k - j, MID]
                    x_error = weight * value[a, j, RADIUS] + rounding * abs(x) + TINY
                    y_error = weight * value[b, k - j, RADIUS] + rounding * abs(y) + TINY
                    mid += y * value[a, j, MID]
                    radius += value[a, j, RADIUS] * (abs(y) + y_error) + abs(value[a, j, MID]) * y_error
                    _add_gradient(gradient, slot, k, a, j, y, y_error)
                    if is_product or k:  # a function's term 0 has the chain rule: slope times gradient
                        _add_gradient(gradient, slot, k, b, k - j, x, x_error)
            _finish(balls, slot, k, mid, radius, terms)
            if k == 0 and signal < len(tape.rough) and tape.rough[signal] == slot:
                # A signal is new at its own slot, so this derivative was 0.
                if tape.variables + signal < gradient.shape[3]:
                    gradient[slot, 0, MID, tape.variables + signal] = ranges.deviation[slot]
                signal += 1
        # x_(k+1) = step f_k/(k + 1). The factor has three roundings, and its product one.
        factor = step / (k + 1)
        error = factor * roundoff(0)
        for state in range(tape.variables):
            rate = signed(tape.outputs[state])
            _clear(gradient, state, k + 1)
            _add_gradient(gradient, state, k + 1, rate, k, factor, error)
            x, r = value[rate, k, MID], value[rate, k, RADIUS]
            _finish(balls, state, k + 1, factor * x, r * (factor + error) + abs(x) * error, 1)
