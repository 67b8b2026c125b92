"""Taylor models, with the arithmetic that the engine itself uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partialmethod
from typing import Any

import numpy as np

from reach.arithmetic.interval import UNDEFINED, Array, Interval
from reach.core import monomials
from reach.core.jumps import new_jump_work
from reach.core.monomials import MAX_DEGREE, Basis
from reach.core.sets import Channels, new_set
from reach.core.status import NO_SLOT
from reach.errors import InputError
from reach.expression import apply, expression, name, names
from reach.integration.taylor_loop import jump
from reach.model.tape import lower


class TaylorModel:
    """A function of e in [-1, 1]^n that is within `remainder` of a polynomial at every e.

    Start from `TaylorModel.variables`. Models have `+ - * / **` and `abs`, and the methods `sqrt`, `exp`,
    `log`, `sin`, `cos`, `tan`, `atan`, `tanh`, `min` and `max`. Calling one encloses its value at a point e.

    Attributes:
        coefficients: Those of the polynomial, the constant first.
        remainder: It is NaN if the function may be undefined.

    Methods:
        variables: One model for each (low, high): it runs from low to high as its own e runs from -1 to 1.
        of: An expression of named models, all from one call of `variables`.
        bounds: An interval that holds all its values.

    Examples:
        >>> (x,) = reach.TaylorModel.variables([(0, 1)], degree=4)
        >>> values = (x * (1 - x)).bounds()
        >>> 0.25 in values, 0.3 in values
        (True, False)
    """

    __array_ufunc__ = None

    def __init__(self, basis: Basis, coefficients: Array, remainder: float = 0.0) -> None:
        self.basis, self.coefficients, self.remainder = (
            basis,
            np.asarray(coefficients, float),
            float(remainder),
        )

    @classmethod
    def variables(cls, box: Sequence[Any], degree: int) -> list[TaylorModel]:
        """One model for each (low, high): it runs from low to high as its own e runs from -1 to 1."""
        if not 1 <= degree <= MAX_DEGREE:
            raise InputError(f"The degree must be from 1 to {MAX_DEGREE}.")
        basis, models = monomials.basis(len(box), degree), []
        for i, ends in enumerate(box):
            lo, hi = map(Interval.of, ends)
            (mid, slope), error = Interval.stack([(lo + hi) * 0.5, (hi - lo) * 0.5]).ball()
            coefficients = np.zeros(len(basis.even))
            coefficients[0], coefficients[1 + i] = mid, slope
            models.append(cls(basis, coefficients, 2 * error.max()))
        return models

    @classmethod
    def of(cls, formula: Any, models: Mapping[str, TaylorModel]) -> TaylorModel:
        """An expression of named models, all from one call of `variables`."""
        root, parts = expression(formula), list(models.values())
        if unknown := set(names(root)) - models.keys():
            raise InputError(f"'{min(unknown)}' has no Taylor model.")
        if len({part.basis[:2] for part in parts}) != 1:
            raise InputError("Taylor models must have the same variables and degree.")
        # The models are one set, with their remainders as its zonotope, and the expression is a map of it.
        basis, tape = parts[0].basis, lower([root] * len(parts), list(models), {}).tape
        unwatched = Channels(*np.zeros((2, 0, len(parts))))
        old, new = (new_set(len(parts), basis, 2 * len(parts) + len(tape.rough), unwatched) for _ in range(2))
        old.polynomial[:], old.used[0] = [part.coefficients for part in parts], len(parts)
        old.generators[:, : len(parts)] = np.diag([part.remainder for part in parts])
        defined = jump(tape, basis, old, new_jump_work(tape, basis), new) == NO_SLOT
        return cls(basis, new.polynomial[0], new.spread[0] if defined else np.nan)

    def __repr__(self) -> str:
        return (
            f"<TaylorModel of degree {self.basis.degree} in {self.bounds()}, remainder {self.remainder:.3g}>"
        )

    def bounds(self) -> Interval:
        return self._widened(Interval(*monomials.bounds(self.basis, self.coefficients)))

    def __call__(self, *point: Any) -> Interval:
        """Enclose the function's value at a point of [-1, 1]^n."""
        if len(point) != self.basis.variables or not all(-1 <= e <= 1 for e in point):
            raise InputError(f"Give {self.basis.variables} coordinates between -1 and 1.")
        total = Interval(0.0)
        for monomial, coefficient in zip(
            monomials.monomials(*self.basis[:2]), self.coefficients, strict=True
        ):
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
