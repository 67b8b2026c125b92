"""libSBML's syntax trees as our expressions, node for node."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import reduce
from typing import Any

from reach.errors import InputError, suggestion
from reach.expression import ONE, PI, TIME, ZERO, Expr, apply, number
from synth.sbml.algebra import UNDEFINED, at_least, choose, negation, product, where
from synth.sbml.conditions import Conditions
from synth.sbml.extra import library
from synth.sbml.source import Source

MAX_CALL_DEPTH = 50
MAX_CALLS = 200_000


def _call(function: str) -> Callable[..., Expr]:
    return lambda *args: apply(function, *args)


exp, log, sqrt, sin, cos, tan, atan, tanh, floor = map(
    _call, ("exp", "log", "sqrt", "sin", "cos", "tan", "atan", "tanh", "floor")
)
EULER = exp(ONE)


def _all(*conditions: Expr) -> Expr:
    return reduce(lambda rest, first: choose(first, rest, ZERO), reversed(conditions), ONE)


def _any(*conditions: Expr) -> Expr:
    return reduce(lambda rest, first: choose(first, ONE, rest), reversed(conditions), ZERO)


def _chain(compare: Callable[[Expr, Expr], Expr]) -> Callable[..., Expr]:
    return lambda *args: _all(*itertools.starmap(compare, itertools.pairwise(args)))


def _equal(a: Expr, b: Expr) -> Expr:
    return _all(at_least(a, b), at_least(b, a))


def _piecewise(*args: Expr) -> Expr:
    result = args[-1] if len(args) % 2 else UNDEFINED
    for value, condition in reversed(list(zip(args[::2], args[1::2], strict=False))):
        result = choose(condition, value, result)
    return result


def _power(base: Expr, exponent: Expr) -> Expr:
    return exp(exponent) if base is EULER else base if exponent is ONE else base**exponent


def _factorial(n: Expr) -> Expr:
    if not (n.is_integer and 0 <= n.value <= 170):
        raise InputError("factorial is supported only of a whole number that is written out.")
    return number(math.factorial(int(n.value)))


def _quotient(a: Expr, b: Expr) -> Expr:
    return where(a / b, floor(a / b), -floor(-(a / b)))


def _delay(value: Expr, lag: Expr) -> Expr:
    if lag is not ZERO:
        raise InputError("delay() is not supported. Model the lag as a chain of states instead.")
    return value


def _asin(x: Expr) -> Expr:
    return 2 * atan(x / (1 + sqrt(1 - x**2)))


def _asinh(x: Expr) -> Expr:
    return log(x + sqrt(x**2 + 1))


def _acosh(x: Expr) -> Expr:
    return log(x + sqrt(x**2 - 1))


# By the name of libSBML's node type, less "AST_".
_MEANINGS: dict[str, Callable[..., Expr]] = {
    "NAME_TIME": lambda: TIME,
    "NAME_AVOGADRO": lambda: number(Decimal("6.02214179e23")),
    "CONSTANT_PI": lambda: PI,
    "CONSTANT_E": lambda: EULER,
    "CONSTANT_TRUE": lambda: ONE,
    "CONSTANT_FALSE": lambda: ZERO,
    "PLUS": lambda *args: reduce(_call("add"), args or [ZERO]),
    "MINUS": lambda a, b=None: -a if b is None else a - b,
    "TIMES": lambda *args: product(args),
    "DIVIDE": lambda a, b: a if b is ONE else a / b,
    "POWER": _power,
    "FUNCTION_POWER": _power,
    "FUNCTION_ROOT": lambda degree, x: sqrt(x) if degree is number(2) else x ** (1 / degree),
    "FUNCTION_EXP": lambda x: exp(x),
    "FUNCTION_LN": lambda x: log(x),
    "FUNCTION_LOG": lambda base, x: log(x) / log(base),
    "FUNCTION_ABS": lambda x: abs(x),
    "FUNCTION_MIN": lambda *args: reduce(_call("min"), args),
    "FUNCTION_MAX": lambda *args: reduce(_call("max"), args),
    "FUNCTION_FLOOR": lambda x: floor(x),
    "FUNCTION_CEILING": lambda x: -floor(-x),
    "FUNCTION_QUOTIENT": _quotient,
    "FUNCTION_REM": lambda a, b: a - b * _quotient(a, b),
    "FUNCTION_FACTORIAL": _factorial,
    "FUNCTION_SIN": lambda x: sin(x),
    "FUNCTION_COS": lambda x: cos(x),
    "FUNCTION_TAN": lambda x: tan(x),
    "FUNCTION_SEC": lambda x: 1 / cos(x),
    "FUNCTION_CSC": lambda x: 1 / sin(x),
    "FUNCTION_COT": lambda x: cos(x) / sin(x),
    "FUNCTION_SINH": lambda x: (exp(x) - exp(-x)) / 2,
    "FUNCTION_COSH": lambda x: (exp(x) + exp(-x)) / 2,
    "FUNCTION_TANH": lambda x: tanh(x),
    "FUNCTION_SECH": lambda x: 2 / (exp(x) + exp(-x)),
    "FUNCTION_CSCH": lambda x: 2 / (exp(x) - exp(-x)),
    "FUNCTION_COTH": lambda x: 1 / tanh(x),
    "FUNCTION_ARCSIN": _asin,
    "FUNCTION_ARCCOS": lambda x: PI / 2 - _asin(x),
    "FUNCTION_ARCTAN": lambda x: atan(x),
    "FUNCTION_ARCSEC": lambda x: PI / 2 - _asin(1 / x),
    "FUNCTION_ARCCSC": lambda x: _asin(1 / x),
    "FUNCTION_ARCCOT": lambda x: atan(1 / x),
    "FUNCTION_ARCSINH": _asinh,
    "FUNCTION_ARCCOSH": _acosh,
    "FUNCTION_ARCTANH": lambda x: log((1 + x) / (1 - x)) / 2,
    "FUNCTION_ARCSECH": lambda x: _acosh(1 / x),
    "FUNCTION_ARCCSCH": lambda x: _asinh(1 / x),
    "FUNCTION_ARCCOTH": lambda x: log((x + 1) / (x - 1)) / 2,
    "FUNCTION_PIECEWISE": _piecewise,
    "FUNCTION_DELAY": _delay,
    "FUNCTION_RATE_OF": lambda x: apply("rate", x),
    "RELATIONAL_GEQ": _chain(at_least),
    "RELATIONAL_LEQ": _chain(lambda a, b: at_least(b, a)),
    "RELATIONAL_LT": _chain(lambda a, b: negation(at_least(a, b))),
    "RELATIONAL_GT": _chain(lambda a, b: negation(at_least(b, a))),
    "RELATIONAL_EQ": _chain(_equal),
    "RELATIONAL_NEQ": lambda a, b: negation(_equal(a, b)),
    "LOGICAL_AND": _all,
    "LOGICAL_OR": _any,
    "LOGICAL_NOT": negation,
    "LOGICAL_XOR": lambda *args: reduce(lambda odd, c: choose(c, negation(odd), odd), args, ZERO),
    "LOGICAL_IMPLIES": lambda a, b: _any(negation(a), b),
}


class Translator:
    """Translates the mathematics of one model. Calls of its own functions are written out."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.libsbml = library("libsbml")
        self.kinds = {getattr(self.libsbml, f"AST_{key}"): key for key in _MEANINGS}
        self.conditions = Conditions()
        self.functions = {f.getId(): f for f in source.document.getModel().getListOfFunctionDefinitions()}
        self.calls: dict[tuple[str, tuple[Expr, ...]], Expr] = {}

    def translate(self, root: Any, scope: Mapping[str, Expr], depth: int = 0) -> Expr:
        # No recursion: libSBML stores a long sum as a deep tree.
        values: list[Expr] = []
        stack = [(root, False)]
        while stack:
            node, ready = stack.pop()
            count = node.getNumChildren()
            if count and not ready:
                stack.append((node, True))
                stack.extend((node.getChild(i), False) for i in reversed(range(count)))
            else:
                first = len(values) - count
                values[first:] = [self._node(node, tuple(values[first:]), scope, depth)]
        return values[0]

    def _node(self, node: Any, args: tuple[Expr, ...], scope: Mapping[str, Expr], depth: int) -> Expr:
        kind, libsbml = node.getType(), self.libsbml
        if kind == libsbml.AST_NAME:
            if (key := node.getName().strip()) not in scope:
                raise InputError(f"'{key}' is not declared.{suggestion(key, scope)}")
            return scope[key]
        if kind == libsbml.AST_INTEGER:
            return number(self.source.number(node.getInteger()))
        if kind == libsbml.AST_REAL:
            return number(self.source.number(node.getReal()))
        if kind == libsbml.AST_REAL_E:
            return number(self.source.number(node.getMantissa(), node.getExponent()))
        if kind == libsbml.AST_RATIONAL:
            return number(self.source.number(node.getNumerator())) / self.source.number(node.getDenominator())
        if kind == libsbml.AST_FUNCTION:
            return self._called(node.getName(), args, depth)
        label = node.getName() or node.getOperatorName()
        if kind not in self.kinds:
            raise InputError(f"The function '{label}' is not supported.")
        try:
            value = _MEANINGS[self.kinds[kind]](*args)
        except TypeError:
            raise InputError(f"'{label}' cannot take {len(args)} arguments.") from None
        self.conditions.note(value, self.kinds[kind], args)
        return value

    def _called(self, key: str, args: tuple[Expr, ...], depth: int) -> Expr:
        if (key, args) not in self.calls:
            function = self.functions.get(key)
            if function is None or function.getBody() is None:
                raise InputError(f"The function '{key}' is not defined.{suggestion(key, self.functions)}")
            if "sbml.org/annotations/distribution" in function.getAnnotationString():
                raise InputError(f"The function '{key}' draws random numbers. Use a constant with a range.")
            if "wikipedia.org/wiki/Derivative" in function.getAnnotationString() and len(args) == 1:
                return apply("rate", *args)  # how rateOf was written before Level 3 Version 2
            if function.getNumArguments() != len(args):
                raise InputError(f"'{key}' takes {function.getNumArguments()} arguments, not {len(args)}.")
            if depth > MAX_CALL_DEPTH or len(self.calls) > MAX_CALLS:
                raise InputError(f"The function '{key}' calls itself, or its calls are nested too deeply.")
            scope = {function.getArgument(i).getName(): value for i, value in enumerate(args)}
            self.calls[key, args] = self.translate(function.getBody(), scope, depth + 1)
        return self.calls[key, args]
