"""Taylor models, with the arithmetic that the engine itself uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partialmethod
from typing import Any

import numpy as np

from reach.core.device import proving
from reach.core.interval import UNDEFINED, Array, Interval
from reach.core.monomials import Basis, basis
from reach.core.polynomials import Polynomials
from reach.core.ranges import ranges
from reach.core.series import Ball, outputs
from reach.core.tape import MAX_DEGREE, Tape, lower
from reach.errors import InputError
from reach.expression import apply, expression, name, names


def image(monomials: Basis, tape: Tape, box: Interval, variables: Ball) -> tuple[Ball, Array]:
    """Taylor models of a tape's outputs, and whether they are certainly defined."""
    found = ranges(tape, box)
    arithmetic = Polynomials(monomials, tape, found, deviating=True)
    return outputs(arithmetic, tape, arithmetic.slots(variables)), found.culprit(tape) < 0


_image = proving(image, static_argnums=0)


class TaylorModel:
    """A function of e in [-1, 1]^n that is within `remainder` of a polynomial at every e.

    Start from `TaylorModel.variables`. A result that may be undefined has a NaN remainder.
    """

    __array_ufunc__ = None

    def __init__(self, monomials: Basis, coefficients: Array, remainder: float = 0.0) -> None:
        self.basis, self.coefficients, self.remainder = (
            monomials,
            np.asarray(coefficients, float),
            float(remainder),
        )

    @classmethod
    def variables(cls, box: Sequence[Any], degree: int) -> list[TaylorModel]:
        """One model for each (low, high): it runs from low to high as its own e runs from -1 to 1."""
        if not 1 <= degree <= MAX_DEGREE:
            raise InputError(f"The degree must be from 1 to {MAX_DEGREE}.")
        monomials, models = basis(len(box), degree), []
        for i, ends in enumerate(box):
            lo, hi = map(Interval.of, ends)
            (mid, slope), error = Interval.stack([(lo + hi) * 0.5, (hi - lo) * 0.5]).ball()
            coefficients = np.zeros(monomials.size)
            coefficients[0], coefficients[1 + i] = mid, slope
            models.append(cls(monomials, coefficients, 2 * error.max()))
        return models

    @classmethod
    def of(cls, formula: Any, models: Mapping[str, TaylorModel]) -> TaylorModel:
        """An expression of named models, all from one call of `variables`."""
        root, parts = expression(formula), list(models.values())
        if unknown := set(names(root)) - models.keys():
            raise InputError(f"'{min(unknown)}' has no Taylor model.")
        if len({part.basis for part in parts}) != 1:
            raise InputError("Taylor models must have the same variables and degree.")
        variables = Ball(
            np.stack([p.coefficients for p in parts], axis=1), np.array([p.remainder for p in parts])
        )
        box = Interval.stack(part.bounds() for part in parts)
        result, defined = _image(
            parts[0].basis, lower([root], list(models), {}, slopes=False).tape, box, variables
        )
        return cls(parts[0].basis, result.mid[:, 0], result.radius[0] if defined else np.nan)

    def __repr__(self) -> str:
        return (
            f"<TaylorModel of degree {self.basis.degree} in {self.bounds()}, remainder {self.remainder:.3g}>"
        )

    def bounds(self) -> Interval:
        return self._widened(self.basis.bounds(self.coefficients))

    def __call__(self, *point: Any) -> Interval:
        """Enclose the function's value at a point of [-1, 1]^n."""
        if len(point) != self.basis.variables or not all(-1 <= e <= 1 for e in point):
            raise InputError(f"Give {self.basis.variables} coordinates between -1 and 1.")
        total = Interval(0.0)
        for monomial, coefficient in zip(self.basis.monomials, self.coefficients, strict=True):
            term = Interval(coefficient)
            for i in monomial:
                term *= Interval.of(point[i])
            total += term
        return self._widened(total)

    def _widened(self, values: Interval) -> Interval:
        return UNDEFINED if np.isnan(self.remainder) else values + Interval(-self.remainder, self.remainder)

    def _apply(self, op: str, *others: Any, swapped: bool = False) -> TaylorModel:
        operands = [*others, self] if swapped else [self, *others]
        models = {f"m{id(x)}": x for x in operands if isinstance(x, TaylorModel)}
        return self.of(
            apply(op, *(name(f"m{id(x)}") if isinstance(x, TaylorModel) else x for x in operands)), models
        )

    __add__ = __radd__ = partialmethod(_apply, "add")
    __mul__ = __rmul__ = partialmethod(_apply, "mul")
    __sub__, __rsub__ = partialmethod(_apply, "sub"), partialmethod(_apply, "sub", swapped=True)
    __truediv__, __rtruediv__ = partialmethod(_apply, "div"), partialmethod(_apply, "div", swapped=True)
    __pow__, __rpow__ = partialmethod(_apply, "pow"), partialmethod(_apply, "pow", swapped=True)
    __neg__, __abs__ = partialmethod(_apply, "neg"), partialmethod(_apply, "abs")
    min, max = partialmethod(_apply, "min"), partialmethod(_apply, "max")
    sin, cos, tan = partialmethod(_apply, "sin"), partialmethod(_apply, "cos"), partialmethod(_apply, "tan")
    exp, log, sqrt = partialmethod(_apply, "exp"), partialmethod(_apply, "log"), partialmethod(_apply, "sqrt")
    tanh, atan = partialmethod(_apply, "tanh"), partialmethod(_apply, "atan")
