"""HTML as a tree. A string is always text, so nothing that a user wrote can become markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, tostring

Content = Element | str | None


def tag(kind: str, *children: Content, **attributes: str) -> Element:
    """An element. `kind` may carry a class, as in "p.note"."""
    kind, _, style = kind.partition(".")
    element = Element(kind, attributes | ({"class": style} if style else {}))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def table(heading: Sequence[str], rows: Iterable[Sequence[Content]]) -> Element:
    head = tag("thead", tag("tr", *(tag("th", cell) for cell in heading))) if heading else None
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div.scroll", tag("table", head, body))


def chips(texts: Iterable[str]) -> Element:
    return tag("ul.values", *(tag("li", tag("code", text)) for text in texts))


def html(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")
