"""The shape of a problem: which sections there are, and what each may hold."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from functools import partial
from typing import Any

from reach.errors import InputError, suggestion
from reach.expression import Expr, expression
from reach.expression.conditions import Condition, condition
from reach.model.distributions import Normal
from reach.model.events import FLAGS, Event
from reach.model.modes import Mode
from reach.model.system import Range, Steps, entry
from stlset.logic.formula import Formula, Temporal
from synth.formats import neural
from synth.formats.numbers import length_of_time, quantity
from synth.problem.sections import Sections, Where

# The most entries of a section. Each is far above what a proof can handle.
LIMITS = {
    "scenarios": 200,
    "spec": 1_000,
    "events": 10_000,
    "modes": 1_000,
    "neural": 200,
    "dynamics": 5_000,
    "initial": 5_000,
}
MAX_ENTRIES = 100_000

_TOP_KEYS = ("horizon", "after_horizon", "start_mode", "minimize", "observations", "model", "petab")
_NAME = re.compile(r"[^\W\d]\w*(\.\w+)*")
_PLAIN_NAME = re.compile(r"[^\W\d]\w{0,499}")


def sections(data: Any) -> Sections:
    """Check a problem's data and give each value its type. Empty sections are dropped."""
    return _record(data, (), _PROBLEM)


def _record(data: Any, where: Where, readers: Mapping[str, Callable[[Any, Where], Any]]) -> Sections:
    """A table with fixed keys, in any letter case."""
    result: Sections = {}
    for written, value in _table(data, where).items():
        key = written.lower()
        if key not in readers:
            hint = suggestion(key, readers) or f" Use one of: {', '.join(readers)}."
            raise InputError(f"'{written}' is not known here.{hint}", (*where, written))
        if key in result:
            raise InputError(f"'{key}' is given twice. Keep one.", (*where, written))
        if value is not None:
            with entry(*where, key):
                result[key] = readers[key](value, (*where, key))
    return {key: value for key, value in result.items() if key == "network" or not _is_empty_table(value)}


def _is_empty_table(value: Any) -> bool:
    return isinstance(value, dict) and not value


def _table(data: Any, where: Where) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        raise InputError("This must be a table: a [heading], then lines of name = value.", where)
    _check_size(data, where)
    if odd := [key for key in map(str, data) if not key.isprintable()]:
        raise InputError(f"The name {odd[0]!r} holds an invisible character. Type it again.", where)
    if twice := [key for key, count in Counter(map(str, data)).items() if count > 1]:
        raise InputError(f"'{twice[0]}' is given twice, by different objects. Keep one.", where)
    return {str(key): value for key, value in data.items()}


def _check_size(data: Collection[Any], where: Where) -> None:
    limit = LIMITS.get(str(where[-1]) if where else "", MAX_ENTRIES)
    if len(data) > limit:
        raise InputError(f"There are {len(data):,} entries, and the limit is {limit:,}.", where)


def _named(read: Callable[[Any, Where], Any], data: Any, where: Where, prefix: str = "") -> Sections:
    """A table of the user's names. TOML reads `Reaction9.k4 = 1` as a nested table, which is undone here."""
    result: Sections = {}
    for part, value in _table(data, where).items():
        key = prefix + part
        with entry(*where, key):
            if not _NAME.fullmatch(key) or len(key) > 500:
                raise InputError(f"'{key}' cannot be a name. Use letters, digits and _, a letter first.")
            if key in ("horizon", "after_horizon") and where[-1] != "constants":
                raise InputError(f"Move {key} to the top of the file, above the first [heading].")
            if isinstance(value, Mapping) and (read is not _steps or _only_tables(value)):
                entries = _named(read, value or {"": None}, where, f"{key}.")
            else:
                entries = {key: read(value, (*where, key))}
            if repeated := entries.keys() & result.keys():
                raise InputError(f"'{min(repeated)}' is given twice, with and without quotes. Keep one.")
            result |= entries
    return result


def _only_tables(table: Mapping[str, Any]) -> bool:
    return bool(table) and all(isinstance(value, Mapping) for value in table.values())


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _list(read: Callable[[Any], Any], value: Any, where: Where) -> list[Any]:
    items = value if _is_list(value) else [value]
    _check_size(items, where)
    return [read(item) for item in items]


