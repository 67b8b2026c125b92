"""Antimony text as SBML text."""

import re
import threading

from reach.errors import InputError
from synth.sbml.extra import library

MAX_DEPTH = 500  # the parser overflows its stack on much deeper text
_NOT_CODE = re.compile(r'"[^"\n]*"|(?://|#).*|/\*(?s:.*?)(?:\*/|\Z)')
_antimony_in_use = threading.Lock()


def from_antimony(text: str) -> str:
    antimony = library("antimony")
    depth = 0
    for bracket in re.findall(r"[()]", text):
        depth += 1 if bracket == "(" else -1
        if depth > MAX_DEPTH:
            raise InputError(f"The model is nested more than {MAX_DEPTH} deep, which is the limit.")
    with _antimony_in_use:
        antimony.clearPreviousLoads()
        if antimony.loadAntimonyString(text + "\n") < 0:
            _check_characters(text)  # first, as Antimony's own complaint about one is not valid UTF-8
            raise InputError(f"The model is not valid Antimony. {_complaint(antimony.getLastError(), text)}")
        return antimony.getSBMLString(antimony.getMainModuleName()) or ""


def _check_characters(text: str) -> None:
    code = _NOT_CODE.sub(lambda found: "\n" * found[0].count("\n"), text)
    if odd := re.search(r"[^\t\n -_a-~]", code):
        line = code.count("\n", 0, odd.start()) + 1
        raise InputError(
            f"Antimony does not take the character {odd[0]!r} in line {line}. Retype it in ASCII."
        )


def _complaint(report: str, text: str) -> str:
    # Where libSBML is the one to complain, the indented lines say what is wrong with this model.
    details = re.findall(r"(?m)^ (The .*)", report)
    complaint = " ".join((details or [report])[0].split())
    if not (place := re.match(r"Error in model string, line (\d+): (.*)", complaint)):
        return complaint
    row = "".join(text.split("\n")[int(place[1]) - 1 :][:1]).strip()[:100]
    return f"In line {place[1]}, `{row}`: {place[2]}"
