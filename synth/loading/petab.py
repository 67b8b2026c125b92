"""A problem on top of a PEtab problem: its sections override those of the tables, and add requirements."""

from functools import partial
from pathlib import Path

from reach.errors import InputError, suggestion
from reach.model.system import entry
from synth.loading import models
from synth.petab.files import Tables
from synth.petab.lowering import Lowering
from synth.problem.measurements import Study
from synth.problem.sections import DECLARING, Sections, expressions, in_terms_of, layers, mentioned


def inlined(own: Sections, folder: Path) -> tuple[Sections, Study, Tables]:
    """The same problem with its `petab` written out, the measurements, and the tables that were read."""
    own = dict(own)
    source = own.pop("petab")
    for key in "model", "observations", "network":
        if any(key in layer for layer in layers(own).values()):
            raise InputError(f"The PEtab problem takes the place of '{key}'. Keep one of them.", ("petab",))
    with entry("petab"):
        if not isinstance(source, str | Path):
            raise InputError('Name the YAML file of a PEtab problem, such as petab = "problem.yaml".')
        tables = Tables(models.location(source, folder))
        lowering = Lowering(tables, partial(models.translated, tables.model, own), own.get("scenarios", ()))
        lowering.check_words(expressions(own))
    sections: Sections = {"horizon": lowering.horizon} | models.laid_over(lowering.model, own)
    # The model as its file has it is no experiment, so the requirements are about the conditions alone.
    shared, scenarios = sections.pop("spec", {}), dict(lowering.scenarios)
    for key, changes in sections.get("scenarios", {}).items():
        if (
            key not in scenarios
            and changes.keys() <= {"spec"}
            and (hint := suggestion(key, tables.conditions))
        ):
            raise InputError(f"There is no condition '{key}'.{hint}", ("scenarios", key))
        scenarios[key] = _laid_over(scenarios.get(key, {}), changes)
    _check_borrowed(lowering, own, scenarios)
    equilibrated = {str(each.scenario) for each in lowering.study.experiments if each.equilibrated}
    for key, layer in scenarios.items():
        spec = {
            k: f for k, f in (shared | layer.get("spec", {})).items() if f is not False or k not in shared
        }
        if spec and key in equilibrated:
            raise InputError(
                f"Requirements after pre-equilibration are not supported, and the condition '{key}' has one. "
                "State them in a scenario of your own, with a 'prepare' of some duration.",
                ("spec",) if shared else ("scenarios", key, "spec"),
            )
        for label, formula in spec.items():
            prefixes = {word.partition(".")[0] for word in mentioned(formula) if "." in word}
            if read := prefixes.intersection(equilibrated):
                raise InputError(
                    f"The condition '{min(read)}' follows a pre-equilibration, which only a fit supports. "
                    "Compare with a scenario of your own, with a 'prepare' of some duration.",
                    ("scenarios", key, "spec", label) if label in layer.get("spec", {}) else ("spec", label),
                )
        scenarios[key] = {part: v for part, v in layer.items() if part != "spec"} | (
            {"spec": spec} if spec else {}
        )
    sections["scenarios"] = scenarios
    return {key: value for key, value in sections.items() if value != {}}, lowering.study, tables


def _laid_over(condition: Sections, changes: Sections) -> Sections:
    """A condition under the user's scenario of its name, where `k = "2*k"` doubles the condition's k."""
    signals = {*changes.get("inputs", {}), *changes.get("disturbances", {})}
    tables = {
        section: {key: value for key, value in values.items() if key not in signals}
        | in_terms_of(values, changes.get(section, {}))
        for section, values in condition.items()
    }
    return condition | changes | tables


def _check_borrowed(lowering: Lowering, own: Sections, scenarios: Sections) -> None:
    """A value that the model leaves out must not come from another condition."""
    experiments = lowering.study.experiments
    fresh = {each.equilibrated or each.scenario for each in experiments}
    continued = {each.scenario for each in experiments} - fresh
    for title, layer in scenarios.items():
        given = {key for part in (own, layer) for s in ("initial", *DECLARING) for key in part.get(s, {})}
        if title not in continued and (lacking := lowering.borrowed - given):
            message = f"Neither the model nor '{title}' gives '{min(lacking)}' a value. Give it one."
            raise InputError(message, ("scenarios", title))
