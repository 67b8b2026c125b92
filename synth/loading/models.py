"""A problem on top of an imported model: its sections override the model's values by id."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from reach.errors import InputError, suggestion
from reach.expression import Expr, name
from reach.expression.floats import nearest
from reach.model.system import Range, Steps, System, entry, resolved
from synth.formats import schema
from synth.loading.changes import check_effect, overlaid
from synth.problem import drawn
from synth.problem.sections import Sections, expressions, in_modes, in_terms_of, layers, mentioned, states

MODEL_SUFFIXES = (".xml", ".sbml", ".ant")
_MEANINGS = ("constants", "parameters", "disturbances", "inputs", "definitions", "dynamics")


def inlined(own: Sections, folder: Path) -> Sections:
    """The same problem with its `model` written out, and its distributions recognised."""
    if "model" not in own:
        return drawn.with_distributions(own, {*mentioned(own), *states(own, own)})
    own = dict(own)
    with entry("model"):
        source = own.pop("model")
        model = _read(source, folder, own)
    return laid_over(model, own, is_open=isinstance(source, System))


def as_in_checkpoints(own: Sections) -> Sections | None:
    """A problem on a system, with its definitions written out. None if it overrides one, or has no system."""
    system = own.get("model")
    if not isinstance(system, System) or system.mode_states or system.definitions.keys() & _overrides(own):
        return None
    return inlined(own | {"model": system.replaced()}, Path())


def laid_over(model: Sections, own: Sections, is_open: bool = False) -> Sections:
    """The model's sections under the user's. Unless it `is_open`, they may add no name that nothing uses."""
    own = _prepared_with(own, model.pop("prepare", {}).get("inputs", {}))
    starts, constants = model.setdefault("initial", {}), model.get("constants", {})
    stateful = set(states(model, model))
    known = {key for section in _MEANINGS for key in model.get(section, {})}
    used = known | mentioned([model, own])
    own = drawn.with_distributions(own, used | stateful | {*states(own, own)})
    for section in _MEANINGS:
        for key in own.get(section, {}):
            if key in stateful and section != "dynamics":
                message = f"'{key}' changes with time in the model. Give its start under [initial]."
                raise InputError(message, (section, key))
            if key not in used and section not in ("definitions", "dynamics") and not is_open:
                raise InputError(f"The model has no '{key}'.{suggestion(key, known)}", (section, key))
            if section == "dynamics" and key in constants:
                starts[key] = constants[key]
            for other in _MEANINGS:
                if other != section:
                    model.get(other, {}).pop(key, None)
    for key in _switched(own) & constants.keys():
        section = "definitions" if key in in_modes(own, "definitions") else "initial"
        model.setdefault(section, {})[key] = constants.pop(key)
    own = _fixed_species_as_constants(own, constants)
    for section in own.keys() & {"initial", "constants"}:
        own[section] = in_terms_of(model.get(section, {}), own[section])
    for key, scenario in own.get("scenarios", {}).items():
        scenario = dict(_fixed_species_as_constants(scenario, constants, "scenarios", key))
        if "events" in scenario:
            scenario["events"] = model.get("events", []) + scenario["events"]
        own["scenarios"] = own["scenarios"] | {key: scenario}
    merged = {
        key: model[key] + own[key] if key == "events" else model[key] | own[key]
        for key in (model.keys() & own) - {"start_mode"}
    }
    check_effect(model.get("modes", {}), own)
    if "modes" in merged:
        merged |= overlaid({"modes": model["modes"]}, {"modes": own["modes"]})
    return model | own | merged


def _prepared_with(own: Sections, levels: Sections) -> Sections:
    """An input that the model switches at t = 0 has its earlier level in a preparation, unless overridden."""

    def extended(layer: Sections) -> Sections:
        given = {key for part in (own, layer, layer["prepare"]) for s in _MEANINGS for key in part.get(s, {})}
        inputs = {key: level for key, level in levels.items() if key not in given}
        inputs |= layer["prepare"].get("inputs", {})
        return layer | {"prepare": layer["prepare"] | {"inputs": inputs}} if inputs else layer

    def with_own_levels(scenario: Sections) -> Sections:
        """The scenario's own values in place of the earlier levels that it would inherit."""
        prepare = scenario.get("prepare", {})
        inherited = whole["prepare"].get("inputs", {}).keys() - own["prepare"].get("inputs", {}).keys()
        inherited -= {key for section in _MEANINGS for key in prepare.get(section, {})}
        held = {
            "constants": {key: name(key) for key in scenario.get("constants", {}) if key in inherited},
            "inputs": {
                key: Steps([0], [signal.values[bisect_right(signal.times, 0) - 1]])
                for key, signal in scenario.get("inputs", {}).items()
                if key in inherited
            },
        }
        changes = {section: table | prepare.get(section, {}) for section, table in held.items() if table}
        return scenario | {"prepare": prepare | changes} if changes else scenario

    if "prepare" in own:
        whole = extended(own)
        scenarios = {key: with_own_levels(s) for key, s in own.get("scenarios", {}).items()}
    else:
        whole = own
        scenarios = {key: extended(s) for key, s in own.get("scenarios", {}).items() if "prepare" in s}
    return whole | {"scenarios": own["scenarios"] | scenarios} if scenarios else whole


def _switched(own: Sections) -> set[str]:
    """What the user's modes and events change. A constant of the model among them is one no more."""
    return {*in_modes(own, "dynamics"), *in_modes(own, "definitions"), *_jumping(own)}


