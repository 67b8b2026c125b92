"""A problem's equations, typeset with MathML."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import Element

from reach.expression import Expr, evaluate, expression
from synth.report.markup import table, tag

MOST_ROWS = 200
_LONGEST = 400  # characters; a longer expression is shown as text, which wraps
_SUM, _PRODUCT, _ATOM = range(3)


def equations(document: Mapping[str, Any]) -> Iterator[Element]:
    rows = [
        (
            tag(
                "mfrac", tag("mrow", _name("d", True), _name(key)), tag("mrow", _name("d", True), _name("t"))
            ),
            value,
        )
        for key, value in document.get("dynamics", {}).items()
    ]
    rows += [(_name(key), value) for key, value in document.get("definitions", {}).items()]
    lines = [(_math(left), "=", _typeset(str(value))) for left, value in rows[:MOST_ROWS]]
    yield tag("div.equations", table((), lines))
    if len(rows) > MOST_ROWS:
        yield tag("p.note", f"The other {len(rows) - MOST_ROWS} are in the problem file below.")


def _math(content: Element) -> Element:
    return tag("math", content, displaystyle="true")


def _typeset(text: str) -> Element:
    if len(text) > _LONGEST:
        return tag("code", text[: 5 * _LONGEST] + "…" * (len(text) > 5 * _LONGEST))
    return _math(evaluate([expression(text)], _node)[0][1])


def _name(text: str, upright: bool = False) -> Element:
    if found := re.fullmatch(r"([^\W\d_]+)(?:_(\w+)|(\d+))", text):
        return tag("msub", tag("mi", found[1]), tag("mtext", found[2] or found[3]))
    return tag("mi", text, mathvariant="normal") if upright else tag("mi", text)


def _node(node: Expr, *operands: tuple[int, Element]) -> tuple[int, Element]:
    """How tightly it binds, and its MathML."""

    def grouped(i: int, needed: int) -> Element:
        level, element = operands[i]
        return element if level >= needed else _fenced("(", element, ")")

    match node.op:
        case "number":
            text = str(node)
            level = _SUM if node.value < 0 else _ATOM if re.fullmatch(r"[\d.]+", text) else _PRODUCT
            return level, tag("mn", text.replace("-", "−"))
        case "name" | "pi":
            return _ATOM, _name(node.value or "π")
        case "add" | "sub":
            sign = tag("mo", "+" if node.op == "add" else "−")
            return _SUM, tag("mrow", grouped(0, _SUM), sign, grouped(1, _PRODUCT))
        case "neg":
            return _SUM, tag("mrow", tag("mo", "−"), grouped(0, _PRODUCT))
        case "mul":
            left = node.args[0]
            signed = left.op in ("neg", "number", "mul") and operands[0][0] == _SUM
            parts = grouped(0, _SUM if signed else _PRODUCT), tag("mo", "⋅"), grouped(1, _PRODUCT)
            return _SUM if signed else _PRODUCT, tag("mrow", *parts)
        case "div":
            return _PRODUCT, tag("mfrac", grouped(0, _SUM), grouped(1, _SUM))
        case "pow":
            return _PRODUCT, tag("msup", grouped(0, _ATOM), grouped(1, _SUM))
        case "sqrt":
            return _PRODUCT, tag("msqrt", grouped(0, _SUM))
        case "abs":
            return _ATOM, _fenced("|", grouped(0, _SUM), "|")
    listed = [part for _, element in operands for part in (tag("mo", ","), element)][1:]
    return _ATOM, tag("mrow", tag("mi", node.op), _fenced("(", tag("mrow", *listed), ")"))


def _fenced(opening: str, content: Element, closing: str) -> Element:
    # Stretching needs a maths font, without which even a short bracket is drawn badly.
    return tag("mrow", tag("mo", opening, stretchy="false"), content, tag("mo", closing, stretchy="false"))
