"""Parameters that may each be off by a share of their value."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from stlset.logic.formula import window_parameters
from synth.problem.statement import Statement


def tolerance_box(problem: Statement, parameters: Mapping[str, Fraction], share: Fraction) -> dict[str, Any]:
    """Each parameter's range, as `Claim.bind` takes it."""
    exact = held_exact(problem)
    return {
        key: value if key in exact else (value - share * abs(value), value + share * abs(value))
        for key, value in parameters.items()
    }


def held_exact(problem: Statement) -> list[str]:
    """The parameters that end a window."""
    formulas = [formula for claim in problem.claims for formula in claim.formulas.values()]
    return list(dict.fromkeys(key for formula in formulas for key in window_parameters(formula)))
