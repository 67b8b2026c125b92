"""Starts and constants that are drawn from a distribution."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from reach.errors import InputError
from reach.expression import Expr, name, number
from reach.model.distributions import FIELDS, Normal
from reach.model.system import Range
from synth.problem.sections import DECLARING, Sections, mentioned

_SECTIONS = ("initial", "constants")
_SUFFIX = "#drawn"  # no user's name has a '#'
_FORMS = "Write { mean = 5, sigma = 1 } or { median = 5, log_sigma = 0.3 }, with numbers."


def tables(own: Sections) -> Iterator[tuple[str, str, dict[str, str]]]:
    """What may be a distribution: its section, its name, and the dotted key of each field."""
    for section in _SECTIONS:
        groups: dict[str, dict[str, str]] = {}
        for dotted in own.get(section, {}):
            key, _, field = dotted.rpartition(".")
            groups.setdefault(key, {})[field.lower()] = dotted
        others = [other for other in (section, *DECLARING) if (section, other) != ("initial", "dynamics")]
        for key, fields in groups.items():
            taken = not key or any(key in own.get(other, {}) for other in others)
            if not taken and fields.keys() & {"mean", "median"}:
                yield section, key, fields


def with_distributions(own: Sections, used: Collection[str]) -> Sections:
    """TOML reads `k = { mean = 5, sigma = 1 }` as two dotted ids. They stay so if one is among `used`."""
    for section, key, fields in list(tables(own)):
        if key in used and not any(dotted in used for dotted in fields.values()):
            values = {field: own[section][dotted] for field, dotted in fields.items()}
            first, *rest = fields.values()
            made = _distribution(values, (section, first))
            entries = (
                (key, made) if k == first else (k, v) for k, v in own[section].items() if k not in rest
            )
            own = own | {section: dict(entries)}
    return own


def require_read(problem: Sections) -> None:
    """Refuse a table that has the form of a distribution, but was left as dotted ids that nothing uses."""
    constants, used = problem.get("constants", {}), mentioned(problem)
    for _, key, fields in tables({"constants": {k: v for k, v in constants.items() if "." in k}}):
        if used.isdisjoint(fields.values()) and any(fields.keys() == set(form) for form in FIELDS.values()):
            cause = "has another meaning already. Keep one" if key in used else "is not used. Check its name"
            raise InputError(f"'{key}' has a distribution, but {cause}.", ("constants", min(fields.values())))


def _distribution(values: dict[str, Any], where: tuple[str, str]) -> Normal | Expr:
    logarithmic = "median" in values
    numeric = all(isinstance(value, Expr) and value.is_number for value in values.values())
    if values.keys() != set(FIELDS[logarithmic]) or not numeric:
        raise InputError(f"This is not a distribution. {_FORMS}", where)
    median, sigma = (values[field].value for field in FIELDS[logarithmic])
    if sigma < 0 or (logarithmic and median <= 0):
        raise InputError("A sigma cannot be negative, and a log-normal's median must be above 0.", where)
    return Normal(median, sigma, logarithmic) if sigma else number(median)


def distributions(problem: Sections) -> dict[str, tuple[str, Normal]]:
    """The section and distribution of each drawn name."""
    entries = ((section, *entry) for section in _SECTIONS for entry in problem.get(section, {}).items())
    return {key: (section, value) for section, key, value in entries if isinstance(value, Normal)}


def draw_of(key: str) -> str:
    """The name of the parameter that stands for the drawn value."""
    return key + _SUFFIX


def shown(text: str) -> str:
    """A name or a message, with the user's own name for each drawn value."""
    return text.replace(_SUFFIX, "")


@contextmanager
def in_users_names() -> Iterator[None]:
    """Input errors raised inside are `shown`."""
    try:
        yield
    except InputError as error:
        error.args = shown(str(error)), *error.args[1:]
        raise


def at_medians(problem: Sections) -> Sections:
    for key, (section, normal) in distributions(problem).items():
        problem = problem | {section: problem[section] | {key: number(normal.median)}}
    return problem


def as_parameters(problem: Sections) -> Sections:
    """Each drawn name is set to a parameter, so that all scenarios share one draw."""
    for key, (section, normal) in distributions(problem).items():
        if key in mentioned(problem.get("assume", [])):
            raise InputError(f"'{key}' has a distribution, which an assumption cannot restrict.", ("assume",))
        parameters = problem.get("parameters", {}) | {draw_of(key): Range(normal.median, normal.median)}
        problem = problem | {section: problem[section] | {key: name(draw_of(key))}, "parameters": parameters}
    return problem
