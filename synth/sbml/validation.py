"""Faults that change the meaning of an SBML file: those that libSBML reports, and those it reads past."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

from reach.errors import InputError

MAX_DEPTH = 1000  # libSBML recurses, and overflows its stack on much deeper files

# Complaints that leave the mathematics whole: encoding, notes, annotations and units.
_HARMLESS_ERRORS = {1002, 10101, *range(10308, 10314), *range(10401, 10900), *range(20401, 20422), 99108}
# Levels 1 and 2 report every departure from the schema under one number, so there the text decides.
_OFF_SCHEMA = 10103
_HARMLESS_DEPARTURES = re.compile(
    r"Attribute '(\w+:\w+|id|name|metaid|sboTerm|charge|units|(substance|time|spatialSize)Units)' is not part"
    r"|package '(layout|render)|<(notes|annotation)>"
)

_INTEGER, _DECIMAL = r"[-+]?[0-9]+", r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_REAL = rf"{_DECIMAL}(?:[eE]{_INTEGER})?"
_NUMBER_FORMS = {
    "real": rf"{_REAL}|(?i:[-+]?INF|NaN)",
    "integer": rf"{_INTEGER}(?:\.0*)?",
    "rational": rf"{_INTEGER} ?<sep/> ?{_INTEGER}",
    "e-notation": rf"{_DECIMAL} ?<sep/> ?{_INTEGER}",
}
_NUMBER_ATTRIBUTES = {"type", "base", "units", "id", "class", "style"}
_VALUES = {
    "value", "size", "volume", "initialAmount", "initialConcentration", "stoichiometry", "denominator",
    "spatialDimensions", "boundaryCondition", "constant", "hasOnlySubstanceUnits", "fast",
}  # fmt: skip
_WITHOUT_TEXT = {"math", "apply", "lambda", "bvar", "piecewise", "piece", "otherwise", "degree", "logbase"}
_QUALIFIERS = {"log": "logbase", "root": "degree"}


@dataclass
class _Element:
    tag: str
    attributes: dict[str, str]
    line: int
    is_remark: bool
    children: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)


def checked_xml(text: str) -> str:
    """The text for libSBML, if it is XML whose numbers and mathematics libSBML will read as written."""
    # The declaration is of no use once the text is decoded. Line numbers stay as they are.
    text = re.sub(r"\A(\s*)<\?xml[^>]*\?>", r"\1", text)
    parser, stack = expat.ParserCreate(), [_Element("", {}, 0, False)]

    def opened(tag: str, attributes: dict[str, str]) -> None:
        if len(stack) > MAX_DEPTH:
            raise InputError(f"The model is nested more than {MAX_DEPTH} deep, which is the limit.")
        tag, parent = tag.rpartition(":")[2], stack[-1]
        parent.children.append(tag)
        if parent.tag == "cn":
            parent.text.append(f"<{tag}/>")
        is_remark = parent.is_remark or tag in ("notes", "annotation", "annotation-xml", "message")
        stack.append(_Element(tag, attributes, parser.CurrentLineNumber, is_remark))

    def closed(_: str) -> None:
        element = stack.pop()
        if not element.is_remark and (fault := _fault(element)):
            raise InputError(f"The model is not valid SBML in line {element.line}: {fault}")

    parser.StartElementHandler, parser.EndElementHandler = opened, closed
    parser.CharacterDataHandler = lambda data: stack[-1].text.append(data)
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise InputError(f"The model is not well-formed XML ({error}).") from None
    return '<?xml version="1.0" encoding="UTF-8"?>' + text


def _fault(element: _Element) -> str | None:
    tag, attributes, children = element.tag, element.attributes, element.children
    text = " ".join("".join(element.text).split())
    if tag == "cn":
        return _number_fault(text, attributes)
    if tag in _WITHOUT_TEXT and text:
        return f"<{tag}> holds the bare text '{text[:40]}'. Put it in <cn> or <ci>."
    if tag == "apply" and children:
        qualifier, operands = _QUALIFIERS.get(children[0]), children[1:]
        operands = operands[1:] if operands[:1] == [qualifier] else operands
        if qualifier and (len(operands) != 1 or operands[0] in _QUALIFIERS.values()):
            return f"<{children[0]}/> takes one operand, after any <{qualifier}>."
    if tag == "piecewise" and set(children[:-1]) - {"piece"}:
        return "<piecewise> takes <piece> elements, and then at most one <otherwise>."
    if {"initialAmount", "initialConcentration"} <= attributes.keys():
        return "The species has both an initialAmount and an initialConcentration. Keep one."
    for key in _VALUES & attributes.keys():
        if not attributes[key].strip():
            return f"The attribute '{key}' is empty. Fill it in, or delete it."
        if _underflows(attributes[key].strip()):
            return f"The number {attributes[key][:40]} is out of range."
    return None


def _number_fault(text: str, attributes: dict[str, str]) -> str | None:
    kind = attributes.get("type", "real")
    if unknown := [
        key for key in attributes if key not in _NUMBER_ATTRIBUTES and not re.search("xmlns|:", key)
    ]:
        return f"<cn> has no attribute '{unknown[0]}'."
    if attributes.get("base", "10") != "10":
        return f"The number {text[:40]} is not in base 10. Write it as a decimal."
    if kind not in _NUMBER_FORMS or not re.fullmatch(_NUMBER_FORMS[kind], text):
        return f"'{text[:40]}' is no number of type '{kind}'. Write it like <cn>1.5</cn>."
    return f"The number {text[:40]} is out of range." if _underflows(text) else None


def _underflows(text: str) -> bool:
    return bool(re.fullmatch(_REAL, text) and not float(text) and re.match(r"[-+0.]*[1-9]", text))


def check_errors(document: Any, with_lines: bool) -> None:
    for error in map(document.getError, range(document.getNumErrors())):
        if (error.isError() or error.isFatal()) and not _is_harmless(error):
            place = f" in line {error.getLine()}" if with_lines else ""
            detail = error.getMessage().strip().splitlines()[-1].strip()
            if detail.startswith("Reference:"):
                detail = "Look for an element that is misspelt, misplaced or given twice."
            raise InputError(f"The model is not valid SBML{place}: {error.getShortMessage()}. {detail}")


def _is_harmless(error: Any) -> bool:
    # Some complaints about diagrams come from the core, and name their package only in the text.
    if error.getPackage() in ("layout", "render", "groups") or re.search(
        "Package (layout|render)", error.getMessage()
    ):
        return True
    if error.getErrorId() == _OFF_SCHEMA:
        return bool(_HARMLESS_DEPARTURES.search(error.getMessage().strip().splitlines()[-1]))
    return error.getErrorId() in _HARMLESS_ERRORS
