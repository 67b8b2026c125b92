"""Expressions from and to SymPy, and LaTeX. Text never goes through SymPy, which would execute it."""

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial, reduce
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

from reach.errors import InputError
from reach.expression.functions import FUNCTIONS
from reach.expression.kinks import with_kinks
from reach.expression.network import Output
from reach.expression.tree import ONE, PI, Expr, apply, evaluate, name, number

_FUNCTIONS = {key: getattr(sympy, function.sympy) for key, function in FUNCTIONS.items() if function.sympy}
# By class, since a user's own function may have any name.
_FROM_SYMPY: dict[type, Callable[..., Expr]] = {
    **{kind: partial(apply, key) for key, kind in _FUNCTIONS.items()},
    sympy.Add: lambda *terms: reduce(operator.add, terms),
    sympy.Min: lambda *operands: reduce(partial(apply, "min"), operands),
    sympy.Max: lambda *operands: reduce(partial(apply, "max"), operands),
    sympy.ceiling: lambda a: -apply("floor", -a),
    sympy.Mod: lambda a, b: a - b * apply("floor", a / b),
    sympy.cot: lambda a: apply("cos", a) / apply("sin", a),
    sympy.sec: lambda a: 1 / apply("cos", a),
    sympy.csc: lambda a: 1 / apply("sin", a),
    sympy.Heaviside: lambda a, at_zero: apply("where", a, apply("where", -a, at_zero, 1), 0),
    type(sympy.pi): lambda: PI,
    type(sympy.E): lambda: apply("exp", 1),
}
_TO_SYMPY: dict[str, Callable[..., Any]] = {
    **_FUNCTIONS,
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "pow")},
    "div": operator.truediv,
    "pi": lambda: sympy.pi,
    "where": lambda test, yes, no: sympy.Piecewise((yes, test >= 0), (no, True)),
    "rate": sympy.Function("rate"),
    "at": sympy.Function("at"),
}


def from_sympy(source: Any) -> Expr:
    """The expression as SymPy holds it. A Float means its binary value, and x(t) means x."""

    @cache
    def convert(node: Any) -> Expr:
        kind = type(node)
        if node.is_Rational or node.is_Float:
            return _literal(node)
        if node.is_Symbol or (isinstance(node, AppliedUndef) and list(map(str, node.args)) == ["t"]):
            if isinstance(node, sympy.Dummy):
                raise InputError(f"The Dummy '{node.name}' has no name of its own. Use a Symbol.")
            return name(node.name)
        if node.is_Mul or node.is_Pow:
            return product(sympy.Mul.make_args(node))
        if kind is sympy.Piecewise:
            *cases, (otherwise, last) = node.args
            if last != sympy.true:
                raise InputError(f"{node} has no value in some cases. End it with (value, True).")
            return reduce(
                lambda no, case: choose(case[1], convert(case[0]), no), cases[::-1], convert(otherwise)
            )
        if kind in _FROM_SYMPY and (kind is not sympy.log or len(node.args) == 1):
            return _FROM_SYMPY[kind](*map(convert, node.args))
        raise InputError(
            f"SymPy's '{kind.__name__}' is not supported, in {str(node)[:80]}. Rewrite it without."
        )

    def product(factors: Any) -> Expr:
        above, below = [], []
        for factor in factors:
            if not factor.is_Pow:
                above.append(convert(factor))
            elif factor.exp.is_Number and factor.exp < 0:
                below.append(_power(convert(factor.base), -convert(factor.exp)))
            else:
                above.append(_power(convert(factor.base), convert(factor.exp)))
        return reduce(operator.truediv, below, reduce(operator.mul, above or [ONE]))

    def choose(test: Any, yes: Expr, no: Expr) -> Expr:
        match test:
            case sympy.GreaterThan() | sympy.LessThan():
                return apply("where", convert(test.gts) - convert(test.lts), yes, no)
            case sympy.StrictGreaterThan() | sympy.StrictLessThan():
                return apply("where", convert(test.lts) - convert(test.gts), no, yes)
            case sympy.And():
                return reduce(lambda rest, part: choose(part, rest, no), test.args, yes)
            case sympy.Or():
                return reduce(lambda rest, part: choose(part, yes, rest), test.args, no)
        raise InputError(f"The condition {test} is not supported. Use <, <=, >, >=, And and Or.")

    if not isinstance(source, sympy.Basic):
        raise InputError(
            f"A SymPy {type(source).__name__} is not one expression. Give its entries one by one."
        )
    return with_kinks([convert(source)])[0]


def _literal(node: Any) -> Expr:
    if node and not 1e-308 <= abs(float(node)) <= 1e308:
        raise InputError(f"The number {node.evalf(3)} is out of range. Keep it between 1e-308 and 1e308.")
    ratio = sympy.Rational(node)
    return number(Fraction(int(ratio.p), int(ratio.q)))


def _power(base: Expr, power: Expr) -> Expr:
    return base if power is ONE else apply("sqrt", base) if power.value == Fraction(1, 2) else base**power


def to_sympy(root: Expr) -> Any:
    """The expression for display and algebra. SymPy simplifies as it builds, so x/x loses its domain."""

    def visit(node: Expr, *operands: Any) -> Any:
        if node.is_number:
            return sympy.Rational(node.value.numerator, node.value.denominator)
        if isinstance(node.op, Output):
            return sympy.Function(f"network_{node.op.network.digest[:8]}_{node.op.place}")(*operands)
        return sympy.Symbol(node.value) if node.op == "name" else _TO_SYMPY[node.op](*operands)

    return evaluate([root], visit)[0]


def latex(root: Expr) -> str:
    """LaTeX for an expression, with decimals to six digits."""
    formula = to_sympy(root)
    decimals = {r: sympy.Float(r, 6) for r in formula.atoms(sympy.Rational) if r.q > 4 and 10**400 % r.q == 0}
    return sympy.latex(formula.xreplace(decimals))
