"""Expressions as linear combinations of variables and nonlinear terms, with exact coefficients."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from reach.expression import ONE, ZERO, Expr, apply, evaluate

# Term -> coefficient, an expression without names. A term whose coefficient cancels is kept, with its domain.
Form = dict[Any, Expr]
CONSTANT = 0  # the term whose value is 1


def constant_of(form: Form) -> Expr | None:
    return form.get(CONSTANT, ZERO) if form.keys() <= {CONSTANT} else None


def scaled(form: Form, factor: Expr) -> Form:
    if factor is ONE:
        return form
    return {term: factor if value is ONE else factor * value for term, value in form.items()}


def summed(first: Form, second: Form) -> Form:
    return first | {term: first[term] + value if term in first else value for term, value in second.items()}


def linearise(
    roots: Iterable[Expr], variable: Callable[[str], Hashable], nonlinear: Callable[..., Form]
) -> list[Form]:
    """The form of each root. `nonlinear(node, *forms of its operands)` supplies those that are not linear."""

    def visit(node: Expr, *forms: Form) -> Form:
        if node.op == "name":
            return {variable(node.value): ONE}
        fixed: list[Any] = [constant_of(form) for form in forms]
        if None not in fixed:
            return {CONSTANT: apply(node.op, *fixed) if forms else node}
        match node.op:
            case "add":
                return summed(*forms)
            case "sub":
                return summed(forms[0], scaled(forms[1], -ONE))
            case "neg":
                return scaled(forms[0], -ONE)
            case "mul" if fixed[0] is not None:
                return scaled(forms[1], fixed[0])
            case "mul" | "div" if fixed[1] is not None:
                return scaled(forms[0], fixed[1] if node.op == "mul" else 1 / fixed[1])
        return nonlinear(node, *forms)

    return evaluate(roots, visit)
