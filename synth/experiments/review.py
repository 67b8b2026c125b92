"""Requirements that cannot be evaluated, or that say less than they seem to."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from reach.errors import InputError
from reach.expression import names, number, substitute
from reach.system import entry
from stlset.claim import Claim
from stlset.logic.formula import Formula, Temporal, Window
from synth.experiments.scenario import owned
from synth.files.models import mentioned
from synth.files.schema import Sections


def reviewed(problem: Sections, claims: Sequence[Claim]) -> list[str]:
    """The problem's warnings. A requirement that cannot be evaluated is refused."""
    parameters = problem.get("parameters", {})
    used = mentioned(problem) if parameters else set()
    warnings = [f"The parameter '{key}' is not used anywhere." for key in parameters if key not in used]
    # Windows that end at a parameter are at their shortest here, so what is wrong now stays wrong.
    least = {key: span.lo for key, span in parameters.items()}
    for claim in claims:
        with owned(problem, claim.scenario):
            inherited = claims[0].formulas if claim.scenario is not None else {}
            for key, formula in claim.formulas.items():
                if formula != inherited.get(key):
                    with entry("spec", key):
                        warnings += [f"{claim.label(key)}: {text}" for text in _review(formula, claim, least)]
    return warnings


def _review(formula: Formula, claim: Claim, least: Mapping[str, Fraction]) -> list[str]:
    values = {key: number(value) for key, value in least.items()}
    for part in formula.subformulas():
        if isinstance(part, Temporal) and part.window:
            ends = Window(*substitute(part.window, values))
            try:
                ends.exact()
            except InputError:
                if names(*part.window) and not names(*ends):
                    return []  # Other values of the parameters may give a proper window.
                raise
    return []
