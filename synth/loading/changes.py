"""Sections laid over those of a problem, as `Problem.changed` takes them."""

from collections.abc import Iterator, Mapping
from typing import Any

from reach.errors import InputError, suggestion
from reach.model.distributions import FIELDS
from reach.model.modes import Mode
from synth.problem.sections import DECLARING, Sections, mentioned

_ENTRIES = (*DECLARING, "initial", "spec", "network")  # tables of single values
_RECORDS = ("scenarios", "modes", "neural")  # tables of records
_WEIGHTS = {"file", "network", "layers", "function"}  # one of them says what a neural network is
_FIELDS = {field for form in FIELDS.values() for field in form}


def overlaid(old: Mapping[str, Any], new: Mapping[str, Any]) -> Sections:
    """The sections of a problem, a scenario, a mode or a preparation. What `new` does not name stays."""
    result = dict(old)
    # A model's fixed species may have its value in either of these.
    for section, other in ("initial", "constants"), ("constants", "initial"):
        if isinstance(new.get(section), Mapping) and isinstance(old.get(other), Mapping):
            given = {str(key) for key, value in new[section].items() if value is not None}
            result[other] = {key: value for key, value in old[other].items() if key not in given}
    old = dict(result)
    for written, value in new.items():
        before = old.get(key := str(written).lower())
        if isinstance(before, Mapping) and isinstance(value, Mapping):
            if key in _RECORDS:
                value = {**before, **{k: _record(key, before.get(k), item) for k, item in value.items()}}
            elif key == "prepare":
                value = overlaid(before, value)
            elif key in _ENTRIES:
                value = _entries(before, value)
        if isinstance(value, Mapping) and key in (*_RECORDS, *_ENTRIES):
            value = {k: item for k, item in value.items() if not (item is None and k in (before or ()))}
        result[key] = value
    return {key: value for key, value in result.items() if value is not None}


def _record(section: str, old: Any, new: Any) -> Any:
    new = new._asdict() if isinstance(new, Mode) else new
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    if section == "neural" and _WEIGHTS & new.keys():
        old = {key: value for key, value in old.items() if key not in (*_WEIGHTS, "activation")}
    return overlaid(old, new)


def _entries(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[Any, Any]:
    """Checked sections spell a nested table, and so a distribution, as dotted ids."""
    new = {str(key): value for key, value in new.items()}
    stale = {*_dotted(new), *(f"{key}.{field}" for key in new for field in _FIELDS)} - new.keys()
    # What replaces a distribution takes its place, since a JAX function knows the states by their order.
    places = (key.rpartition(".")[0] if key in stale else key for key in old)
    kept = {
        key: old.get(key) for key in places if new.get(key) is not None or (key in old and key not in stale)
    }
    return kept | {key: value for key, value in new.items() if value is not None or key in old}


def _dotted(table: Mapping[str, Any], depth: int = 10) -> Iterator[str]:
    for key, value in table.items():
        yield key
        if isinstance(value, Mapping) and depth:
            yield from (f"{key}.{rest}" for rest in _dotted(value, depth - 1))


def check_effect(modes: Sections, changes: Mapping[str, Any]) -> None:
    """Refuse an equation or definition that each of these modes hides under its own."""
    for section in Mode._fields if modes and "modes" not in changes else ():
        for key, value in changes[section].items() if isinstance(changes.get(section), Mapping) else ():
            if value is not None and all(str(key) in mode.get(section, {}) for mode in modes.values()):
                message = f"Every mode has its own '{key}', so this has no effect. Override it under 'modes'."
                raise InputError(message, (section, str(key)))


def check_relative(old: Sections, new: Sections) -> None:
    """Refuse `k = "2*k"` in place of the problem's own k, since it would double that of the model."""

    def is_relative(key: str, value: Any) -> bool:
        return key in mentioned(value)

    before = old.get("initial", {}) | old.get("constants", {})
    for section in "initial", "constants":
        for key, value in new.get(section, {}).items():
            if key in before and is_relative(key, value) and not is_relative(key, before[key]):
                message = f"'{key}' may mean the model's value here, or this problem's. Write the number."
                raise InputError(message, (section, key))


def check_added(old: Sections, new: Sections, is_function: bool) -> None:
    """Refuse a new name that nothing uses, if it looks misspelt or was meant for a function."""
    known = {key for section in DECLARING for key in old.get(section, {})}
    added = [
        (s, k) for s in ("constants", "inputs", "disturbances") for k in new.get(s, {}) if k not in known
    ]
    used = mentioned(new) if added else set()
    used |= {key for layer in new.get("scenarios", {}).values() for key in layer.get("constants", {})}
    for section, key in added:
        if key not in used and (is_function or suggestion(key, known)):
            cure = suggestion(key, known) or " Declare it in the problem that takes the function."
            raise InputError(f"Nothing uses '{key}'.{cure}", (section, key))
