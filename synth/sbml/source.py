"""From an SBML or Antimony file to a libSBML model whose numbers can be read exactly."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any
from xml.parsers import expat

from reach.errors import InputError
from reach.expression import exact
from synth.sbml.antimony import from_antimony
from synth.sbml.extra import library

MAX_BYTES = 50_000_000
MAX_DEPTH = 1000  # libSBML recurses, and overflows its stack on much deeper files

_NUMBER = re.compile(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?(?![\w.])", re.ASCII)
_DOUBLE = Context(prec=15)  # decimals of this length survive the trip through a double
_HARMLESS_PACKAGES = {"comp", "groups", "l3v2extendedmath", "layout", "render"}
# Complaints that leave the mathematics whole: encoding, schema details, notes, annotations and units.
_HARMLESS_ERRORS = {
    1002,
    10101,
    10103,
    *range(10308, 10314),
    *range(10401, 10900),
    *range(20401, 20422),
    99108,
}


@dataclass(frozen=True)
class Source:
    """A document, and the decimal as written behind each stand-in (see `_shortened`)."""

    document: Any
    written: dict[Decimal, Decimal]

    def number(self, value: float, exponent: int = 0) -> Fraction:
        """The decimal in the file that libSBML read as value * 10^exponent."""
        short = _DOUBLE.create_decimal(abs(value))
        if abs(exponent) > 400:
            raise InputError(f"The number {value:g}e{exponent} is out of range.")
        whole = short.scaleb(exponent)
        if whole in self.written:
            size = exact(self.written[whole])
        else:
            size = exact(self.written.get(short, short)) * Fraction(10) ** exponent
        return -size if value < 0 else size


def read_source(path: Path) -> Source:
    libsbml = library("libsbml")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"The model is larger than {MAX_BYTES // 10**6} MB, which is the limit.")
        # Identifiers are ASCII, so a stray byte can only be in a note or a display name.
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"The model cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise InputError("The model is not UTF-8 text. Unpack it, or save it as UTF-8.")
    if not text.strip():
        raise InputError("The file is empty.")
    is_sbml = text.lstrip().startswith("<") or path.suffix.lower() in (".xml", ".sbml")
    text, written = _shortened(text)
    text = _checked_xml(text) if is_sbml else from_antimony(text, path.parent)
    document = libsbml.readSBMLFromString(text)
    _check_errors(document, with_lines=is_sbml)
    for plugin in map(document.getPlugin, range(document.getNumPlugins())):
        package = plugin.getPackageName()
        if package not in _HARMLESS_PACKAGES and document.getPackageRequired(package):
            raise InputError(f"The SBML package '{package}' is not supported. Export the model as core SBML.")
    if document.getModel() is None:
        raise InputError("The file holds no SBML model.")
    if document.isPackageEnabled("comp"):
        _flatten(document, path)
    return Source(document, written)


def _shortened(text: str) -> tuple[str, dict[Decimal, Decimal]]:
    """Swap each decimal that a double would round for a nearby short one that the text does not use."""
    used = {Decimal(token) for token in _NUMBER.findall(text)}
    stand_ins = {}
    for value in sorted(used):
        short = _DOUBLE.plus(value)
        if short != value:
            while short in used:
                short = _DOUBLE.next_plus(short)
            used.add(short)
            stand_ins[value] = short

    def swap(match: re.Match[str]) -> str:
        short = stand_ins.get(Decimal(match[0]))
        return match[0] if short is None else format(short, "e" if "e" in match[0].lower() else "f")

    return _NUMBER.sub(swap, text), {short: value for value, short in stand_ins.items()}


def _checked_xml(text: str) -> str:
    # The declaration is of no use once the text is decoded. Line numbers stay as they are.
    text = re.sub(r"\A(\s*)<\?xml[^>]*\?>", r"\1", text)
    depth = 0

    def descend(step: int) -> None:
        nonlocal depth
        depth += step
        if depth > MAX_DEPTH:
            raise InputError(f"The model is nested more than {MAX_DEPTH} deep, which is the limit.")

    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda *_: descend(1)
    parser.EndElementHandler = lambda *_: descend(-1)
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise InputError(f"The model is not well-formed XML ({error}).") from None
    return '<?xml version="1.0" encoding="UTF-8"?>' + text


def _check_errors(document: Any, with_lines: bool) -> None:
    for error in map(document.getError, range(document.getNumErrors())):
        if (error.isError() or error.isFatal()) and not _is_harmless(error):
            place = f" in line {error.getLine()}" if with_lines else ""
            detail = error.getMessage().strip().splitlines()[-1].strip()
            raise InputError(f"The model is not valid SBML{place}: {error.getShortMessage()}. {detail}")


def _is_harmless(error: Any) -> bool:
    # Some complaints about diagrams come from the core, and name their package only in the text.
    if error.getPackage() in ("layout", "render", "groups") or re.search(
        "Package (layout|render)", error.getMessage()
    ):
        return True
    return error.getErrorId() in _HARMLESS_ERRORS


def _flatten(document: Any, path: Path) -> None:
    """Write out the submodels of a hierarchical model."""
    libsbml = library("libsbml")
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)
    document.setLocationURI(f"file:{path.resolve()}")
    if document.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS:
        _check_errors(document, with_lines=True)
        raise InputError("The submodels (SBML package 'comp') cannot be flattened. Export a flat model.")
