"""JAX's elementwise primitives, on single elements. Floats are read as reals, and JAX computes integers."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from reach.expression.domains import tidy
from reach.expression.functions import FUNCTIONS
from reach.expression.traced.choices import Choice, Choices, Untranslated, not_real
from reach.expression.tree import ZERO, Expr, apply, number

HALF = Fraction(1, 2)


def is_float(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def literal(value: float) -> Any:
    return number(value) if math.isfinite(value) else not_real(value) if math.isnan(value) else value


def unsupported(kind: str) -> Untranslated:
    return Untranslated(
        f"The JAX primitive '{kind}' is not supported here. Use arithmetic, elementary functions, matrix "
        "products, indexing, selections, interp, solve and fixed loops. Compute constants beforehand."
    )


def _add(a: Expr, b: Expr) -> Expr:
    # max(p, q) + log(1 + exp(-|p - q|)) = log(exp(p) + exp(q)). A proof must see that these kinks cancel.
    if a.op == "max" and b.op == "log":
        p, q = a.args
        if b is _log1p(apply("exp", -abs(tidy("sub", p, q)))):
            return apply("log", apply("exp", q) + apply("exp", p))
    return tidy("add", a, b)


def _log1p(a: Expr) -> Expr:
    return apply("log", 1 + a)


def _truncated(a: Expr) -> Expr:
    return apply("where", a, apply("floor", a), -apply("floor", -a))


def _remainder(a: Expr, b: Expr) -> Expr:
    return a - b * _truncated(a / b)


def _as_modulo(item: Any) -> Any:
    """JAX writes a % b as a remainder that is raised by b if negative. For b > 0 that is one floor."""
    if isinstance(item, Expr) and item.op == "where" and (rest := item.args[0]).op == "sub":
        a, b = rest.args[0], item.args[2].args[-1] if item.args[2].args else ZERO
        if b.is_number and b.value > 0 and item.args == (_remainder(a, b), rest, rest + b):
            return a - b * apply("floor", a / b)
    return item


def _round_to_even(a: Expr) -> Expr:
    up = apply("floor", a + HALF)
    return apply("where", up - (a + HALF), 2 * apply("floor", up / 2), up)


def _round_outward(a: Expr) -> Expr:
    return apply("where", a, apply("floor", a + HALF), -apply("floor", HALF - a))


def _polynomial(a: Expr, *coefficients: Expr) -> Expr:
    value = ZERO
    for coefficient in reversed(coefficients):
        value = tidy("add", tidy("mul", value, a), coefficient)
    return value


_REAL: dict[str, Callable[..., Expr]] = {
    **{function.jax: partial(apply, key) for key, function in FUNCTIONS.items() if function.jax},
    **{op: partial(tidy, op) for op in ("sub", "mul", "div", "neg", "pow")},
    "add": _add,
    "add_any": _add,
    "fmuladd": lambda a, b, c: tidy("add", tidy("mul", a, b), c),
    "polynomial": _polynomial,
    "square": lambda a: a**2,
    "one_minus_square": lambda a: 1 - a**2,
    "rsqrt": lambda a: 1 / apply("sqrt", a),
    "cbrt": lambda a: apply("max", a, 0) ** Fraction(1, 3) - apply("max", -a, 0) ** Fraction(1, 3),
    "exp2": lambda a: 2**a,
    "expm1": lambda a: apply("exp", a) - 1,
    "log1p": _log1p,
    "log2": lambda a: apply("log", a) / apply("log", 2),
    "asinh": lambda a: apply("log", a + apply("sqrt", a**2 + 1)),
    "acosh": lambda a: apply("log", a + apply("sqrt", a**2 - 1)),
    "atanh": lambda a: apply("log", (1 + a) / (1 - a)) / 2,
    "logistic": lambda a: (1 + apply("tanh", a * HALF)) / 2,  # exp(-a) could overflow
    "ceil": lambda a: -apply("floor", -a),
    "sign": lambda a: apply("where", a, apply("where", -a, 0, 1), -1),
    "rem": _remainder,
}
_INTEGER = {"add", "sub", "mul", "div", "rem", "neg", "abs", "sign", "min", "max", "square", "integer_pow"}
_INTEGER |= {"and", "or", "xor", "not", "shift_left", "shift_right_logical", "shift_right_arithmetic"}
_BINARY = {"and": lax.bitwise_and, "or": lax.bitwise_or, "xor": lax.bitwise_xor}
# What each comparison gives for less, equal and greater.
_COMPARISONS = {
    "lt": (1, 0, 0),
    "le": (1, 1, 0),
    "eq": (0, 1, 0),
    "ne": (1, 0, 1),
    "ge": (0, 1, 1),
    "gt": (0, 0, 1),
}
_COMPARISONS |= {f"{kind}_to": _COMPARISONS[kind] for kind in ("lt", "le", "eq")}


class Elementwise:
    def __init__(self, choices: Choices) -> None:
        self.choices = choices

    def of(self, equation: Any) -> Callable[..., Any] | None:
        """What the equation does to the elements at one position, if it is elementwise."""
        kind, params, choices = equation.primitive.name, equation.params, self.choices
        dtypes, result = [v.aval.dtype for v in equation.invars], equation.outvars[0].aval.dtype
        if kind in _COMPARISONS:
            return lambda a, b: choices.compare(a, b, *_COMPARISONS[kind])
        if kind == "select_n":
            return lambda index, *options: _pick(choices, index, options)
        if kind == "is_finite":
            return partial(choices.map, lambda a: 0 if isinstance(a, float) else choices.defined(a, 1))
        if kind == "convert_element_type":
            return self.conversion(dtypes[0], result)
        if kind == "clamp":
            lower, upper = self.binary("max", result), self.binary("min", result)
            return lambda low, a, high: upper(lower(a, low), high)
        if kind in ("min", "max", "and", "or"):
            return self.binary(kind, result)
        if not is_float(result):
            bind = partial(equation.primitive.bind, **params)
            return self._on_integers(bind, *dtypes) if kind in _INTEGER else None
        if kind in ("sub", "abs"):
            return partial(self._on_entries, self.on_reals(_REAL[kind]))
        if kind == "integer_pow":
            return self.on_reals(lambda a: tidy("pow", a, number(params["y"])))
        if kind == "round":
            to_even = params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
            return self.on_reals(_round_to_even if to_even else _round_outward)
        return self.on_reals(_REAL[kind]) if kind in _REAL else None

    def binary(self, kind: str, dtype: Any) -> Callable[[Any, Any], Any]:
        """The step of a sum, product, minimum, maximum, conjunction or disjunction."""
        if dtype == np.bool_ and kind != "xor":
            if kind in ("and", "min", "mul"):
                return lambda a, b: b and self.choices.where(a, b, 0)
            return lambda a, b: b if b == 1 else self.choices.where(a, 1, b)
        if not is_float(dtype):
            return self._on_integers(_BINARY.get(kind) or getattr(lax, kind), dtype, dtype)
        step = self.on_reals(_REAL[kind])
        if kind in ("min", "max"):
            idle = math.inf if kind == "min" else -math.inf
            return lambda a, b: b if a == idle else a if b == idle else step(a, b)
        return step

    def conversion(self, source: Any, target: Any) -> Callable[[Any], Any]:
        """A constant is converted as JAX does it. Anything else may only go between float32 and float64."""
        if source == target or (source == np.bool_ and jnp.issubdtype(target, jnp.integer)):
            return lambda a: a
        if target == np.bool_:
            return lambda a: self.choices.compare(a, ZERO if is_float(source) else 0, 1, 0, 1)
        if not is_float(source) and not is_float(target):
            return self._on_integers(partial(lax.convert_element_type, new_dtype=target), source)
        widens = is_float(source) and is_float(target) and jnp.finfo(target).bits > jnp.finfo(source).bits

        def convert(a: Any) -> Any:
            if is_float(target):
                if isinstance(a, int) or (isinstance(a, Expr) and a.is_number and not widens):
                    value = a if isinstance(a, int) else a.value
                    return literal(float(np.asarray(float(value)).astype(target)))
                if widens or jnp.finfo(target).bits >= 32:
                    return a
            elif isinstance(a, Expr) and a.is_number and abs(a.value) < 2**53:
                return min(max(math.trunc(a.value), jnp.iinfo(target).min), jnp.iinfo(target).max)
            return Untranslated(
                f"The function converts a variable to {target} ('convert_element_type'), which rounds it. "
                "Keep it in float32 or float64, and find an index with jnp.searchsorted."
            )

        return partial(self.choices.map, convert)

    def on_reals(self, function: Callable[..., Expr]) -> Callable[..., Any]:
        def call(*items: Any) -> Any:
            for item in items:
                if type(item) is not Expr:
                    reals = [self.choices.real(item) for item in items]
                    return next((a for a in reals if isinstance(a, Untranslated)), None) or function(*reals)
            return function(*items)

        return call

    def _on_entries(self, function: Callable[..., Any], *items: Any) -> Any:
        """Entries that one index chooses stay a choice, so the gaps of a table are seen not to vanish."""
        if all(isinstance(item, Choice) and item.rank == items[0].rank for item in items):
            return self.choices.map(function, *items)
        return function(*items)

    def _on_integers(self, function: Callable[..., Any], *dtypes: Any) -> Callable[..., Any]:
        @cache
        def call(*leaves: int) -> int:
            return int(function(*map(np.asarray, leaves, dtypes)))

        return partial(self.choices.map, call)


def _pick(choices: Choices, index: Any, options: tuple[Any, ...]) -> Any:
    if len(set(options)) == 1:
        return options[0]
    chosen = choices.select(index, lambda i: options[i] if 0 <= i < len(options) else unsupported("select_n"))
    return _as_modulo(chosen)
