"""Guesses at the method, degree, steps and splits that will pay. Work is in seconds of one core, roughly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Protocol

import numpy as np

from reach.arithmetic.interval import Array
from reach.core.cells import Cell
from reach.core.outputs import Outputs
from reach.core.status import Cause, Failure
from reach.errors import InputError
from reach.expression import names
from reach.integration.methods import implicit_cost
from reach.integration.settings import Settings
from reach.model.prepared import MAX_STATES, TOO_MANY_STATES, Model
from reach.model.relaxation import network_weights, relaxation
from reach.model.tape import ROUGH

_FIRST_PRODUCT, _LARGEST_PRODUCT = 700, 20_000  # pairs of terms in a product of two polynomials
_NETWORK_PRODUCT = 3_000_000  # terms of a polynomial times weights
_HIGHEST_DEGREE = 7
MOST_BOX_STATES, MOST_DENSE_STATES = 300, 100
_FIRST_STEPS = 4000  # beyond which a system may be stiff
_FIRST_CLOCKS = 0.25  # the work that failures cost before own clocks are tried
_THINNEST = 2.0**-40  # of a range, below which it is not cut
ONE_RUN = Settings(order=16, tolerance=1e-10, max_steps=_FIRST_STEPS)
LINEAR = Settings("linear", tolerance=1e-6, rough_segments=1024)
IMPLICIT = Settings("implicit", order=3, tolerance=1e-5)
FEW_STATES, MOST_IMPLICIT_STATES = (
    8,
    250,
)  # up to the first, linearised steps are far cheaper than implicit ones
_FIRST_IMPLICIT_TERMS, _MOST_IMPLICIT_TERMS = 250, 2500  # of a polynomial
_TYPICAL_STEPS, _MANY_RANGES = 200, 6  # with that many, cuts of a cell help little
_FEWEST_PARTED, _BEFORE_PARTS, _PARTS_WORK = 3, 3.0, 14.0  # ranges, and work
_CAREFUL_TERMS, _MOST_STEERED_STATES = 600, 60
ADJOINT = Settings("adjoint", tolerance=0.012, rough_segments=512)
_FEWEST_ADJOINT_STATES = 16
BOX = Settings("box", tolerance=2e-3, segments=256, max_work=0.5)
LASTING = Settings("box", lasting=True, max_work=4.0)
_BEFORE_LASTING, _MANY_STATES = 0.4, 20


class Trial(Protocol):
    """How one enclosure of a cell went."""

    @property
    def settings(self) -> Settings: ...
    @property
    def failure(self) -> Failure | None: ...
    @property
    def reached(self) -> float | Fraction: ...
    @property
    def work(self) -> float: ...
    @property
    def influence(self) -> Array: ...


def _product_size(variables: int, degree: int) -> int:
    return math.comb(2 * variables + degree, degree)


def is_linear(model: Model) -> bool:
    def check() -> bool:
        if network_weights(model):
            return False
        maps = [*model.events, {key: value for key, value in model.start.items() if names(value)}]
        return not model.is_hybrid and all(
            program.kinds <= set(ROUGH) for program in [model.flow, *map(model.map, maps)]
        )

    return model.remembered("is linear", check)


def is_rough(model: Model) -> bool:
    return model.flow.tape.rough.size > 0 or relaxation(model) is not None


def suits_boxes(model: Model) -> bool:
    """A box loses the feedback through a network, which is what holds its runs together."""
    small = len(model.states) <= MOST_DENSE_STATES
    return (
        len(model.states) <= MOST_BOX_STATES
        and not model.is_hybrid
        and not (small and network_weights(model))
    )


def suits_clocks(model: Model) -> bool:
    return not (model.is_hybrid or network_weights(model))


def first_sets(outputs: Outputs, end: Fraction) -> Settings:
    """The adjoint method for a linear model that is not small, unless it is too stiff for that."""
    model = outputs.model
    if len(model.states) >= _FEWEST_ADJOINT_STATES and model.flow.kinds <= {"noise"}:
        from reach.integration.adjoint import prepared

        method = prepared(outputs, ADJOINT, end)
        if method and (method.work <= ADJOINT.max_work or len(model.states) > MAX_STATES):
            return ADJOINT
    if len(model.states) > MAX_STATES + 1:  # beside t
        raise InputError(TOO_MANY_STATES)
    return first_taylor(model)


def first_taylor(model: Model) -> Settings:
    variables = len(model.ensemble.ranges)
    if not variables:
        return ONE_RUN
    if is_linear(model):
        return Settings(max_steps=_FIRST_STEPS)
    degree = max(d for d in range(1, 5) if d == 1 or _product_size(variables, d) <= _FIRST_PRODUCT)
    while degree > 2 and math.comb(variables + degree, degree) * network_weights(model) > _NETWORK_PRODUCT:
        degree -= 1
    # Steps need not be more accurate than the polynomial, which loses about width^(degree + 1).
    widths = sorted((s.hi - s.lo) / (abs(s.hi) + abs(s.lo)) for s in model.ensemble.ranges.values())
    loss = float(widths[variables // 2]) ** (degree + 1)
    tolerance = 1e-6 if degree <= 2 and loss > 5e-7 else Settings.tolerance
    if model.is_hybrid and loss > 5e-5:  # and each crossing of so wide a set loses more
        tolerance = 1e-5
    return Settings(degree=degree, tolerance=tolerance, max_steps=_FIRST_STEPS)


def first_implicit(model: Model) -> Settings:
    variables = len(model.ensemble.ranges)
    if not variables:
        return replace(IMPLICIT, order=4, tolerance=1e-6)
    degrees = [d for d in (2, 3) if math.comb(variables + d, d) <= _FIRST_IMPLICIT_TERMS / (d - 1) ** 2]
    return replace(IMPLICIT, degree=1 if is_linear(model) else max(degrees, default=1))


def sharper_implicit(model: Model, settings: Settings) -> Settings | None:
    """Implicit steps cost much the same whatever their degree, so that rises before a cell is cut."""
    if settings.method != "implicit" or settings.order > IMPLICIT.order + 1:
        return None
    variables, degree = len(model.ensemble.ranges), settings.degree + 1
    useful = (
        variables and not is_linear(model) and math.comb(variables + degree, degree) <= _MOST_IMPLICIT_TERMS
    )
    if not useful and settings.order > IMPLICIT.order:
        return None
    tolerance = max(settings.tolerance / 100, 1e-15)
    return replace(settings, degree=degree - (not useful), order=settings.order + 1, tolerance=tolerance)


def due_implicit(model: Model, current: Settings, trials: Sequence[Trial], spent: float) -> Settings | None:
    """The next implicit settings for a whole cell with these trials, if other work has cost enough."""
    if len(model.states) > MOST_IMPLICIT_STATES or network_weights(model):
        return None
    # Where a guard is what lost the runs, no other method of stepping helps.
    is_lost = any(trial.failure and trial.failure.cause is Cause.BLEW_UP for trial in trials)
    if current.method != "implicit" and (is_linear(model) or (model.is_hybrid and not is_lost)):
        return None
    earlier = [
        t for t in trials if t.settings.method == "implicit" and not (t.settings.clocks or t.settings.parts)
    ]
    settings = sharper_implicit(model, earlier[-1].settings) if earlier else first_implicit(model)
    if not settings or (earlier and ran_out(earlier[-1].failure)):
        return None
    variables = len(model.ensemble.ranges)
    typical = _TYPICAL_STEPS * implicit_cost(model.flow.tape, variables, settings.degree, settings.order)
    patience = 0.25 if variables >= _MANY_RANGES or not variables else 8 if earlier else 2
    if earlier and 0 < variables < _MANY_RANGES and not earlier[-1].failure:
        return None
    return settings if spent > patience * typical else None


def is_lasting_due(model: Model, trials: Sequence[Trial], spent: float) -> bool:
    """A trapping region is coarse, but far cheaper than the steps of a large stiff model."""
    is_large = len(model.states) >= _MANY_STATES and bool(model.ensemble.ranges)
    is_worth = is_large or spent > _BEFORE_LASTING * (1 if model.ensemble.ranges else 20)
    return is_worth and not (model.is_hybrid or any(trial.settings.lasting for trial in trials))


def careful(model: Model) -> Settings:
    """What carries the most: accurate implicit steps, of a set that is kept side by side and in shape."""
    variables = len(model.ensemble.ranges)
    degree = max(d for d in (1, 2, 3) if d == 1 or math.comb(variables + d, d) <= _CAREFUL_TERMS)
    return Settings("implicit", degree, 4, 1e-7, 128, max_work=_PARTS_WORK, clocks=True, parts=True)


def careful_run(model: Model, max_work: float) -> Settings | None:
    """For one run that other settings lose. A spike magnifies every error in phase, which clocks remove."""
    return (
        Settings("implicit", 1, 5, 1e-9, max_work=max_work, clocks=True) if _suits_steering(model) else None
    )


def awaits_parts(model: Model, trials: Sequence[Trial]) -> bool:
    """True if implicit steps were lost, and the careful settings have not had their turn."""
    is_lost = any(trial.settings.method == "implicit" and blew_up(trial.failure) for trial in trials)
    is_new = not (model.ensemble.assumption or any(trial.settings.parts for trial in trials))
    return is_lost and is_new and _suits_steering(model)


def _suits_steering(model: Model) -> bool:
    return suits_clocks(model) and len(model.states) <= _MOST_STEERED_STATES


def due_parts(model: Model, trials: Sequence[Trial], spent: float) -> Settings | None:
    """Settings for a trial in parts: the careful ones, and then without clocks the most promising so far."""
    lost = [t for t in trials if blew_up(t.failure) and t.settings.method != "box" and not t.settings.clocks]
    earlier, variables = (
        [trial.settings for trial in trials if trial.settings.parts],
        len(model.ensemble.ranges),
    )
    # Only cuts at the start can drop what an assumption excludes.
    if (
        not (lost and suits_clocks(model))
        or model.ensemble.assumption
        or any(not each.clocks for each in earlier)
    ):
        return None
    if not earlier and _suits_steering(model):
        is_due = awaits_parts(model, trials) and (not variables or spent > _BEFORE_PARTS / min(variables, 4))
        return careful(model) if is_due else None
    if variables < _FEWEST_PARTED or model.has_switches or spent < _BEFORE_PARTS:
        return None
    best = max(lost, key=lambda trial: float(trial.reached) ** 3 / trial.work).settings
    if best.degree < 3:
        best = higher_degree(model, best) or sharper_implicit(model, best) or best
    return replace(best, parts=True, segments=128, max_steps=Settings.max_steps, max_work=_PARTS_WORK)


def higher_degree(model: Model, settings: Settings) -> Settings | None:
    variables, degree = len(model.ensemble.ranges), settings.degree + 1
    affordable = degree <= _HIGHEST_DEGREE and _product_size(variables, degree) <= _LARGEST_PRODUCT
    useful = settings.method == "taylor" and variables and not is_linear(model)
    # What a network loses is mostly the spread of its slopes, which only a smaller cell reduces.
    useful = useful and not network_weights(model)
    return replace(settings, degree=degree) if affordable and useful else None


def finer(settings: Settings) -> Settings:
    """Shorter steps."""
    gain = {"box": 4, "adjoint": 16, "linear": 30, "implicit": 30, "taylor": 100}[settings.method]
    tolerance = max(settings.tolerance / gain, 1e-15)
    return replace(
        settings,
        tolerance=tolerance,
        segments=4 * settings.segments,
        rough_segments=4 * settings.rough_segments,
        max_work=(4 if settings.method == "box" else 2) * settings.max_work,
        max_steps=Settings.max_steps,
    )


@dataclass
class ClockTrials:
    """Own clocks multiply the cost and blur time. So they are tried once failures have cost as much as the
    trial will, and kept for failing cells if they got further.
    """

    lost: float = 0.0
    threshold: float = _FIRST_CLOCKS
    adopted: bool = False

    def note(self, trial: Trial) -> None:
        self.lost += trial.work * blew_up(trial.failure)

    def are_due(self, settings: Settings, last: Trial) -> bool:
        affordable = self.adopted or self.lost > self.threshold + 1.5 * last.work
        return affordable and blew_up(last.failure) and not settings.clocks and settings.method != "adjoint"

    def paid(self, before: Trial, after: Trial) -> bool:
        self.adopted, self.threshold = self.adopted or after.reached > before.reached, 4 * self.lost
        return self.adopted


def with_clocks(settings: Settings) -> Settings:
    """Also more accurate, since a set that shrinks before it grows magnifies small errors."""
    tolerance = min(settings.tolerance, 1e-12) if settings.method == "taylor" else settings.tolerance
    return replace(settings, clocks=True, tolerance=tolerance)


def blew_up(failure: Failure | None) -> bool:
    return failure is not None and failure.cause not in (Cause.OUT_OF_STEPS, Cause.NOT_NEEDED, Cause.STOPPED)


def ran_out(failure: Failure | None) -> bool:
    return failure is not None and failure.cause is Cause.OUT_OF_STEPS


def promise(trial: Trial, end: Fraction, variables: int) -> float:
    """How good a method looks. Getting far counts for more than speed, above all where cuts help little."""
    return (float(trial.reached) / float(end or 1)) ** max(3, variables) / (trial.work + 0.01)


def is_worth_more(new: Trial, old: Trial, variables: int, is_tighter: bool) -> bool:
    """Whether dearer settings should replace the old ones. Halving every range costs 2^variables."""
    if old.failure and not new.failure and old.reached < new.reached / 2:
        return True
    if new.failure:
        is_tighter = bool(old.failure) and new.reached > 1.1 * old.reached
    return is_tighter and new.work < 2 ** min(variables, 10) * old.work


def relative(sizes: Array) -> Array:
    sizes = np.where(np.isfinite(sizes), sizes, 0.0)
    return sizes / (sizes.max(initial=0) + 1e-300)


def shares(whole: Cell, cell: Cell) -> Array:
    """The width of each of the cell's ranges, over the whole one's."""
    return np.array(
        [float((cell[key].hi - cell[key].lo) / (span.hi - span.lo)) for key, span in whole.items()]
    )


def cut(whole: Cell, cell: Cell, influence: Array) -> tuple[str, Fraction] | None:
    """Halve the cell across its most influential range, but leave none far wider than the rest."""
    widths = shares(whole, cell)
    if not widths.max(initial=0) > _THINNEST:
        return None
    score = relative(influence) + 0.02 * widths / widths.max()
    key = list(whole)[np.where(widths > _THINNEST, score, -1).argmax()]
    return key, cell[key].middle
