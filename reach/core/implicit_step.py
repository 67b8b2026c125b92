"""The check of one implicit step of a set P(e) + G h, whose length does not depend on the fastest rate.

The caller proposes any polynomial path P(e, u) with u = 2 s - 1, and any matrices V and W, with W near the
inverse of V. Write x = P + V y. By `node_models.py`, over 0 <= s <= 1,

    y' = A y + B d + defect + noise,

where A and B are constant, the defect is how far P is from solving the equation, and the noise is rounding.
The part of y that starts in the `slow` rows is followed exactly. The other part, which has all inputs, is
assumed to stay below a trial bound. That bounds the d, and through `propagators.py` the part itself. If the
result is strictly below the trial bound, no run can reach that first, so every run exists and is enclosed.
"""

import math
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from reach.arithmetic.ends import RECIPROCAL
from reach.arithmetic.rounding import TINY, roundoff
from reach.core.bending import bending
from reach.core.monomials import Basis
from reach.core.node_models import (
    REST,
    TERMS,
    Errors,
    bound_errors,
    expand_nodes,
    needed_slots,
    new_errors,
    new_nodes,
    operands,
)
from reach.core.propagators import propagators
from reach.core.ranges import new_lines
from reach.core.recording import Curve
from reach.core.sets import Channels
from reach.core.status import NO_SLOT
from reach.kernels import Flags, Matrix, Stack, Vector
from reach.model.tape import LINEAR, Tape

_BOXING = 0.7


class Modes(NamedTuple):
    """V and W. Any are sound."""

    right: Matrix
    left: Matrix


class Trial(NamedTuple):
    """What follows if the second part of y stays below some bound."""

    culprit: int
    inputs: Vector  # the defect and the noise, by row of y
    pushed: Vector  # bounds B d
    bent: Vector  # bounds its leading part, but for the term `along` of `bending.py`
    needed: Vector  # that part's own bound


