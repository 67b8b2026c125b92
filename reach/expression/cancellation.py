"""Terms that cancel once products are multiplied out, such as the flows between the parts of a whole."""

from collections import defaultdict
from fractions import Fraction
from functools import reduce

from reach.expression.domains import summed, tidy
from reach.expression.tree import ONE, Expr, evaluate, number

_MOST_TERMS = 64  # of one product
_HIGHEST_POWER = 4
Polynomial = dict[tuple[int, ...], Fraction]  # from the sorted numbers of a term's factors to its weight


def cancelled(root: Expr) -> Expr:
    """The same value and domain without those terms. If none cancels, the expression as it is."""
    factors: dict[Expr, int] = {}

    def atom(node: Expr) -> Polynomial:
        return {(factors.setdefault(node, len(factors)),): Fraction(1)}

    def visit(node: Expr, *operands: Polynomial) -> Polynomial:
        match node.op:
            case "number":
                return {(): node.value}
            case "neg":
                return _sum({}, operands[0], -1)
            case "add" | "sub":
                return _sum(operands[0], operands[1], 1 if node.op == "add" else -1)
            case "mul" if len(operands[0]) * len(operands[1]) <= _MOST_TERMS:
                return _product(*operands)
            case "div":
                inverse = 1 / node.args[1]
                return _product(operands[0], {(): inverse.value} if inverse.is_number else atom(inverse))
            case "pow" if (
                node.args[1].is_integer and 0 < (power := int(node.args[1].value)) <= _HIGHEST_POWER
            ):
                if len(operands[0]) ** power <= _MOST_TERMS:
                    return reduce(_product, [operands[0]] * power)
        return atom(node)

    (terms,) = evaluate([root], visit)
    if all(weight or not term for term, weight in terms.items()):
        return root
    nodes = list(factors)
    products = {term: reduce(lambda a, i: tidy("mul", a, nodes[i]), term, ONE) for term in terms}
    return summed([tidy("mul", number(weight), products[term]) for term, weight in terms.items()])


def _sum(first: Polynomial, second: Polynomial, sign: int) -> Polynomial:
    return first | {term: first.get(term, 0) + sign * weight for term, weight in second.items()}


def _product(first: Polynomial, second: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(Fraction)
    for a, p in first.items():
        for b, q in second.items():
            result[tuple(sorted(a + b))] += p * q
    return dict(result)
