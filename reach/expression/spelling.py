"""Recognise the expansion of a function, so that it is shown as the call that was written."""

from functools import cache

from reach.errors import InputError
from reach.expression.functions import FUNCTIONS
from reach.expression.tree import Expr, apply, name

# The expansions of clip and log10 read well, and people write them too, so they are shown as they are.
_RECOGNISED = ("asin", "acos", "atan2", "sinh", "cosh")


def written_call(node: Expr) -> tuple[str, list[Expr]] | None:
    """The function and arguments whose expansion is exactly this node, if any."""
    if node.op == "add" and (table := _table(node)):
        return "interp", table
    for function, pattern in _patterns():
        found: dict[str, Expr] = {}
        if pattern.op == node.op and _matches(pattern, node, found):
            arguments = [found[key] for key in sorted(found)]
            if apply(function, *arguments) is node:
                return function, arguments
    return None


@cache
def _patterns() -> list[tuple[str, Expr]]:
    return [(key, apply(key, *map(name, "ab"[: FUNCTIONS[key].arity]))) for key in _RECOGNISED]


def _matches(pattern: Expr, node: Expr, found: dict[str, Expr]) -> bool:
    if pattern.op == "name":
        return found.setdefault(pattern.value, node) is node
    if not pattern.args or pattern.op != node.op:
        return pattern is node
    return all(_matches(part, other, found) for part, other in zip(pattern.args, node.args, strict=True))


_PIECE = name("rise") * ((apply("clip", name("x"), name("left"), name("right")) - name("left")) / name("gap"))


def _table(node: Expr) -> list[Expr] | None:
    """The arguments of interp, read from its sum of pieces."""
    pieces: list[dict[str, Expr]] = []
    first = node
    while first.op == "add" and _matches(_PIECE, first.args[1], piece := {}):  # type: ignore[var-annotated]
        pieces.append(piece)
        first = first.args[0]
    if not pieces:
        return None
    knots, values = [pieces[-1]["left"]], [first]
    for piece in reversed(pieces):
        knots.append(piece["right"])
        values.append(piece["rise"].args[0] if piece["rise"].op == "sub" else values[-1] + piece["rise"])
    arguments = [pieces[0]["x"], *knots, *values]
    try:
        return arguments if apply("interp", *arguments) is node else None
    except InputError:
        return None