@cache
def _conversions(order: int) -> tuple[Matrix, Matrix, Matrix]:
    """From powers of u to Bernstein's control points (rounded once, and at most 1 in size), to Chebyshev's
    coefficients (exact, with columns that sum to 1), and to the powers of the derivative by s (exact).
    """
    ks, comb = range(order + 1), math.comb
    bernstein = [
        [
            sum(
                Fraction(comb(k, i) * 2**i * (-1) ** (k - i) * comb(j, i), comb(order, i))
                for i in range(k + 1)
            )
            for k in ks
        ]
        for j in ks
    ]
    chebyshev = [
        [comb(k, (k - j) // 2) * (1 + (j > 0)) / 2**k if j <= k and (k - j) % 2 == 0 else 0 for k in ks]
        for j in ks
    ]
    return np.array(bernstein, float), np.array(chebyshev, float), np.diag(2.0 * np.arange(1, order + 1), 1)


def _in_time(matrix: Matrix, series: Stack) -> Stack:
    return (matrix @ series.reshape(len(series), -1)).reshape(series.shape)


class ImplicitStep:
    """Call `expand`, `linearise` and `assume`, in that order, and `conclude` once a trial bound `holds`."""

    def __init__(self, tape: Tape, basis: Basis, order: int, invariant: Matrix) -> None:
        self.tape, self.basis, self.order, self.states = tape, basis, order, tape.variables
        self.lines, self.nodes = new_lines(tape), new_nodes(tape, needed_slots(tape), basis, order)
        self.errors = new_errors(self.nodes, invariant)
        curved = [slot for slot in self.nodes.slots.tolist() if tape.kind[slot] != LINEAR]
        read = {source for slot in curved for source in operands(tape, slot)}
        read |= {slot for slot in curved if RECIPROCAL in tape.kind[operands(tape, slot)]}
        self._watched = np.array(sorted(read.union(range(self.states))))
        self._curved = np.array(curved, int)
        self._outputs = tape.outputs.astype(int)

    def expand(self, polynomial: Matrix, generators: Matrix, path: Stack, step: float) -> Matrix:
        """Returns the Jacobian over the step, from which the caller proposes `Modes`."""
        nodes, states, terms = self.nodes, self.states, path.shape[0] * path.shape[2]
        expand_nodes(
            self.tape, self.basis, self.lines, nodes, path, self.basis.degree, nodes.gradient.shape[1]
        )
        # No bound below is computed with more roundings, in all, than `_pad` covers.
        self._pad = 1 + roundoff(
            4 * (terms + generators.shape[1] + nodes.gradient.shape[1]) + 16 * states + 64
        )
        bernstein, chebyshev, derivative = _conversions(self.order)
        self._control, self._generators, self._step = _in_time(bernstein, path), generators, step
        rounding, sizes = roundoff(self.order + 2), abs(path).sum(2)
        self._slack = rounding * sizes.sum(0)  # of any control point
        self._rest = abs(self._control[0] - polynomial).sum(1) + self._slack

        # The step's length has two roundings, which `rounding` covers here and roundoff(0) in `assume`.
        rates = step * nodes.models.mid[self._outputs].transpose(1, 0, 2)
        self._defect = _in_time(chebyshev, rates - _in_time(derivative, path))
        self._defect_noise = 2 * rounding * (abs(rates).sum((0, 2)) + derivative.sum(0) @ sizes)
        gradient = step * nodes.gradient[self._outputs]
        self._jacobian, self._pushes = gradient[:, :states], gradient[:, states:]
        return self._jacobian

    def linearise(self, modes: Modes) -> bool:
        """Change to the coordinates y. False if their errors cannot be bounded."""
        (right, left), states, generators = modes, self.states, self._generators
        self.right, self._right_size, rounding = right, abs(right), 2 * roundoff(states)
        # V fl(W X) is within `_loose` |X| of X, even if X is the rounded product of two such factors.
        identity, left_size = np.eye(states), abs(left)
        self._loose = abs(identity - right @ left) + rounding * (self._right_size @ left_size + identity)
        self._loose *= 1 + rounding
        # V^-1 = (W V)^-1 W, and the rows of |I - W V| sum to at most `skew`, which must be well below 1/2.
        skew = (abs(identity - left @ right).sum(1) + rounding * (left_size @ self._right_size.sum(1))).max()
        self._inverse_size = left_size + 2 * skew * left_size.max(0)
        self.matrix, self.pushes = left @ (self._jacobian @ right), left @ self._pushes
        self.exponential, self.integral = np.empty((2, states, states))
        self._inexact = propagators(self.matrix, self.exponential, self.integral)
        if not (skew < 0.1 and self._inexact < 1):
            return False
        self.push_sizes, self._jacobian_size = abs(self.pushes), abs(self._jacobian)
        self._own_push_sizes, self._defect_size = abs(self._pushes), abs(self._defect).sum((0, 2))
        self.defect = abs(left @ self._defect).sum((0, 2))
        self.spread = abs(generators).sum(1)
        self._rest = self._rest + self._loose @ self.spread
        self._starts = left @ generators
        self._start_size, self._matrix_size = abs(self._starts).sum(1), abs(self.matrix)
        self.slow: Flags = self._matrix_size.diagonal() < 1
        self._follow_slow_rows()
        self.fast_start = self._start_size * ~self.slow * self._pad
        # M times that, rounded up.
        falling = np.minimum(self.matrix.diagonal(), 0) * self.fast_start
        self._fast_rate = self._matrix_size @ self.fast_start * self._pad + 2 * falling / self._pad
        return True

    def _follow_slow_rows(self) -> None:
        """That part of y is within `_strayed` of the chord from `_first` h to `_last` h."""
        start, slow = self._start_size * self.slow, self.slow
        self._first, self._last = self._starts * slow[:, None], self.exponential[:, slow] @ self._starts[slow]
        # A curve is within its length of its chord, and within a quarter of its total turning. Its speed
        # and its acceleration obey the same equation as y.
        speed = self._matrix_size @ start
        strayed = np.minimum(self.integral @ speed, 0.25 * (self.integral @ (self._matrix_size @ speed)))
        self._strayed = strayed + self._exponential_error(start)
        self._slow_size = np.maximum(start, abs(self._last).sum(1)) + self._strayed
        middle = 0.5 * (self._first + self._last)
        self.beside_middle = (
            0.5 * abs(self._last - self._first).sum(1) + self._strayed + roundoff(0) * self._slow_size
        )
        self.bending = bending(
            self.nodes, self._curved, self.basis.variables, self.pushes, self.right, middle
        )
        self._reading = self._reader(self.nodes.gradient[self._watched, : self.states])

    def _exponential_error(self, sizes: Vector) -> Vector:
        return self._inexact * sizes.max() + roundoff(self.states + 2) * (abs(self.exponential) @ sizes)

    def _reader(self, rows: Matrix) -> tuple[Vector, Matrix]:
        """|rows V y| is at most the first, plus the second times the bound on the other part of y."""
        weights = rows @ self.right
        chord = np.maximum(abs(weights @ self._first).sum(1), abs(weights @ self._last).sum(1))
        rounding = 2 * roundoff(self.states) * (abs(rows) @ self._right_size)
        sizes = abs(weights) + rounding
        return chord + sizes @ self._strayed + 2 * (rounding @ self._slow_size), sizes

    def bound_nodes(self, facts: Matrix, found: Errors) -> int:
        return bound_errors(
            self.tape, self.lines, self.nodes, facts, max(self.order, self.basis.degree), found
        )

    def assume(self, bound: Vector) -> Trial:
        errors, states = self.errors, self.states
        errors.along[self._watched] = (self._reading[0] + self._reading[1] @ bound) * self._pad + TINY
        errors.errors[:states, REST] = self._rest * self._pad + TINY
        if (culprit := self.bound_nodes(self.nodes.facts, errors)) != NO_SLOT:
            return Trial(culprit, bound, bound, bound, bound * np.nan)
        (signals, remaining), rates = errors.signals[:, states:], errors.errors[self._outputs]
        sizes = self._jacobian_size @ (self._right_size @ (self._slow_size + bound))
        sizes += self._own_push_sizes @ signals + self._defect_size
        noise = self._step * (rates[:, REST] + roundoff(0) * rates[:, TERMS]) + self._defect_noise
        inputs = self.defect + self._inverse_size @ (noise + self._loose @ sizes + TINY)
        change = self.bending
        bent = change.across + (change.across_gain + change.along_gain) @ (bound + self.beside_middle)
        bent += change.rounding @ (bound + self._slow_size + self.beside_middle)
        pushed = np.minimum(self.push_sizes @ signals, self.push_sizes @ remaining + bent + change.along)
        # The solution of z' = M z + u from z0 is z0 plus the integral of exp(M s) (M z0 + u).
        rising = np.maximum(self._fast_rate + (inputs + pushed) * self._pad, 0)
        needed = (self.fast_start + self.integral @ rising) * self._pad + TINY
        return Trial(NO_SLOT, inputs, pushed, bent, needed)

    def lasting_along(self) -> Vector:
        """An input that stands for the slow rows of u H_u Y h at the step's end. By parts, since u integrates
        to s (s - 1), its effect is at most a quarter of that of |A| times its size.
        """
        return 0.25 * (self._matrix_size @ (self.bending.along * self.slow))

    @staticmethod
    def holds(bound: Vector, trial: Trial) -> bool:
        return bool((trial.needed < bound).all())

    def conclude(self, trial: Trial, channels: Channels, curve: Curve) -> tuple[Matrix, Matrix, Matrix]:
        """From the last trial, write the curve. Returns the new polynomial, the generators that were carried
        along, and the new ones.
        """
        slow, states = self.slow, self.states
        signals, remaining = self.errors.signals[:, states:]
        # The leading parts of the d cancel in a box, or else keep their directions. Either is sound.
        boxed = trial.bent * slow + self.lasting_along()
        if boxed.sum() < _BOXING * (slow @ self.push_sizes @ (signals - remaining)):
            signals = remaining
        else:
            boxed = np.zeros(states)
        # On slow rows, exp(A s) b is within half its total variation of the mean of its two ends.
        direct = self.pushes * slow[:, None] * signals
        direct_size = abs(direct).sum(1)
        box = self.integral @ (
            trial.inputs + boxed + trial.pushed * ~slow + 0.5 * (self._matrix_size @ direct_size)
        )
        box += self._exponential_error(self._start_size + direct_size) + roundoff(2) * direct_size
        box += roundoff(0) * (self.integral @ direct_size)
        carried, pushed = self.exponential @ self._starts, 0.5 * (direct + self.exponential @ direct)
        box = box * self._pad + TINY
        sizes = abs(carried).sum(1) + abs(pushed).sum(1) + box
        rest = (self._rest + self._slack + roundoff(states) * (self._right_size @ sizes)) * self._pad + TINY
        fresh = np.concatenate([self.right @ pushed, self.right * box, np.diag(rest)], axis=1)

        fixed, weights = self._reader(channels.mid)
        radius = fixed + weights @ trial.needed + channels.error @ self.errors.along[:states]
        radius += (abs(channels.mid) + channels.error) @ rest
        curve.control[:], curve.bulge[:] = self._control, 0.0
        curve.before[:] = curve.after[:] = radius * self._pad + TINY
        return self._control[-1], self.right @ carried, fresh
