"""Integration of one smooth piece after another."""

import math
import warnings

import numpy as np
from scipy.integrate import LSODA, Radau

from reach.deadline import Deadline
from reach.simulation.accurate.field import Field

RELATIVE = 1e-11
ABSOLUTE = 1e-14  # of each state's scale
_ASTRAY = 1e-9  # how far below zero, relative to its scale, integration error may take a state
_STALL = 500  # steps in a row that hardly move time
_REJECTED = 1e100  # a rate that makes any solver retry with a shorter step


class Stopped(Exception):
    """The run ends early, at the stepper's time."""


class Stepper:
    """A state that advances. LSODA notices stiffness by itself, and Radau takes over where it gives up."""

    def __init__(
        self, field: Field, x: np.ndarray, time: float, scale: np.ndarray, budget: int, deadline: Deadline
    ) -> None:
        self.field, self.x, self.time, self.scale = field, x, time, scale
        self.budget, self.deadline = budget, deadline
        self.peak = np.abs(x)
        self.steps = 0
        self._held: list[float] = []
        self._fault: tuple[float, list[float]] | None = None

    def advance(
        self, end: float, held: list[float], longest: float, times: np.ndarray, out: np.ndarray
    ) -> None:
        """Move to `end`, and write the states at `times`, which lie in [now, end), to the rows of `out`."""
        self._held, self._fault = held, None
        done = int(np.searchsorted(times, self.time, side="right"))
        out[:done] = self.x
        self._check_domain()
        if not self.x.size or end - self.time <= 100 * math.ulp(end):
            out[done:], self.time = self.x, end
            return
        for method in LSODA, Radau:
            tolerances = {"rtol": RELATIVE, "atol": ABSOLUTE * self.scale, "max_step": longest}
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                solver, stalled = method(self._rates, self.time, self.x, end, **tolerances), 0
                while solver.status == "running" and stalled < _STALL:
                    solver.step()
                    if solver.status == "failed" or not np.isfinite(solver.y).all():
                        break
                    stalled = stalled + 1 if solver.t - self.time < 1e-13 * abs(solver.t) + 1e-300 else 0
                    self._accept(solver.t, solver.y)
                    if done < len(times) and times[done] <= self.time:
                        upto = int(np.searchsorted(times, self.time, side="right"))
                        out[done:upto], done = solver.dense_output()(times[done:upto]).T, upto
            if self.time >= end:
                return
        raise Stopped(self._diagnosis())

    def _accept(self, time: float, x: np.ndarray) -> None:
        self.time, self.x = time, x
        self.peak = np.maximum(self.peak, np.abs(x))
        self.steps += 1
        if self._fault:
            self._check_domain()
            self._fault = self._fault if self._fault[0] > time else None
        if self.steps > self.budget:
            raise Stopped(f"It needs over {self.budget:,} steps. Shorten the horizon")
        if self.deadline.passed:
            raise Stopped(self.deadline.cause)

    def _rates(self, time: float, x: np.ndarray) -> list[float]:
        rates = self.field(time, x.tolist(), self._held)
        if math.isfinite(sum(rates)):
            return rates
        # Trial points stray below zero, where fractional powers are undefined. Accepted ones are checked.
        self._fault = time, x.tolist()
        rates = self.field(time, self._clipped(x), self._held)
        return [rate if math.isfinite(rate) else _REJECTED for rate in rates]

    def _clipped(self, x: np.ndarray) -> list[float]:
        astray = (x < 0) & (x > -_ASTRAY * np.maximum(self.scale, self.peak))
        return np.where(astray, 0.0, x).tolist()

    def _check_domain(self) -> None:
        for x in self.x.tolist(), None:
            if math.isfinite(sum(self.field(self.time, x or self._clipped(self.x), self._held))):
                return
        self._fault = self.time, self.x.tolist()
        raise Stopped(self._diagnosis())

    def _diagnosis(self) -> str:
        growth = np.abs(self.x) / self.scale
        if growth.size and growth.max() > 1e8 and abs(self.x[growth.argmax()]) > 1e6:
            return (
                f"'{self.field.states[growth.argmax()]}' grows without bound. Check the signs in its equation"
            )
        culprit = self._fault and self.field.culprit(*self._fault, self._held)
        if culprit:
            return f"{_short(culprit)} is undefined or infinite there. Keep its operands in its domain"
        rates = np.abs(self.field(self.time, self.x.tolist(), self._held))
        fastest = int(np.argmax(rates / np.maximum(self.scale, self.peak)))
        return (
            f"The rate of '{self.field.states[fastest]}', {_short(self.field.rates[fastest])}, "
            "changes too fast to follow. Look for a division by zero"
        )


def _short(node: object) -> str:
    text = str(node)
    return text if len(text) <= 120 else text[:117] + "..."
