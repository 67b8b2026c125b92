"""Requirements that cannot be evaluated, or that say less than they seem to."""

from collections.abc import Sequence

from reach.errors import InputError
from reach.expression import names, walk
from reach.model.system import entry
from stlset.claim import Claim
from stlset.logic.formula import Formula, Temporal
from stlset.logic.lint import review
from synth.problem.scenario import owned
from synth.problem.sections import Sections


def reviewed(problem: Sections, claims: Sequence[Claim]) -> list[str]:
    """Warnings about the requirements. One that cannot be evaluated is refused."""
    warnings = []
    free = set(problem.get("parameters", ()))
    for claim in claims:
        with owned(problem, claim.scenario):
            inherited = {} if claim.scenario is None else claims[0].formulas
            for key, formula in claim.formulas.items():
                if formula != inherited.get(key):
                    with entry("spec", key):
                        _check_times(formula, free - claim.ensemble.uncertain.keys())
                        found = review(formula, claim.horizon, claim.hold)
                    warnings += [f"{claim.label(key)}: {text}" for text in found]
    return warnings


def _check_times(formula: Formula, parameters: set[str]) -> None:
    """Window ends and the times of at() must be exact numbers, once the parameters have values."""
    for part in formula.subformulas():
        if isinstance(part, Temporal) and part.window:
            used = set(names(*part.window))
            if not used or used - parameters:
                part.window.exact()
    for node in walk(formula.expressions()):
        if node.op == "at" and not node.args[1].is_number:
            used = set(names(node.args[1]))
            if not used or used - parameters:
                raise InputError(
                    f"The time in '{node}' is not an exact number. Use numbers and fixed constants."
                )
