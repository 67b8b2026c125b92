"""Compare tubes with single runs."""

from fractions import Fraction

import numpy as np

from reach.integration.integrate import integrate
from reach.integration.settings import Settings
from reach.pipe import all_outputs

# Long steps of low order, so that every term of the error matters.
COARSE = Settings(degree=2, order=2, tolerance=0.01, segments=2, rough_segments=4)
FINE = Settings(degree=4)
LINEAR = Settings("linear", tolerance=1e-5)
COARSE_LINEAR = Settings("linear", tolerance=0.1, segments=2, rough_segments=4)
IMPLICIT = Settings("implicit", degree=2, order=3, tolerance=1e-5, rough_segments=64)
COARSE_IMPLICIT = Settings("implicit", order=2, tolerance=0.1, segments=2, rough_segments=4)
BOX = Settings("box", tolerance=2e-3, segments=256)
COARSE_BOX = Settings("box", tolerance=0.5, segments=1)


class Enclosure:
    def __init__(self, ensemble, horizon, settings, cell=None, count=97):
        self.outputs, self.cell = all_outputs(ensemble), ensemble.ranges | (cell or {})
        self.tube = tube = integrate(self.outputs, self.cell, settings, Fraction(horizon))
        # Even instants, and the middle of each of the first segments.
        even = [Fraction(horizon) * i / count for i in range(count + 1)]
        middles = [
            Fraction(a + b, 2 * tube.unit) for a, b in zip(tube.ticks[:50], tube.ticks[1:], strict=False)
        ]
        times = sorted({t for t in even + middles if t < tube.reached or not tube.failure})
        unit = 2 * count * tube.unit
        ticks = np.array([int(t * unit) for t in times], dtype=object)
        self.times, self.slices = np.array(times, dtype=float), tube.cut(ticks, ticks, unit)
        self.bounds = self.outputs.bounds(tube, self.slices)

    def assert_holds(self, run, values=None, slack=1e-10):
        """`run` has each state at `times`. Given its ranges' `values`, its place in the set counts too."""
        centre, radius, slopes = (x[:, 0] for x in self.slices.affine())
        for i, key in enumerate(self.outputs.model.ensemble.system.states):
            allowed = slack * (1 + abs(run[key]))
            outside = np.maximum(self.bounds.lo[i] - run[key], run[key] - self.bounds.hi[i])
            assert (outside <= allowed).all(), (key, values, self.times[outside.argmax()], outside.max())
            if values and slopes.size:
                spans = ((values[k], float(lo), float(hi)) for k, (lo, hi) in self.cell.items())
                place = [(2 * x - lo - hi) / (hi - lo or 1) for x, lo, hi in spans]
                away = (
                    abs(run[key] - centre[:, i] - slopes[:, i] @ np.take(place, self.tube.variables))
                    - radius[:, i]
                )
                assert (away <= allowed).all(), (key, values, self.times[away.argmax()], away.max())

    def final(self, row=0):
        assert self.tube.failure is None, self.tube.failure
        return self.bounds.lo[row, -1], self.bounds.hi[row, -1]
