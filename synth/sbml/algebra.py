"""The few exact rewritings that import needs: conditions, kinks, and compartments that cancel."""

from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction

from reach.expression import ONE, ZERO, Expr, apply, evaluate, names, number, substitute, walk

UNDEFINED = ZERO / ZERO


def where(test: Expr, yes: Expr, no: Expr) -> Expr:
    """`yes` if test >= 0, otherwise `no`, without asking the same question twice."""
    if yes.op == "where" and yes.args[0] is test:
        yes = yes.args[1]
    if no.op == "where" and no.args[0] is test:
        no = no.args[2]
    return yes if yes is no else apply("where", test, yes, no)


def choose(condition: Expr, yes: Expr, no: Expr) -> Expr:
    """`yes` if the condition is not 0, otherwise `no`. Comparisons are `where`s with the values 1 and 0."""
    chosen: dict[Expr, Expr] = {}
    for node in walk([condition], stop=lambda node: node.op != "where"):
        if node.op == "where":
            chosen[node] = where(node.args[0], chosen[node.args[1]], chosen[node.args[2]])
        else:
            chosen[node] = where(-abs(node), no, yes)
    return chosen[condition]


def at_least(a: Expr, b: Expr) -> Expr:
    return where(a if b is ZERO else a - b, ONE, ZERO)


def negation(condition: Expr) -> Expr:
    return choose(condition, ZERO, ONE)


def linear(root: Expr) -> dict[Expr, Fraction]:
    """The expression as a sum of terms with rational weights. The weight of ONE is the constant part."""

    def visit(node: Expr, *parts: dict[Expr, Fraction]) -> dict[Expr, Fraction]:
        a, b = (node.args[0], node.args[-1]) if parts else (node, node)
        if node.op in ("add", "sub", "neg"):
            weights = {"add": [1, 1], "sub": [1, -1], "neg": [-1]}[node.op]
        elif node.op == "mul" and (a.is_number or b.is_number):
            weights = [0, a.value] if a.is_number else [b.value, 0]
        elif node.op == "div" and b.is_number and b is not ZERO:
            weights = [1 / b.value, 0]
        elif node.is_number:
            return {ONE: node.value} if node.value else {}
        else:
            return {node: Fraction(1)}
        sums: dict[Expr, Fraction] = {}
        for weight, part in zip(weights, parts, strict=True):
            for term, size in part.items():
                sums[term] = sums.get(term, Fraction(0)) + weight * size
        return {term: size for term, size in sums.items() if size}

    return evaluate([root], visit)[0]


def kink(test: Expr, yes: Expr, no: Expr) -> Expr | None:
    """`where(test, yes, no)` in terms of min, max or abs, if it is exactly that."""
    if slope := _ratio(yes - no, test):
        if not linear(yes + no):
            return abs(yes) if slope > 0 else -abs(yes)
        return apply("max" if slope > 0 else "min", yes, no)
    if ZERO not in (yes, no):
        return None
    # A threshold, as in "k*(x - c) if x > c, else 0".
    top, bottom = _factors(yes if no is ZERO else no)
    for i, factor in enumerate(top):
        if slope := _ratio(factor, test):
            top[i] = apply("max" if (slope > 0) == (no is ZERO) else "min", factor, ZERO)
            return _quotient(top, bottom)
    return None


def as_sign(node: Expr) -> Expr | None:
    """sign(a), if the node is MathML's spelling of that: 1 if a > 0, -1 if a < 0, and otherwise 0."""
    inner = node.args[1] if node.op == "where" else node
    if inner.op != "where":
        return None
    for a in node.args[0], inner.args[0]:
        above, below = negation(at_least(ZERO, a)), negation(at_least(a, ZERO))
        if node in (
            choose(above, ONE, choose(below, -ONE, ZERO)),
            choose(below, -ONE, choose(above, ONE, ZERO)),
        ):
            return apply("sign", a)
    return None


def _ratio(a: Expr, b: Expr) -> Fraction | None:
    """The rational r with a = r*b, if their terms show one."""
    first, second = linear(a), linear(b)
    ratios = {first[term] / second[term] for term in first} if first.keys() == second.keys() else set()
    return ratios.pop() if len(ratios) == 1 else None


def without_factor(root: Expr, factor: Expr) -> Expr | None:
    """`root / factor`, if the factor is written in every term of `root`."""

    def visit(node: Expr, a: Expr | None = None, b: Expr | None = None, *_: Expr | None) -> Expr | None:
        if node is factor:
            return ONE
        if node.op == "mul" and (a or b):
            return product([a, node.args[1]] if a else [node.args[0], b or ONE])
        if node.op in ("div", "neg") and a:
            return apply(node.op, a, *node.args[1:])
        return apply(node.op, a, b) if node.op in ("add", "sub") and a and b else None

    return evaluate([root], visit)[0]


def cancelled(root: Expr, is_size: Callable[[Expr], bool]) -> Expr:
    """The expression without the compartment sizes that it multiplies by and divides by again."""

    def visit(node: Expr, *args: Expr) -> Expr:
        node = apply(node.op, *args) if args else node
        if node.op not in ("mul", "div"):
            return node
        top, bottom = _factors(node)
        common = [size for size in bottom if is_size(size) and size in top]
        for size in common:
            if size in top:
                top.remove(size)
                bottom.remove(size)
        return _quotient(top, bottom) if common else node

    return evaluate([root], visit)[0]


def _factors(root: Expr, most: int = 64) -> tuple[list[Expr], list[Expr]]:
    """What is multiplied and what is divided by. Divisors stay whole, and so keep their domains."""
    top: list[Expr] = []
    bottom: list[Expr] = []
    stack = [root]
    while stack:
        node = stack.pop()
        if node.op not in ("mul", "div") or len(top) + len(bottom) + len(stack) > most:
            top.append(node)
        elif node.op == "mul":
            stack += reversed(node.args)
        else:
            stack.append(node.args[0])
            bottom.append(node.args[1])
    return top, bottom


def _quotient(top: list[Expr], bottom: list[Expr]) -> Expr:
    return product(top) / product(bottom) if bottom else product(top)


def product(factors: Iterable[Expr]) -> Expr:
    result = ONE
    for factor in factors:
        result = factor if result is ONE else result if factor is ONE else result * factor
    return result


def weighted_sum(terms: Iterable[tuple[Expr, Expr]]) -> Expr:
    """The sum of weight*term, as a person would write it."""
    result = ZERO
    for weight, term in terms:
        if weight is ZERO or term is ZERO:
            continue
        if weight.is_number and weight.value < 0:
            term = product([number(-weight.value), term])
            result = -term if result is ZERO else result - term
        else:
            term = product([weight, term])
            result = term if result is ZERO else result + term
    return result


def dependents(table: Mapping[str, Expr], sources: Iterable[str]) -> set[str]:
    """The sources, and the entries that use one of them, directly or not."""
    users: dict[str, list[str]] = {}
    for key, value in table.items():
        for used in names(value):
            users.setdefault(used, []).append(key)
    found, stack = set(), list(sources)
    while stack:
        if (key := stack.pop()) not in found:
            found.add(key)
            stack += users.get(key, ())
    return found


def replaced(table: Mapping[str, Expr], replacements: Mapping[str, Expr]) -> dict[str, Expr]:
    return dict(zip(table, substitute(table.values(), replacements), strict=True))
