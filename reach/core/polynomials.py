"""Taylor models: a polynomial on [-1, 1]^n, shaped [monomial, ...], and a radius that holds throughout."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reach.core.expansions import expansion
from reach.core.interval import Array, Interval
from reach.core.monomials import Basis
from reach.core.ranges import TINY, Ranges, gather, is_function, with_slots
from reach.core.series import Ball
from reach.core.tape import Forms, Tape, roundoff


class Polynomials:
    """Arithmetic for a tape whose variables stay in the box of `ranges`.

    It encloses the stand-ins of rough nodes, or with `deviating` those nodes themselves.
    """

    def __init__(self, basis: Basis, tape: Tape, ranges: Ranges, deviating: bool = False) -> None:
        self.basis, self.tape, self.ranges, self.deviating = basis, tape, ranges, deviating
        self._constant = (basis.degrees == 0)[:, None]

    def slots(self, variables: Ball) -> Ball:
        mid = with_slots(self.tape, self._constant.astype(float), variables.mid)
        return Ball(mid, with_slots(self.tape, np.zeros(1), variables.radius))

    def combine(self, slots: Ball, forms: Forms) -> Ball:
        size, radius = gather(abs(slots.mid).sum(0), forms.slot), gather(slots.radius, forms.slot)
        spread = (radius * (abs(forms.coefficient) + forms.error) + size * forms.error).sum(-2)
        mid = (gather(slots.mid, forms.slot) * forms.coefficient).sum(-2)
        return Ball(mid, spread * (1 + roundoff(self.basis.size + size.shape[-2])) + TINY)

    def factor(self, value: Ball) -> tuple[Array, Array]:
        """The coefficients and a row of zeros; the size of each degree and the radius."""
        degree = np.arange(self.basis.degree + 1)[:, None] == self.basis.degrees
        degree = degree.reshape(degree.shape + (1,) * value.radius.ndim)
        sizes = jnp.concatenate([jnp.where(degree, abs(value.mid), 0.0).sum(1), value.radius[None]])
        return jnp.concatenate([value.mid, jnp.zeros_like(value.mid[:1])]), sizes

    def convolve(self, left: tuple[Array, Array], right: tuple[Array, Array], weight: Array) -> Ball:
        (a, a_sizes), (b, b_sizes), (i, j) = left, right, self.basis.factors
        mid = (a.at[i].get(mode="promise_in_bounds") * b.at[j].get(mode="promise_in_bounds") * weight).sum(
            (1, 2)
        )
        # Products above the degree, or with a radius, are lost whole. The others lose their rounding.
        degrees = np.arange(self.basis.degree + 2)
        lost = np.where(
            degrees[:, None] + degrees > self.basis.degree, 1, roundoff(i.shape[1] * a.shape[1] + 2)
        )
        radius = (a_sizes[:, None] * b_sizes * (lost[..., None, None] * weight)).sum((0, 1, 2))
        return Ball(mid, radius * (1 + roundoff(2 * self.basis.size + lost.size * a.shape[1])) + TINY)

    def scale(self, value: Ball, factor: Array) -> Ball:
        error = roundoff(2)
        radius = (value.radius * (1 + error) + abs(value.mid).sum(0) * (2 * error)) * factor
        return Ball(value.mid * factor, radius + TINY)

    def product(self, a: Ball, b: Ball) -> Ball:
        left, right = (jax.tree.map(lambda x: x[..., None, :], self.factor(x)) for x in (a, b))
        return self.convolve(left, right, np.ones((1, 1)))

    def start(self, level: Array, a: Ball, b: Ball) -> Ball:
        if not self.tape.has_functions:
            return self.product(a, b)
        nodes, argument, line = jax.tree.map(
            lambda x: x[level], (self.tape.nodes, self.ranges.arguments, self.ranges.lines)
        )
        mid, radius = self.basis.ball(a.mid)
        argument = argument.meet(Interval.around(mid, (radius + a.radius) * (1 + roundoff(1))))
        centre = lax.optimization_barrier(jnp.clip(a.mid[0], argument.lo, argument.hi))
        terms, remainder = expansion(self.tape.kinds, nodes, line, centre, argument, self.basis.degree)
        if self.deviating:
            remainder += self.ranges.deviation[level]
        function, degree = is_function(nodes), self.basis.degree
        terms = Ball(*(jnp.where(function, x, 0.0) for x in terms))
        offset = self._plus(a, Ball(jnp.where(function, -centre, 0.0), 0.0))

        def horner(step: Array, total: Ball) -> Ball:
            total = Ball(*(jnp.where(function, x, y) for x, y in zip(total, b, strict=True)))
            return self._plus(self.product(total, offset), Ball(*(x[degree - 1 - step] for x in terms)))

        top = Ball(jnp.where(self._constant, terms.mid[degree], 0.0), terms.radius[degree])
        value = self._plus(
            lax.fori_loop(0, degree, horner, top), Ball(0.0, jnp.where(function, remainder, 0.0))
        )
        # Over a wide range the plain interval can be the better model.
        first = self.ranges.slots.lo.size - self.tape.nodes.kind.size
        plain = jax.tree.map(lambda x: x[first:].reshape(self.tape.shape)[level], self.ranges.slots)
        mid, radius = plain.ball()
        better = (value.radius < radius) & (abs(value.mid).sum(0) < jnp.inf)
        flat = jnp.where(self._constant, mid, 0.0)
        return Ball(jnp.where(better, value.mid, flat), jnp.where(better, value.radius, radius))

    def _plus(self, value: Ball, number: Ball) -> Ball:
        mid = jnp.where(self._constant, value.mid + number.mid, value.mid)
        rounding = (abs(value.mid[0]) + abs(number.mid)) * 2.0**-51
        return Ball(mid, (value.radius + number.radius + rounding) * (1 + roundoff(1)) + TINY)
