"""Taylor series in time of the solutions of x' = tape(x), in any arithmetic."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reach.core.interval import Array
from reach.core.ranges import is_function
from reach.core.tape import Forms, Tape


class Ball(NamedTuple):
    """Values within `radius` of `mid`. The last axis runs over slots, nodes or states."""

    mid: Array
    radius: Array


class Arithmetic(Protocol):
    def combine(self, slots: Ball, forms: Forms) -> Ball:
        """Linear forms of the slots."""

    def factor(self, value: Ball) -> Any:
        """A value as `convolve` takes it."""

    def convolve(self, left: Any, right: Any, weight: Array) -> Ball:
        """The sum over axis -2 of weight*left*right, for weights in [0, 1]."""

    def start(self, level: Array, a: Ball, b: Ball) -> Ball:
        """The values of one level's nodes."""

    def scale(self, value: Ball, factor: Array) -> Ball:
        """The product with a positive number that is known to four roundings."""


def _put(whole: Any, part: Any, *corner: Any) -> Any:
    """Write `part` into `whole`: the first index is for the leading axis if there are three."""

    def put(x: Array, new: Array) -> Array:
        leading, trailing = corner[:-2], corner[-2:]
        index = [*leading, *[0] * (x.ndim - len(corner)), *trailing][-x.ndim :]
        return lax.dynamic_update_slice(x, new, [jnp.int32(i) for i in index], allow_negative_indices=False)

    return jax.tree.map(put, whole, part)


def _operands(arithmetic: Arithmetic, tape: Tape, slots: Ball, level: Array) -> tuple[Ball, Ball]:
    both = arithmetic.combine(slots, Forms(*(x[level] for x in tape.nodes.operands)))
    width = tape.shape[1]
    return Ball(*(x[..., :width] for x in both)), Ball(*(x[..., width:] for x in both))


def outputs(arithmetic: Arithmetic, tape: Tape, slots: Ball) -> Ball:
    """The tape's outputs themselves."""
    levels, width = tape.shape
    first = slots.mid.shape[-1] - levels * width

    def level(i: Array, slots: Ball) -> Ball:
        return _put(slots, arithmetic.start(i, *_operands(arithmetic, tape, slots, i)), 0, first + i * width)

    return arithmetic.combine(lax.fori_loop(0, levels, level, slots) if levels else slots, tape.outputs)


def series(arithmetic: Arithmetic, tape: Tape, slots: Ball, step: Array, order: int) -> Ball:
    """Terms 1 to `order` of x(step*s) in powers of s, stacked.

    A product has u_k = sum a_j b_(k-j), and a function with slope w has u_k = sum (j/k) a_j w_(k-j).
    """
    levels, width = tape.shape
    first = slots.mid.shape[-1] - levels * width
    j = np.arange(order)[:, None]

    def level(k: Array, i: Array, carry: tuple) -> tuple:
        slots, lefts, rights = carry
        a, b = _operands(arithmetic, tape, slots, i)
        # Second operands are stored backwards, so that a window of them lines up with the first ones.
        left, right = (jax.tree.map(lambda x: x[None, ..., None, :], arithmetic.factor(x)) for x in (a, b))
        lefts, rights = _put(lefts, left, i, k, 0), _put(rights, right, i, order - 1 - k, 0)

        def product() -> Ball:
            window = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x[i], order - 1 - k, order, -2), rights)
            weight = jnp.where(is_function(tape.nodes)[i], j / jnp.maximum(k, 1), 1.0)
            return arithmetic.convolve(jax.tree.map(lambda x: x[i], lefts), window, weight * (j <= k))

        value = lax.cond(k == 0, lambda: arithmetic.start(i, a, b), product)
        return _put(slots, value, 0, first + i * width), lefts, rights

    def term(carry: tuple, k: Array) -> tuple[tuple, Ball]:
        slots, lefts, rights = lax.fori_loop(0, levels, lambda *a: level(k, *a), carry) if levels else carry
        if tape.has_functions:
            # A slope may use later nodes, so its term k is known only now. Until here it had weight 0.
            forms = Forms(*(x[..., width:] for x in tape.nodes.operands))
            slopes = arithmetic.factor(arithmetic.combine(slots, forms))
            slopes = jax.tree.map(lambda x: jnp.moveaxis(x, -2, 0)[..., None, :], slopes)
            rights = _put(rights, slopes, 0, order - 1 - k, 0)
        change = arithmetic.scale(arithmetic.combine(slots, tape.outputs), step / (k + 1))
        padding = lambda x: [(0, 0)] * (x.ndim - 1) + [(1, levels * width)]  # noqa: E731
        return (Ball(*(jnp.pad(x, padding(x)) for x in change)), lefts, rights), change

    def history(length: int) -> Any:
        shapes = jax.eval_shape(arithmetic.factor, slots)
        return jax.tree.map(lambda x: jnp.zeros((levels, *x.shape[:-1], length, width)), shapes)

    carry = slots, history(order), history(2 * order - 1)
    return lax.scan(term, carry, np.arange(order, dtype=np.int32))[1]
