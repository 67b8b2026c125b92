"""A problem's own SBML or Antimony model, with the values of the central run put into it."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction

from reach.errors import InputError
from reach.expression import Expr, floats, name, number, substitute
from synth.formats import schema
from synth.formats.document import document
from synth.problem.sections import Sections
from synth.problem.statement import Statement
from synth.sbml.changes import Changes
from synth.sbml.elements import Elements
from synth.sbml.equations import Equations
from synth.sbml.source import read_source

_VALUES = ("initial", "constants", "parameters", "disturbances")
_STRUCTURE = ("dynamics", "inputs", "events", "prepare", "modes", "neural")


def retuned(problem: Statement, parameters: Mapping[str, Fraction], scenario: str | None) -> str | None:
    """The model's SBML text, or None if the problem has no model or changes more of it than values.

    The file is compared with the problem as it was loaded, so an edit since then does not get in.
    """
    if problem.model_file is None:
        return None
    try:
        elements = Elements(source := read_source(problem.model_file))
        states = Changes(tabled=problem.sections.get("initial", {}).keys())
        model = schema.sections(Equations(elements, _overrides(problem.sections), states).sections())
    except InputError:
        return None
    changes = problem.sections["scenarios"][scenario] if scenario else {}
    if changes.keys() & _STRUCTURE or not _same_structure(problem.sections, model, elements):
        return None
    keys = [key for section in _VALUES for key in changes.get(section, {})]
    for section in _VALUES:
        old = model.get(section, {})
        keys += [key for key, value in problem.sections.get(section, {}).items() if old.get(key) is not value]
    if any(key in model.get("inputs", {}) for key in keys):
        return None
    values = _central([key for key in keys if key in elements.quantities], problem, parameters, scenario)
    if not all(_set(elements, key, source.double(value)) for key, value in values.items()):
        return None
    return source.text().replace("?>\n", "?>\n<!-- Exported by stlsynth. -->\n", 1)


def _overrides(problem: Sections) -> dict[str, Expr | None]:
    varied = [*problem.get("parameters", {}), *problem.get("disturbances", {})]
    varied += [
        key for scenario in problem.get("scenarios", {}).values() for key in scenario.get("constants", {})
    ]
    return problem.get("constants", {}) | dict.fromkeys(varied)


def _same_structure(problem: Sections, model: Sections, elements: Elements) -> bool:
    """Further definitions do no harm: only requirements can read them."""
    ours, theirs = (document({key: s[key] for key in _STRUCTURE if s.get(key)}) for s in (problem, model))
    rules, defined = model.get("definitions", {}), problem.get("definitions", {})
    keys = rules.keys() | (defined.keys() & elements.quantities.keys())
    return ours == theirs and all(defined.get(key) is rules.get(key) for key in keys)


def _central(
    keys: list[str], problem: Statement, parameters: Mapping[str, Fraction], scenario: str | None
) -> dict[str, Fraction]:
    """What these names start at in the central run."""
    own = problem.scenario(scenario)
    ensemble = own.ensemble.bind(parameters)
    roots = ensemble.written_out(own.localised([name(key) for key in keys]))
    roots = substitute(roots, {key: v for key, v in ensemble.initial.items() if isinstance(v, Expr)})
    run = ensemble.central_run().values | {k: span.middle for k, span in ensemble.system.disturbances.items()}
    roots = substitute(roots, {key: number(value) for key, value in run.items()})
    return {
        key: root.value if root.is_number else Fraction(repr(float(floats.values([root], {})[0])))
        for key, root in zip(keys, roots, strict=True)
    }


def _set(elements: Elements, key: str, value: float) -> bool:
    """Give a quantity this value in place of any that is computed. Say whether SBML's level allows that."""
    item = elements.quantities[key]
    model, is_local = item.getModel(), "." in key
    if not is_local:
        model.removeInitialAssignment(item.getId())
        if model.getAssignmentRule(item.getId()):
            model.removeRule(item.getId())
    match item.getElementName():
        case "species" | "specie":
            is_amount = key not in elements.species or elements.species[key].size is None
            setter = item.setInitialAmount if is_amount else item.setInitialConcentration
        case "compartment":
            setter = item.setSize
        case "speciesReference":
            setter = item.setStoichiometry
        case _:
            setter = item.setValue
    return setter(value) == 0