def _expression(value: Any, where: Where = ()) -> Expr:
    if _is_list(value):
        raise InputError('This takes one expression, not a list. Write it in quotes, such as "-k*x".')
    found = expression(value)
    if found.is_number:
        quantity(found)
    return found


def _range(value: Any, where: Where) -> Range:
    if not _is_list(value):
        raise InputError("This takes a range. Write [low, high], or move a fixed value to [constants].")
    if len(value) > 2:
        raise InputError("A range has two numbers. Write [low, high], with a point in decimals.")
    return Range.of([quantity(end) for end in value])


def _value(value: Any, where: Where) -> Range | Expr | Normal:
    if isinstance(value, Normal) and where[0] in ("initial", "constants"):
        return value
    return _range(value, where) if _is_list(value) else _expression(value)


def _duration(value: Any, where: Where) -> Any:
    if (length := quantity(value)) <= 0:
        raise InputError("This is a length of time. Give a number above 0.")
    return length


def _after_horizon(value: Any, where: Where) -> str:
    if (word := str(value).strip().lower()) not in ("run", "hold"):
        raise InputError(f'\'{value}\' is not known here. Write "run" or "hold".')
    return word


def _steps(value: Any, where: Where) -> Steps:
    if isinstance(value, Steps):
        return value
    if _is_list(value):
        raise InputError("Write { times = [0, 4], values = [0, 1] }, or move a range to [disturbances].")
    if not isinstance(value, Mapping):
        return Steps([0], [_expression(value)])
    signal = _record(value, where, {"times": partial(_list, quantity), "values": partial(_list, _expression)})
    return Steps(signal.get("times", ()), signal.get("values", ()))


def _time(value: Any, where: Where = ()) -> Expr:
    if _is_list(value):
        raise InputError('This takes a number, or the name of a constant or parameter, such as "tau".')
    return _expression(value)


def _period(value: Any, where: Where) -> Any:
    period = _time(value)
    return _duration(period, where) if period.is_number else period


def _condition(value: Any, where: Where) -> Condition:
    return condition(str(value) if isinstance(value, Formula) else value)


def _flag(value: Any, where: Where) -> bool:
    if not isinstance(value, bool):
        raise InputError("Write true or false, without quotes.")
    return value


def _mode_name(value: Any, where: Where = ()) -> str:
    if not isinstance(value, str):
        raise InputError('This takes the name of a mode, in quotes, such as "idle".')
    if not _PLAIN_NAME.fullmatch(value):
        raise InputError(f"'{value[:50]}' cannot name a mode. Use letters, digits and _, a letter first.")
    return value


def _mode_names(value: Any, where: Where) -> list[str]:
    if not (found := _list(_mode_name, value, where)):
        raise InputError("No mode is listed. Name one, or leave 'from' out to mean all.")
    return found


def _modes(value: Any, where: Where) -> Sections:
    modes = {}
    for key, mode in _table(value, where).items():
        with entry(*where, key):
            fields = mode._asdict() if isinstance(mode, Mode) else mode
            modes[_mode_name(key)] = _record(fields, (*where, key), dict.fromkeys(Mode._fields, _expressions))
    return modes


def _assume(value: Any, where: Where) -> list[Condition]:
    return _list(condition, value if isinstance(value, list | tuple) else [value], where)


def _events(value: Any, where: Where) -> list[Event]:
    events = []
    for i, item in enumerate(_list(lambda item: item, value, where)):
        with entry(*where, i):
            event = item
            if not isinstance(item, Event):
                parts = _record(item, (*where, i), _EVENT)
                event = Event(from_=parts.pop("from", ()), **parts)
            if not event.set and event.to is None:
                raise InputError('The event changes nothing. Add a line such as set = { x = "x + 1" }.')
            if any(isinstance(time, Fraction) and time < 0 for time in event.at):
                raise InputError("An event cannot fire before t = 0. Remove its negative times.")
        events.append(event)
    return events