def _jumping(own: Sections) -> set[str]:
    return {key for layer in layers(own).values() for event in layer.get("events", ()) for key in event.set}


def traced(function: Callable[..., Any], others: Mapping[str, Any]) -> System:
    """The system of a JAX function f(t, x, p), with the names that the other sections declare."""
    from reach.frontends import traced_rates

    own = schema.sections(others)
    values = {
        key: value for section in ("initial", *_MEANINGS) for key, value in own.get(section, {}).items()
    }
    typical = {key: nearest(v.middle) for key, v in values.items() if isinstance(v, Range)}
    typical |= {key: nearest(v.value) for key, v in values.items() if isinstance(v, Expr) and v.is_number}
    with entry("dynamics"):
        return System(traced_rates(function, state_names(own), given_names(own), typical))


def state_names(own: Sections) -> list[str]:
    """The vector x of a JAX function f(t, x, p)."""
    fields = {
        k: key for section, key, found in drawn.tables(own) if section == "initial" for k in found.values()
    }
    return list(dict.fromkeys(fields.get(key, key) for key in own.get("initial", ())))


def given_names(own: Sections) -> dict[str, Expr]:
    """The dict p of a JAX function f(t, x, p)."""
    keys = [*(key for section in _MEANINGS for key in own.get(section, {})), *in_modes(own, "definitions")]
    keys += [key for section, key, _ in drawn.tables(own) if section == "constants"]
    keys += [key for network in own.get("neural", {}).values() for key in network["outputs"]]
    return {key: name(key) for key in keys}


def _overrides(own: Sections) -> dict[str, Any]:
    """The constants that the user changes, with None for those that then have no single fixed value."""
    scenarios = list(own.get("scenarios", {}).values())
    parts = [*scenarios, *(layer.get("prepare", {}) for layer in [own, *scenarios])]
    varied = [key for layer in parts for section in ("initial", *_MEANINGS) for key in layer.get(section, {})]
    varied += [key for section in _MEANINGS if section != "constants" for key in own.get(section, {})]
    varied += [key for _, key, _ in drawn.tables(own)]
    varied += list(drawn.distributions(own))
    varied += [key for network in own.get("neural", {}).values() for key in network["outputs"]]
    return own.get("initial", {}) | own.get("constants", {}) | dict.fromkeys([*varied, *_switched(own)])


def shadow_warnings(own: Sections, whole: Sections) -> list[str]:
    """A reaction's local parameter hides the model's of that id, and so hides an override of it too."""
    given, constants = _overrides(own), whole.get("constants", {})
    tied = mentioned([value for key, value in given.items() if "." in key])
    return [
        f"'{key}' does not reach the reaction '{reaction}', which has its own. Override '{local}' for that."
        for local in constants.keys() - given.keys()
        for reaction, _, key in [local.rpartition(".")]
        if reaction and key in given and key not in tied
    ]


def idle_definitions(own: Sections, whole: Sections) -> list[str]:
    """A definition that nothing reads may be wanted as a column, or be a misspelt override."""
    defined = own.get("definitions", {})
    used = mentioned(whole) if defined else set()
    known = [key for section in _MEANINGS for key in whole.get(section, {}) if key not in defined]
    return [
        f"Nothing uses the definition '{key}', so it changes nothing.{hint}"
        for key in defined
        if key not in used and (hint := suggestion(key, known))
    ]


def location(model: str | Path, folder: Path) -> Path:
    return folder / str(model).replace("\\", "/")


def included_files(model: Path) -> list[Path]:
    from synth.sbml.source import files_of

    return files_of(model)[1:]


def _read(model: Any, folder: Path, own: Sections) -> Sections:
    if isinstance(model, System):
        return schema.sections(model.as_given | {"disturbances": model.disturbances, "inputs": model.inputs})
    if not isinstance(model, str | Path):
        raise InputError('Name an SBML or Antimony file, such as model = "cell.xml".')
    resolved(own.get("definitions", {}), "definitions")  # a circle among them is no fault of the model
    try:
        return translated(location(model, folder), own)[1]
    except InputError as error:
        raise InputError(str(error), ("model",)) from None


def translated(path: Path, own: Sections, varied: Collection[str] = ()) -> tuple[Any, Sections]:
    """A model's equations and their sections, ready for the user's changes and for `varied` constants."""
    from synth.sbml.changes import changes_of
    from synth.sbml.conflicts import check_changes, check_words
    from synth.sbml.reader import read_equations

    changes = changes_of(own)._replace(tabled=set(varied))
    equations = read_equations(path, _overrides(own) | dict.fromkeys(varied), changes)
    check_changes(equations)
    check_words(equations.model, expressions(own))
    model = equations.sections()
    rules = model["definitions"] | own.get("definitions", {})
    pinned = equations.pinned | {key: rule for key, rule in rules.items() if key in equations.timing_rules}
    added = {"prepare": {"inputs": equations.before_zero}, "pinned": pinned}
    return equations, schema.sections(model | added)


def _fixed_species_as_constants(own: Sections, constants: dict[str, Any], *where: str) -> Sections:
    """A species that never changes is a constant to us, but its user looks for it under [initial]."""
    starts = own.get("initial", {})
    fixed = {key: value for key, value in starts.items() if key in constants}
    if not fixed:
        return own
    if twice := fixed.keys() & own.get("constants", {}).keys():
        message = f"'{min(twice)}' has a value under both initial and constants. Keep one."
        raise InputError(message, (*where, "initial", min(twice)))
    moving = {key: value for key, value in starts.items() if key not in fixed}
    return own | {"initial": moving, "constants": fixed | own.get("constants", {})}
