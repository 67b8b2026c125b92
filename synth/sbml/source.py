"""From an SBML or Antimony file to a libSBML model whose numbers can be read exactly."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

from reach.errors import InputError
from reach.expression import exact
from synth.formats.numbers import exact_text
from synth.formats.source import decoded
from synth.sbml import included
from synth.sbml.antimony import from_antimony
from synth.sbml.extra import library
from synth.sbml.validation import check_errors, checked_xml

MAX_BYTES = 50_000_000

_DECIMAL, _EXPONENT = r"(?:\d+\.?\d*|\.\d+)", r"[-+]?\d{1,3}"
_NUMBER = re.compile(
    rf"(?P<tag>e-notation[^<>]*>\s*[-+]?)(?P<mantissa>{_DECIMAL})"
    rf"(?P<sep>\s*<[\w:]*sep\s*/>\s*)(?P<exponent>{_EXPONENT})(?!\d)"
    rf"|(?<![\w.]){_DECIMAL}(?:[eE]{_EXPONENT})?(?![\w.])",
    re.ASCII,
)
_DOUBLE = Context(prec=15)  # decimals of this length survive the trip through a double
_HARMLESS_PACKAGES = {"comp", "groups", "l3v2extendedmath", "layout", "render"}


@dataclass(frozen=True)
class Source:
    """A document, and the decimal as written behind each stand-in.

    `used` are all the numbers in the text, which no stand-in may equal.
    """

    document: Any
    written: dict[Decimal, Decimal]
    used: set[Decimal]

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

    def double(self, value: Fraction) -> float:
        """What to store so that `text` has this value: every digit, or a double's if they never end."""
        digits = exact_text(abs(value))
        size = Decimal(repr(float(abs(value))) if "/" in digits else digits)
        if _DOUBLE.plus(size) == size and size not in self.written:
            self.used.add(size)
            return float(value)
        short = _stand_in(size, self.used)
        self.written[short] = size
        return float(-short if value < 0 else short)

    def text(self) -> str:
        """The document as SBML, with the decimals in place of their stand-ins."""
        return _swapped(library("libsbml").writeSBMLToString(self.document), self.written)


def read_source(path: Path) -> Source:
    library("libsbml")
    texts = included.texts_of(path := path.parent.resolve() / path.name, _text)
    used = {_decimal(found) for text in texts.values() for found in _NUMBER.finditer(text)}
    # Each decimal that a double would round gets a stand-in.
    stand_ins = {value: _stand_in(value, used) for value in sorted(used) if _DOUBLE.plus(value) != value}
    texts = {file: _checked(file, _swapped(text, stand_ins), file == path) for file, text in texts.items()}
    is_sbml = included.is_sbml(path, texts[path])
    with included.copied(texts) as text:
        document = _document(text, is_sbml, path)
    return Source(document, {short: value for value, short in stand_ins.items()}, used)


def files_of(path: Path) -> list[Path]:
    """The model, and all that it includes."""
    return list(included.texts_of(path.parent.resolve() / path.name, _text))


def _checked(path: Path, text: str, is_main: bool) -> str:
    """The libraries keep quiet about the faults of the SBML files that they include."""
    if not included.is_sbml(path, text):
        return text
    if is_main:
        return checked_xml(text)
    try:
        text = checked_xml(text)
        check_errors(library("libsbml").readSBMLFromString(text), with_lines=True)
    except InputError as error:
        raise InputError(f"In {path.name}: {error}") from None
    return text


def _document(text: str, is_sbml: bool, path: Path) -> Any:
    document = library("libsbml").readSBMLFromString(text if is_sbml else from_antimony(text))
    check_errors(document, with_lines=is_sbml)
    for plugin in map(document.getPlugin, range(document.getNumPlugins())):
        package = plugin.getPackageName()
        if package not in _HARMLESS_PACKAGES and document.getPackageRequired(package):
            raise InputError(f"The SBML package '{package}' is not supported. Export the model as core SBML.")
    if document.getModel() is None:
        raise InputError("The file holds no SBML model.")
    if document.isPackageEnabled("comp"):
        _flatten(document, path)
    if not is_sbml:
        _start_products_at_zero(document.getModel())
    return document


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"The model is larger than {MAX_BYTES // 10**6} MB, which is the limit.")
        text, _ = decoded(path.read_bytes())
    except OSError as error:
        raise InputError(f"The model cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise InputError("The model is not text. Unpack it, or save it as UTF-8.")
    if not text.strip():
        raise InputError("The file is empty.")
    return text


def _stand_in(value: Decimal, used: set[Decimal]) -> Decimal:
    """A nearby decimal that a double keeps, and that is not `used` yet."""
    short = _DOUBLE.plus(value)
    while short in used:
        short = _DOUBLE.next_plus(short)
    used.add(short)
    return short


def _decimal(match: re.Match[str]) -> Decimal:
    return Decimal(f"{match['mantissa']}e{match['exponent']}" if match["tag"] else match[0])


def _swapped(text: str, others: dict[Decimal, Decimal]) -> str:
    """The text with other numbers in place of some, each in the notation of the one that it replaces."""

    def swap(match: re.Match[str]) -> str:
        if (other := others.get(_decimal(match))) is None:
            return match[0]
        if match["tag"]:
            return match["tag"] + format(other, "e").replace("e", match["sep"])
        return format(other, "e" if "e" in match[0].lower() else "f")

    return _NUMBER.sub(swap, text) if others else text


def _start_products_at_zero(model: Any) -> None:
    """Antimony's users leave these starts out, and Tellurium takes them for 0."""
    for reaction in model.getListOfReactions():
        for product in reaction.getListOfProducts():
            key = product.getSpecies()
            species = model.getSpecies(key)
            given = species.isSetInitialAmount() or species.isSetInitialConcentration()
            if not (given or model.getInitialAssignment(key) or model.getAssignmentRule(key)):
                species.setInitialAmount(0)


def _flatten(document: Any, path: Path) -> None:
    """Write out the submodels of a hierarchical model."""
    libsbml = library("libsbml")
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)
    document.setLocationURI(f"file:{path.resolve()}")
    if document.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS:
        check_errors(document, with_lines=True)
        raise InputError("The submodels (SBML package 'comp') cannot be flattened. Export a flat model.")
