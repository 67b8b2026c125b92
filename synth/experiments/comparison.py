"""Two scenarios side by side in one ensemble, so that a requirement can compare them."""

from collections.abc import Iterable

from reach.errors import InputError
from reach.expression import Expr, name, substitute
from reach.model.ensemble import Ensemble
from reach.model.events import Event
from reach.model.system import Range, Steps, System
from synth.experiments.scenario import Scenario


def joined(own: Ensemble, title: str, other: Scenario, wanted: Iterable[str]) -> Ensemble:
    """`own` together with the other scenario, in which `title.NAME` has a meaning for each wanted name.

    A start, constant or disturbance with the same range in both takes the same value in both.
    """
    theirs = other.ensemble
    if theirs.start != own.start:
        raise InputError(f"'{title}' is prepared for another length of time. Give both the same duration.")
    shared = {key for key, span in theirs.uncertain.items() if own.uncertain.get(key) == span}
    shared |= {
        key for key, span in theirs.system.disturbances.items() if own.system.disturbances.get(key) == span
    }
    private = [key for key in (*theirs.system.declared, *theirs.uncertain) if key not in shared]
    renamed = {key: name(f"{title}.{key.removeprefix(f'{title}.')}") for key in private}

    def label(key: str) -> str:
        return renamed[key].value if key in renamed else key

    def table(entries: dict[str, Expr]) -> dict[str, Expr]:
        return dict(zip(map(label, entries), substitute(entries.values(), renamed), strict=True))

    ours, system = own.system, theirs.system
    definitions = {}
    for key in wanted:
        (meaning,) = substitute(theirs.written_out(other.localised([name(key)])), renamed)
        if meaning is not name(f"{title}.{key}"):
            definitions[f"{title}.{key}"] = meaning
    product = System(
        ours.dynamics | table(system.dynamics),
        ours.definitions | definitions,
        ours.disturbances | {label(key): span for key, span in system.disturbances.items()},
        ours.inputs
        | {label(k): Steps(s.times, substitute(s.values, renamed)) for k, s in system.inputs.items()},
        [*ours.events, *(Event(table(event.set), event.at, event.every) for event in system.events)],
    )
    initial = dict(own.initial)
    for key, start in theirs.initial.items():
        if isinstance(start, Range):
            initial[label(key)] = name(key) if own.initial.get(key) == start else start
        else:
            initial[label(key)] = substitute([start], renamed)[0]
    constants = own.fixed | own.uncertain | {label(key): span for key, span in theirs.uncertain.items()}
    return Ensemble(product, initial, constants, own.start)
