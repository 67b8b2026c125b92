"""The kinds of edge, and how edges are written. A new kind is one more entry of `EDGE_TYPES`."""

import re
from typing import NamedTuple

from reach.errors import InputError


class EdgeType(NamedTuple):
    """Terms are written with `source`, `target`, `signal` (the source to the Hill power) and the `rates`.

    `activates` and `inhibits` enter the target's Hill function. `on_target` and `on_source` are added to the
    derivatives. Every term must vanish when the first rate is 0.
    """

    name: str
    rates: tuple[str, ...]
    activates: str | None = None
    inhibits: str | None = None
    on_target: str | None = None
    on_source: str | None = None
    symmetric: bool = False

    @property
    def regulates(self) -> bool:
        return bool(self.activates or self.inhibits)


EDGE_TYPES = {
    "->": EdgeType("activation", ("K",), activates="K*signal"),
    "-|": EdgeType("inhibition", ("K",), inhibits="K*signal"),
    "><": EdgeType(
        "sequestration",
        ("eta",),
        on_target="-(eta*source*target)",
        on_source="-(eta*source*target)",
        symmetric=True,
    ),
    "~>": EdgeType("logistic", ("r", "C"), on_target="r*source*(1 - target/C)"),
}
_TYPOGRAPHIC = str.maketrans({"→": "->", "⊣": "-|", "–": "-", "−": "-"})


class Edge(NamedTuple):
    source: str
    symbol: str
    target: str

    def __str__(self) -> str:
        return " ".join(self)

    @property
    def type(self) -> EdgeType:
        return EDGE_TYPES[self.symbol]

    @property
    def rates(self) -> list[str]:
        """The names of its parameters. Edges that share one, like a -> b and a -| b, exclude each other."""
        return [f"{rate}_{self.source}_{self.target}" for rate in self.type.rates]

    @property
    def arrows(self) -> list[tuple[str, str]]:
        """Who influences whom."""
        both = self.type.symmetric or self.type.on_source
        return [(self.source, self.target), *[(self.target, self.source)] * bool(both)]


Graph = tuple[Edge, ...]  # sorted, so that equal graphs are equal tuples


def read_edge(text: object, pattern: bool = False) -> Edge:
    """The edge in text such as "a -> b". A `pattern` may have * in a name, or in place of the type."""
    word = r"([\w.*?]+)" if pattern else r"([\w.]+)"
    symbols = "|".join(map(re.escape, EDGE_TYPES)) + r"|(?<=\s)\*(?=\s)" * pattern
    written = " ".join(str(text)[:2000].translate(_TYPOGRAPHIC).split())
    if not (found := re.fullmatch(rf"{word} ?({symbols}) ?{word}", written)):
        forms = ", ".join(f'"a {symbol} b" ({kind.name})' for symbol, kind in EDGE_TYPES.items())
        raise InputError(f"'{written[:60]}' is not an edge. Write one of {forms}.")
    source, symbol, target = found.groups()
    if symbol in EDGE_TYPES and EDGE_TYPES[symbol].symmetric:
        source, target = sorted([source, target])
    return Edge(source, symbol, target)
