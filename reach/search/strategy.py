"""Guesses at the method, degree, steps and splits that will pay."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Protocol

import numpy as np

from reach.arithmetic.interval import Array
from reach.core.outputs import Outputs
from reach.core.status import Cause, Failure
from reach.deadline import Deadline
from reach.expression import names
from reach.integration.integrate import integrate
from reach.integration.settings import Cell, Settings
from reach.model.prepared import Model
from reach.model.system import Range
from reach.model.tape import ROUGH

COMPILING = 0.1  # the work of compiling one more program, in the engine's units of roughly a second
_FIRST_PRODUCT, _LARGEST_PRODUCT = 1200, 12_000  # terms in a product of two polynomials
_MOST_BOX_STATES, _MOST_DENSE_STATES = 60, 60
_FIRST_STEPS = 6000  # beyond which a system may be stiff
LINEAR = Settings("linear", tolerance=1e-6, rough_segments=1024)
BOX = Settings("box", tolerance=2e-3, segments=256, max_work=2.0)


class Effort(Protocol):
    """How one attempt went."""

    @property
    def failure(self) -> Failure | None: ...
    @property
    def reached(self) -> float | Fraction: ...
    @property
    def work(self) -> float: ...


def _product_size(variables: int, degree: int) -> int:
    share, extra = divmod(degree, max(1, variables))
    return math.comb(variables + degree, degree) * (share + 2) ** extra * (share + 1) ** (variables - extra)


def is_linear(model: Model) -> bool:
    maps = [*model.events, {key: value for key, value in model.start.items() if names(value)}]
    return all(p.kinds <= set(ROUGH) for p in [model.flow, *map(model.map, maps)])


def suits_box(model: Model) -> bool:
    return len(model.states) <= _MOST_BOX_STATES


def first_taylor(model: Model) -> Settings:
    variables = len(model.ensemble.ranges)
    if not variables:
        return Settings(order=12, tolerance=1e-10, max_steps=_FIRST_STEPS)
    affordable = [d for d in range(1, 5) if d == 1 or _product_size(variables, d) <= _FIRST_PRODUCT]
    if is_linear(model):
        return Settings(max_steps=_FIRST_STEPS)
    # Steps need not be more accurate than the polynomial, which loses about width^(degree + 1).
    width = np.median(
        [float((s.hi - s.lo) / (abs(s.hi) + abs(s.lo))) for s in model.ensemble.ranges.values()]
    )
    tolerance = 1e-6 if affordable[-1] <= 2 and width ** (affordable[-1] + 1) > 5e-7 else Settings.tolerance
    return Settings(degree=affordable[-1], tolerance=tolerance, max_steps=_FIRST_STEPS)


def after_failure(
    outputs: Outputs, end: Fraction, first: Settings, failed: Effort, deadline: Deadline
) -> tuple[list[Settings], float]:
    """The settings that are worth trying next, and the work of choosing them.

    Linearising comes first if the central run is stiff, or if a disturbance makes the zonotope large.
    """
    centre = {key: Range(span.middle, span.middle) for key, span in outputs.model.ensemble.ranges.items()}
    telling = _blew_up(failed.failure) and failed.reached > end / 2
    taylor = failed if telling else integrate(outputs, centre, first, end, deadline)
    work = 0.0 if telling else taylor.work
    patient = replace(first, max_steps=Settings.max_steps)
    if len(outputs.model.states) > _MOST_DENSE_STATES:
        return [patient], work
    if not ran_out(taylor.failure):
        return [LINEAR] * outputs.model.disturbed + [patient], work
    affordable = taylor.work * end < patient.max_work * taylor.reached
    return [LINEAR] + [patient] * affordable, work


@dataclass
class ClockTrials:
    """Own clocks take compiling, double the cost and blur time. So they are tried once failures have cost as
    much as the trial will, and kept for failing cells if they got further.
    """

    lost: float = 0.0
    threshold: float = COMPILING
    adopted: bool = False

    def note(self, attempt: Effort) -> None:
        self.lost += attempt.work * _blew_up(attempt.failure)

    def are_due(self, settings: Settings, last: Effort) -> bool:
        affordable = self.adopted or self.lost > self.threshold + 1.5 * last.work
        return affordable and _blew_up(last.failure) and not settings.clocks

    def paid(self, before: Effort, after: Effort) -> bool:
        self.adopted, self.threshold = self.adopted or after.reached > before.reached, 4 * self.lost
        return self.adopted


def with_clocks(settings: Settings) -> Settings:
    """Also more accurate, since a set that shrinks before it grows magnifies small errors."""
    tolerance = min(settings.tolerance, 1e-12) if settings.method == "taylor" else settings.tolerance
    return replace(settings, clocks=True, tolerance=tolerance)


def _blew_up(failure: Failure | None) -> bool:
    return failure is not None and failure.cause not in (Cause.OUT_OF_STEPS, Cause.NOT_NEEDED)


def promise(share: float | Fraction, work: float) -> float:
    """How good a method looks that covered this share of the time: getting far counts for more than speed."""
    return float(share) ** 3 / (work + 0.1)


def ran_out(failure: Failure | None) -> bool:
    return failure is not None and failure.cause is Cause.OUT_OF_STEPS


def higher_degree(model: Model, settings: Settings) -> Settings | None:
    variables, degree = len(model.ensemble.ranges), settings.degree + 1
    if (
        settings.method != "taylor"
        or not variables
        or degree > 6
        or _product_size(variables, degree) > _LARGEST_PRODUCT
        or is_linear(model)
    ):
        return None
    return replace(settings, degree=degree)


def finer(settings: Settings) -> Settings:
    """Shorter steps, with the same compiled program."""
    tolerance = max(settings.tolerance / {"box": 4, "linear": 30, "taylor": 100}[settings.method], 1e-15)
    return replace(
        settings,
        tolerance=tolerance,
        segments=4 * settings.segments,
        rough_segments=4 * settings.rough_segments,
        max_work=2 * settings.max_work,
        max_steps=Settings.max_steps,
    )


def relative(sizes: Array) -> Array:
    sizes = np.nan_to_num(sizes, posinf=0)
    return sizes / (sizes.max(initial=0) + 1e-300)


def cut(whole: Cell, cell: Cell, influence: Array) -> tuple[str, Fraction] | None:
    """Halve the cell across its most influential range, but leave none far wider than the rest."""
    widths = np.array(
        [float((cell[key].hi - cell[key].lo) / (span.hi - span.lo)) for key, span in whole.items()]
    )
    if not widths.max(initial=0) > 2.0**-40:
        return None
    score = relative(influence) + 0.02 * widths / widths.max()
    key = list(whole)[np.where(widths > 2.0**-40, score, -1).argmax()]
    return key, cell[key].middle
