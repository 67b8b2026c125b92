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
from synth.files.source import decoded
from synth.sbml.antimony import from_antimony
from synth.sbml.extra import library
from synth.sbml.validation import check_errors, checked_xml

MAX_BYTES = 50_000_000

_NUMBER = re.compile(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?(?![\w.])", re.ASCII)
_DOUBLE = Context(prec=15)  # decimals of this length survive the trip through a double
_HARMLESS_PACKAGES = {"comp", "groups", "l3v2extendedmath", "layout", "render"}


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
    libsbml, text = library("libsbml"), _text(path)
    is_sbml = text.lstrip().startswith("<") or path.suffix.lower() in (".xml", ".sbml")
    text, written = _shortened(text)
    text = checked_xml(text) if is_sbml else from_antimony(text, path.parent)
    document = libsbml.readSBMLFromString(text)
    check_errors(document, with_lines=is_sbml)
    for plugin in map(document.getPlugin, range(document.getNumPlugins())):
        package = plugin.getPackageName()
        if package not in _HARMLESS_PACKAGES and document.getPackageRequired(package):
            raise InputError(f"The SBML package '{package}' is not supported. Export the model as core SBML.")
    if document.getModel() is None:
        raise InputError("The file holds no SBML model.")
    if document.isPackageEnabled("comp"):
        _check_included_files(document, path, set())
        _flatten(document, path)
    if not is_sbml:
        _start_products_at_zero(document.getModel())
    return Source(document, written)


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


def _start_products_at_zero(model: Any) -> None:
    """Antimony's users leave these starts out, and Tellurium takes them for 0."""
    for reaction in model.getListOfReactions():
        for product in reaction.getListOfProducts():
            key = product.getSpecies()
            species = model.getSpecies(key)
            given = species.isSetInitialAmount() or species.isSetInitialConcentration()
            if not (given or model.getInitialAssignment(key) or model.getAssignmentRule(key)):
                species.setInitialAmount(0)


def _check_included_files(document: Any, path: Path, seen: set[Path]) -> None:
    """libSBML reads the files of external submodels itself, and keeps quiet about their faults."""
    plugin = document.getPlugin("comp")
    for definition in plugin.getListOfExternalModelDefinitions() if plugin else ():
        file = (path.parent / definition.getSource().removeprefix("file:")).resolve()
        if file not in seen and file.is_file():
            seen.add(file)
            try:
                included = library("libsbml").readSBMLFromString(checked_xml(_text(file)))
                check_errors(included, with_lines=True)
            except InputError as error:
                raise InputError(f"In {file.name}: {error}") from None
            _check_included_files(included, file, seen)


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
