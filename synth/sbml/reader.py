"""An SBML or Antimony file as the sections of a problem."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reach.errors import InputError
from synth.sbml.elements import Elements
from synth.sbml.equations import UNCHANGED, Changes, Equations
from synth.sbml.source import read_source


def read_model(path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The sections initial, constants, definitions, dynamics, inputs and events, as plain data.

    Constants keep their names, so that what is computed from one follows an override. Those that
    set the instant of a state's jump are the exception: they are written out as numbers. To change one, pass
    its `Expr` in `overrides`. Any other value there, such as a range, keeps its name and makes a guard.
    """
    return read_equations(Path(path), overrides or {}).sections()


def read_equations(path: Path, overrides: Mapping[str, Any], changes: Changes = UNCHANGED) -> Equations:
    try:
        equations = Equations(Elements(read_source(path)), overrides, changes)
        if not (equations.dynamics or equations.rules):
            raise InputError("The model is empty: it has no reaction, rule or value.")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return equations
