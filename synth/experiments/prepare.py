"""[prepare]: the model runs unscored before t = 0, with other constants and inputs."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from reach.errors import InputError, suggestion
from reach.expression import Expr, name, names, substitute
from reach.model.ensemble import Ensemble
from reach.model.system import Range, Steps, System, resolved
from synth.files.schema import Sections


def prepared(
    system: System,
    initial: Mapping[str, Any],
    constants: Mapping[str, Any],
    preparation: Sections,
    aliases: Mapping[str, Expr],
) -> Ensemble:
    """Runs that start at -duration. Each overridden constant k becomes the input `prepare.k`.

    Constants that are computed from it follow it, and so do the starts.
    """
    if "duration" not in preparation:
        raise InputError("Say how long the model runs before t = 0: duration = 100.", ("prepare",))
    start = -preparation["duration"]
    system = system.substituted(aliases)
    fixed = resolved({k: v for k, v in constants.items() if isinstance(v, Expr)}, "constants")
    overrides, ranges = _overrides(preparation, start, aliases)
    roots = [value for _, value in system.entries()]
    starts = [value for value in (*initial.values(), *constants.values()) if isinstance(value, Expr)]
    known = {*names(*roots, *starts), *constants, *system.inputs} - {
        "t",
        *system.dynamics,
        *system.disturbances,
    }
    for section in "constants", "inputs":
        for key in preparation[section]:
            if key not in known and key not in aliases:
                message = f"'{key}' is not a constant, parameter or input.{suggestion(key, known)}"
                raise InputError(message, ("prepare", section, key))

    switched = {key: name(f"prepare.{key}") for key in overrides if key not in system.inputs}
    at_start = {key: overrides[key][start] for key in switched}
    derived = {k: v for k, v in constants.items() if k in fixed and k not in switched}
    in_terms_of_switched = resolved(derived, "constants")
    moving = dict(zip(derived, substitute(in_terms_of_switched.values(), switched), strict=True)) | switched
    first = dict(zip(derived, substitute(in_terms_of_switched.values(), at_start), strict=True)) | at_start

    inputs = {switched[key].value: _joined(overrides[key], Steps([0], [name(key)])) for key in switched}
    for key, signal in system.inputs.items():
        held = substitute([_from_zero(signal).values[0]], first)[0]
        inputs[key] = _joined(overrides.get(key, {start: held}), signal)
    model = System(system.dynamics, system.definitions, system.disturbances, {}, system.events).substituted(
        moving
    )
    model = System(model.dynamics, model.definitions, model.disturbances, inputs, model.events)
    initial = {
        key: substitute(substitute([value], system.definitions), first)[0]
        if isinstance(value, Expr)
        else value
        for key, value in initial.items()
    }
    return Ensemble(model, initial, {**constants, **ranges}, start)


def _overrides(
    preparation: Sections, start: Fraction, aliases: Mapping[str, Expr]
) -> tuple[dict[str, dict[Fraction, Expr]], dict[str, Range]]:
    """Each overridden name's values by time, and the uncertain constants that ranges among them need."""
    levels: dict[str, dict[Fraction, Expr]] = {}
    ranges = {}
    for key, value in preparation["constants"].items():
        if isinstance(value, Range):
            ranges[f"{key}.prepared"], value = value, name(f"{key}.prepared")
        levels[key] = {start: value}
    for key, signal in preparation["inputs"].items():
        if signal.times[0] != 0 or signal.times[-1] >= -start:
            message = (
                "These times count from the start of the preparation. Keep them from 0 to below its duration."
            )
            raise InputError(message, ("prepare", "inputs", key))
        levels[key] = {start + time: value for time, value in zip(signal.times, signal.values, strict=True)}
    return {
        aliases.get(key, name(key)).value: dict(zip(steps, substitute(steps.values(), aliases), strict=True))
        for key, steps in levels.items()
    }, ranges


def _from_zero(signal: Steps) -> Steps:
    steps = {max(time, Fraction(0)): value for time, value in zip(signal.times, signal.values, strict=True)}
    return Steps(steps, steps.values())


def _joined(before: Mapping[Fraction, Expr], after: Steps) -> Steps:
    after = _from_zero(after)
    return Steps([*before, *after.times], [*before.values(), *after.values])
