"""Sampled robustness where the ends of a window are parameters, so that each run has its own."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.expression import floats, names
from stlset.logic.formula import Always, Formula, Historically, Past, Temporal
from stlset.logic.semantics import signal
from stlset.traces.extremes import Exact
from stlset.traces.sampled import Grid, Lazy, Sampled


def moving_robustness(
    formula: Formula, times: np.ndarray, signals: Mapping[str, Array], horizon: float
) -> Array:
    """The robustness at the first time. Signals are (run, time), and parameters (run, 1)."""
    dtype = jnp.result_type(*signals.values())
    kind = _Moving(Grid(times, horizon), dict(signals), dtype, Exact())
    values = signal(formula, kind)(0, 1)
    return jnp.where(kind.undefined, jnp.nan, values)[..., 0]


class _Moving(Sampled):
    """Such a window is a mask over all samples. Below another operator, that is quadratic in time."""

    def leaf(self, formula: Formula) -> Lazy | None:
        if isinstance(formula, Temporal) and formula.window and names(*formula.window):
            return cache(partial(self._masked, formula, [signal(part, self) for part in formula.operands]))
        return super().leaf(formula)

    def _masked(self, formula: Any, operands: list[Lazy], first: int, stop: int) -> Array:
        times, now = self.signals["t"], self.signals["t"][first:stop]
        *hold, goal = (operand(0, len(times))[..., None, :] for operand in operands)
        if is_past := isinstance(formula, Past):
            times, now, goal, hold = -times[::-1], -now, goal[..., ::-1], [x[..., ::-1] for x in hold]
        if hold:
            so_far = jnp.where(times >= now[:, None], hold[0], jnp.inf)
            goal = jnp.minimum(goal, lax.cummin(so_far, axis=so_far.ndim - 1))
        sign = 1 if isinstance(formula, Always | Historically) else -1
        start, end = jnp.broadcast_arrays(*floats.values(formula.window, self.signals, jnp))
        opens, closes = now + start, now + end
        values = jnp.broadcast_to(sign * goal, (*opens.shape, len(times)))
        inside = (times >= opens[..., None]) & (times <= closes[..., None])
        read = jax.vmap(jax.vmap(lambda instant, row: jnp.interp(instant, times, row)))
        least = jnp.minimum(read(opens, values), read(closes, values))
        least = jnp.minimum(least, jnp.where(inside, values, jnp.inf).min(axis=-1))
        self.undefined |= (start < 0) | (start > end)
        return sign * jnp.where(is_past & (opens > times[-1]), jnp.inf, least)
