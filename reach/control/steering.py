"""A guess at how far each run is ahead of the set's centre. Nothing here needs to be right."""

import numpy as np

from reach.arithmetic.interval import Array
from reach.arithmetic.rounding import quietly
from reach.expression import name, names, walk
from reach.expression.floats import evaluator
from reach.model.prepared import LAG, SKEW, Model

_BENDING = 0.5  # how far the features move before skew is set again
_FLOOR = 1e-3  # of a feature's peak, below which it is not resolved


def _resolved(sizes: Array, floor: float = 1e-6) -> Array:
    """A size this far below the largest is no longer resolved relative to itself."""
    return sizes + floor * sizes.max()


class Steering:
    """Runs count as side by side when their *features* agree: the states, divisors and arguments of log and
    sqrt relative to their size, and the arguments of other functions as they are.
    """

    def __init__(self, model: Model, span: float) -> None:
        self.states, self.span = model.states, span
        rates = list(model.dynamics.values())
        nodes = [node for node in walk(rates) if node.args and names(node)]
        relative = [name(key) for key in model.states if key not in (LAG, SKEW, "t")]
        relative += [n.args[n.op == "div"] for n in nodes if n.op in ("div", "log", "sqrt")]
        absolute = [n.args[0] for n in nodes if n.op in ("exp", "sin", "cos", "tan", "tanh", "atan")]
        features = dict.fromkeys(relative, True) | dict.fromkeys(absolute, False)
        self.relative, self.peak = np.array([*features.values()], bool), np.zeros(len(features))
        self._rates, self._features = evaluator(rates), evaluator(features)
        self._fixed = {key: float(x.middle) for key, x in model.signals.items()}

    @quietly
    def phase(self, centre: Array, extent: Array) -> tuple[Array, float]:
        """Weights w for which w (x - centre) is a run's lead in time, and how long they will serve."""
        count, lag = len(centre), self.states.index(LAG)
        nudge = 1e-7 * _resolved(abs(centre) + extent) + 1e-100
        points = centre[:, None] + np.eye(count, count + 1) * nudge[:, None]
        found = self._features(dict(zip(self.states, points, strict=True)) | self._fixed)
        values = np.array(np.broadcast_arrays(*found, points[0])[:-1]).reshape(-1, count + 1)
        self.peak = np.fmax(self.peak, abs(values[:, -1]))
        scale = np.where(self.relative, abs(values[:, -1]) + _FLOOR * _resolved(self.peak, _FLOOR), 1.0)
        slopes = (values[:, :-1] - values[:, -1:]) / nudge
        slopes /= (scale + 10 * abs(slopes) @ extent)[:, None]
        rates = np.array(self._rates(dict(zip(self.states, centre, strict=True)) | {SKEW: 0.0} | self._fixed))
        rates[lag] = 1.0
        # The lag is a feature too, so that runs at rest are drawn back to real time.
        slopes = np.nan_to_num(np.vstack([slopes, np.eye(count)[lag] / self.span]), posinf=0, neginf=0)
        speeds = slopes @ np.nan_to_num(rates, posinf=0, neginf=0)
        square = speeds @ speeds
        return speeds @ slopes / square, min(_BENDING / np.sqrt(square), self.span / 64)
