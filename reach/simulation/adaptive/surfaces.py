"""The surfaces on which a model's switches and comparisons change, each found once however it is written."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from reach.expression import ONE, ZERO, Expr, apply, evaluate, floats, name
from reach.expression.conditions import AllOf, Comparison, Condition, Junction
from reach.expression.functions import SWITCHES
from reach.model.linear import CONSTANT, linearise

_QUARTER = Fraction(1, 4)


@dataclass
class Surface:
    """Where `margin` is 0. Solvers hold the variable `side` at its sign, so that a step's rates are smooth.

    For floor(x), the margin is x less the variable `integer`, which is kept near x.
    """

    margin: Expr
    side: Expr
    integer: Expr
    switches: bool = False
    of_floor: bool = False


class Surfaces:
    """A switch needs a surface only if its argument reads a `flowing` name, which moves between jumps."""

    def __init__(self, flowing: Iterable[str]) -> None:
        self.found: list[Surface] = []
        self._flowing = set(flowing)
        self._by_shape: dict[frozenset, tuple[Surface, bool]] = {}
        self._floors: dict[Expr, Surface] = {}

    def held(self, roots: Iterable[Expr], add: bool = True, switches: bool = False) -> list[Expr]:
        """The roots with their switches decided by sides. Without `add`, only known surfaces serve."""

        def visit(node: Expr, *operands: tuple[Expr, bool]) -> tuple[Expr, bool]:
            if not operands:
                return node, node.value in self._flowing
            args, flows = [value for value, _ in operands], [flow for _, flow in operands]
            if node.op in SWITCHES and flows[0]:
                if node.op == "floor" and (value := self._floor(args[0], add, switches)):
                    return value, False
                if node.op != "floor" and (side := self._side(args[0], add, switches)):
                    return side if node.op == "sign" else Expr("where", (side, *args[1:])), any(flows[1:])
            return Expr(node.op, tuple(args)), any(flows)

        return [value for value, _ in evaluate(roots, visit)]

    def truth(self, condition: Condition) -> Expr:
        """Above 0 where the condition holds, below 0 where it does not, and 0 where it is undefined.

        It is below -1/2 unless it would hold with no comparison strict.
        """
        if isinstance(condition, Junction):
            first, *others = map(self.truth, condition.parts)
            for other in others:
                first = Expr("min" if isinstance(condition, AllOf) else "max", (first, other))
            return first
        assert isinstance(condition, Comparison)
        (side,) = self.held([Expr("sign", (condition.margin,))])
        return Expr("known", (side + (-_QUARTER if condition.strict else _QUARTER),))

    def _side(self, margin: Expr, add: bool, switches: bool) -> Expr | None:
        shape, rising = _shape(margin)
        if shape not in self._by_shape:
            if not add:
                return None
            self._by_shape[shape] = self._new(margin), rising
        surface, same = self._by_shape[shape]
        surface.switches |= switches
        return surface.side if rising == same else -surface.side

    def _floor(self, argument: Expr, add: bool, switches: bool) -> Expr | None:
        if argument not in self._floors:
            if not add:
                return None
            self._floors[argument] = surface = self._new(ZERO)
            surface.margin, surface.of_floor = argument - surface.integer, True
            self._new(Fraction(3, 4) - abs(surface.margin))  # stops the run in time to move the integer
        surface = self._floors[argument]
        surface.switches |= switches
        return surface.integer - apply("where", surface.side, ZERO, ONE)

    def _new(self, margin: Expr) -> Surface:
        place = len(self.found)
        self.found.append(Surface(margin, name(f"#side {place}"), name(f"#integer {place}")))
        return self.found[-1]


def _shape(margin: Expr) -> tuple[frozenset, bool]:
    """What the multiples of a margin share, and whether this one is a positive multiple of that."""
    (form,) = linearise([margin], name, lambda node, *_: {node: ONE})
    try:
        weights = {
            term: weight.value if weight.is_number else Fraction(floats.values([weight], {})[0])
            for term, weight in form.items()
        }
        lead = weights[min((term for term in form if term != CONSTANT and weights[term]), key=id)]
    except (ValueError, OverflowError):  # it is constant or undefined
        return frozenset([margin]), True
    return frozenset((term, weight / lead) for term, weight in weights.items() if weight), lead > 0
