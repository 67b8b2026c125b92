"""Guesses at the method, degree, steps and splits that will pay."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from reach.core.interval import Array
from reach.core.methods import Cell, Settings
from reach.core.model import Model
from reach.core.tape import ROUGH
from reach.expression import names

COMPILING = 2.0  # the work of compiling one more program, in the engine's units of roughly a second
_FIRST_PRODUCT, _LARGEST_PRODUCT = 1200, 12_000  # terms in a product of two polynomials
_MOST_BOX_STATES = 60
BOX = Settings("box", tolerance=2e-3, segments=256, max_work=1.0)


def _product_size(variables: int, degree: int) -> int:
    share, extra = divmod(degree, max(1, variables))
    return math.comb(variables + degree, degree) * (share + 2) ** extra * (share + 1) ** (variables - extra)


def is_linear(model: Model) -> bool:
    maps = [*model.events, {key: value for key, value in model.start.items() if names(value)}]
    return all(set(p.tape.kinds) <= set(ROUGH) for p in [model.flow, *map(model.map, maps)])


def suits_box(model: Model) -> bool:
    return len(model.states) <= _MOST_BOX_STATES


def first_taylor(model: Model) -> Settings:
    variables = len(model.ensemble.ranges)
    if not variables:
        return Settings(order=12, tolerance=1e-11)
    affordable = [d for d in range(1, 5) if d == 1 or _product_size(variables, d) <= _FIRST_PRODUCT]
    return Settings(degree=1 if is_linear(model) else affordable[-1])


def higher_degree(model: Model, settings: Settings) -> Settings | None:
    variables, degree = len(model.ensemble.ranges), settings.degree + 1
    if not variables or degree > 6 or _product_size(variables, degree) > _LARGEST_PRODUCT or is_linear(model):
        return None
    return replace(settings, degree=degree)


def finer(settings: Settings) -> Settings:
    """Shorter steps, with the same compiled program."""
    tolerance = settings.tolerance / 4 if settings.method == "box" else max(settings.tolerance / 100, 1e-15)
    return replace(
        settings,
        tolerance=tolerance,
        segments=4 * settings.segments,
        rough_segments=4 * settings.rough_segments,
        max_work=2 * settings.max_work,
    )


def cut(whole: Cell, cell: Cell, influence: Array) -> tuple[str, Fraction] | None:
    """Where to halve the cell: across its most influential range, but never leaving one far wider than the rest."""
    widths = np.array(
        [float((cell[key].hi - cell[key].lo) / (span.hi - span.lo)) for key, span in whole.items()]
    )
    if not widths.max(initial=0) > 2.0**-40:
        return None
    influence = np.nan_to_num(influence, posinf=0)
    score = influence / (influence.max() + 1e-300) + 0.02 * widths / widths.max()
    key = list(whole)[np.where(widths > 2.0**-40, score, -1).argmax()]
    return key, cell[key].middle