def _spec(value: Any, where: Where) -> dict[str, Any]:
    """In a scenario, False drops one of the problem's requirements."""
    from stlset.logic.text import parse

    result: dict[str, Any] = {}
    for key, text in _table({"spec": value} if isinstance(value, str | Formula) else value, where).items():
        with entry(*where, key):
            if key.lower() in _TOP_KEYS or (key.lower() == "assume" and not _is_temporal(text)):
                raise InputError(f"Move {key} to the top of the file, above the first [heading].")
            if not (isinstance(text, str | Formula) or (text is False and where[0] == "scenarios")):
                raise InputError('A requirement is a formula in quotes, such as "always (x <= 1)".')
            result[key] = parse(text) if isinstance(text, str) else text
    return result


def _is_temporal(text: Any) -> bool:
    from stlset.logic import formula_of

    parts = formula_of(text).subformulas() if isinstance(text, str | Formula) else ()
    return text is False or any(isinstance(part, Temporal) for part in parts)


def _scenarios(value: Any, where: Where) -> Sections:
    return {key: _record(item, (*where, key), _SCENARIO) for key, item in _table(value, where).items()}


def _network(value: Any, where: Where, depth: int = 0) -> Any:
    """Plain data with exact numbers. The network search knows what its keys mean."""
    if depth > 5:
        raise InputError("This is nested too deeply for a [network].")
    if isinstance(value, Mapping) or not depth:
        table = _table(value, where)
        return {
            key if depth else key.lower(): _network(v, (*where, key), depth + 1) for key, v in table.items()
        }
    with entry(*where):
        if _is_list(value):
            return _list(lambda item: _network(item, where, depth + 1), value, where)
        return value if isinstance(value, str | bool) else _expression(value)


def _output_name(value: Any) -> str:
    if not (isinstance(value, str) and _NAME.fullmatch(value) and len(value) <= 500):
        raise InputError(f"'{value}' cannot be a name. Use letters, digits and _, a letter first, in quotes.")
    return value


def _neural(value: Any, where: Where) -> Sections:
    networks = {}
    for key, section in _table(value, where).items():
        if not isinstance(section, Mapping):
            raise InputError("Give the network a name in its heading: [neural.controller].", where)
        if not _PLAIN_NAME.fullmatch(key):  # it also names a file
            raise InputError(f"'{key}' cannot name a network. Use letters, digits and _.", (*where, key))
        networks[key] = neural.checked(_record(section, (*where, key), _NEURAL), (*where, key))
    return networks


def _as_given(value: Any, where: Where) -> Any:
    return value


_expressions = partial(_named, _expression)
_EVENT: dict[str, Any] = {
    "at": partial(_list, _time),
    "every": _period,
    "when": _condition,
    "from": _mode_names,
    "to": _mode_name,
    "set": _expressions,
    "priority": _expression,
    **dict.fromkeys(FLAGS, _flag),
}
_NEURAL: dict[str, Any] = {
    "file": neural.file_name,
    "inputs": partial(_list, _expression),
    "outputs": partial(_list, _output_name),
    "every": _period,
    "layers": neural.hidden_layers,
    "activation": neural.activation,
    "train": _flag,
    "network": neural.from_text,
}
_OVERRIDES: dict[str, Any] = {"constants": partial(_named, _value), "inputs": partial(_named, _steps)}
_SCENARIO: dict[str, Any] = {
    "start_mode": _mode_name,
    "initial": partial(_named, _value),
    **_OVERRIDES,
    "disturbances": partial(_named, _range),
    "events": _events,
    "prepare": partial(_record, readers={"duration": _duration, **_OVERRIDES}),
    "spec": _spec,
    "observations": _as_given,
}
_PROBLEM: dict[str, Any] = {
    "horizon": lambda value, where: _duration(length_of_time(value), where),
    "after_horizon": _after_horizon,
    "model": _as_given,
    "petab": _as_given,
    "minimize": _expression,
    "assume": _assume,
    "parameters": partial(_named, _range),
    "definitions": _expressions,
    "dynamics": _expressions,
    "modes": _modes,
    "neural": _neural,
    "network": _network,
    "pinned": _expressions,
    **_SCENARIO,
    "scenarios": _scenarios,
}
