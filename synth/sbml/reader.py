"""An SBML or Antimony file as the sections of a problem."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reach.errors import InputError
from synth.sbml.changes import UNCHANGED, Changes
from synth.sbml.elements import Elements
from synth.sbml.equations import Equations
from synth.sbml.source import read_source


def read_model(path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Read a model's equations. Constants keep their names, so what is computed from one follows an override.

    Those that set the instant of a state's jump are the exception: they are written out as numbers.

    Args:
        path: An SBML or Antimony file.
        overrides: To change such a constant, its `Expr`. Any other value, such as a range, keeps its name and
            makes a guard.

    Returns:
        The sections initial, constants, definitions, dynamics, inputs and events, as plain data.

    Examples:
        >>> with open("decay.ant", "w") as file:
        ...     print("S -> ; k*S; S = 1; k = 0.5", file=file)
        >>> list(synth.sbml.read_model("decay.ant")["dynamics"])
        ['S']
    """
    return read_equations(Path(path), overrides or {}).sections()


def read_equations(path: Path, overrides: Mapping[str, Any], changes: Changes = UNCHANGED) -> Equations:
    try:
        equations = Equations(Elements(read_source(path)), overrides, changes)
        if not (equations.dynamics or equations.rules or equations.constants):
            raise InputError("The model is empty: it has no reaction, rule or value.")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return equations
