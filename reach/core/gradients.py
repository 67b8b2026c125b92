"""Balls with gradients: enclosures of values and first derivatives over boxes.

Arrays are shaped [box, row, ...]. Row 0 is the value. Then come the derivatives by each state, and by the
signal d of each stand-in, scaled to |d| <= 1.
"""

import jax.numpy as jnp
import numpy as np

from reach.core.interval import Array, Interval
from reach.core.ranges import TINY, Ranges, gather, is_function
from reach.core.series import Ball
from reach.core.tape import Forms, Tape, roundoff


class Gradients:
    def __init__(self, tape: Tape, over: list[Ranges]) -> None:
        self.tape = tape
        mid, radius = Interval.stack(ranges.slots for ranges in over).ball()
        count = tape.nodes.kind.size
        states = mid.shape[-1] - 1 - count
        seeds = jnp.asarray(np.eye(states, mid.shape[-1], 1))
        rough = (1 + states + tape.rough)[:, None] == np.arange(mid.shape[-1])
        deviations = [jnp.concatenate([jnp.zeros(1 + states), ranges.deviation.ravel()]) for ranges in over]
        rows = jnp.stack([jnp.concatenate([seeds, jnp.where(rough, d, 0.0)]) for d in deviations])
        self.slots = Ball(
            jnp.concatenate([mid[:, None], rows], axis=1),
            jnp.concatenate([radius[:, None], jnp.zeros_like(rows)], axis=1),
        )
        self._given = Ball(*(x[..., 1 + states :].reshape(*x.shape[:2], *tape.shape) for x in self.slots))
        self._derivative = np.arange(1 + rows.shape[1]) > 0

    def combine(self, slots: Ball, forms: Forms) -> Ball:
        mid, radius = gather(slots.mid, forms.slot), gather(slots.radius, forms.slot)
        spread = radius * (abs(forms.coefficient) + forms.error) + abs(mid) * forms.error
        return Ball((mid * forms.coefficient).sum(-2), spread.sum(-2) * (1 + roundoff(mid.shape[-2])) + TINY)

    def factor(self, value: Ball) -> Ball:
        return value

    def convolve(self, left: Ball, right: Ball, weight: Array) -> Ball:
        error = roundoff(2 * weight.shape[-2] + 2)

        def times_value(a: Ball, b: Ball) -> Ball:
            mid, radius = b.mid[:, :1], b.radius[:, :1]
            return Ball(
                a.mid * mid, a.radius * (abs(mid) + radius) + abs(a.mid) * (radius + error * abs(mid))
            )

        pairs = zip(times_value(left, right), times_value(right, left), strict=True)
        derivative = self._derivative[:, None, None]
        mid, radius = (((x + jnp.where(derivative, y, 0.0)) * weight).sum(-2) for x, y in pairs)
        return Ball(mid, radius * (1 + error) + TINY)

    def start(self, level: Array, a: Ball, b: Ball) -> Ball:
        # Values are given. For a function, hiding a's value leaves the chain rule: slope times a's gradient.
        derivative = self._derivative[:, None]
        hidden = is_function(self.tape.nodes)[level] & ~derivative
        a = Ball(*(jnp.where(hidden, 0.0, x)[..., None, :] for x in a))
        product = self.convolve(a, Ball(*(x[..., None, :] for x in b)), np.ones((1, 1)))
        mid, radius = (x[..., level, :] for x in self._given)
        # A stand-in's own signal is new here, so the product has 0 in that row and the sum is exact.
        return Ball(
            mid + jnp.where(derivative, product.mid, 0.0), jnp.where(derivative, product.radius, radius)
        )

    def scale(self, value: Ball, factor: Array) -> Ball:
        error = roundoff(2)
        return Ball(value.mid * factor, (value.radius * (1 + error) + abs(value.mid) * error) * factor + TINY)
