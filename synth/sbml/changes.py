"""What a problem does to its model. The model is read in this light, before anything is taken for fixed."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import NamedTuple

from reach.expression import Expr, name
from reach.model.events import FLAGS, Event
from synth.problem import drawn
from synth.problem.sections import Sections, in_modes, in_terms_of, layers, mentioned

_SIGNALS = ("inputs", "disturbances")
_NONE: Set[str] = frozenset()


class Experiment(NamedTuple):
    """The problem itself, or one of its scenarios."""

    values: list[dict[str, Expr]]  # the problem's and the scenario's; '#k' stands for a k that has no formula
    signals: Set[str]
    moved: Set[str]
    prepared: Set[str] | None  # have other values before t = 0, if its runs start earlier

    def formulas(self, model: Mapping[str, Expr]) -> dict[str, Expr]:
        """What each name is computed from here."""
        result = dict(model)
        for table in self.values:
            result |= in_terms_of(result, table)
        return result


class Changes(NamedTuple):
    """Scenarios share one set of equations, so a name is listed if any of them changes it in that way."""

    definitions: Mapping[str, Expr] = {}  # those that are the same in every mode
    valued: Set[str] = _NONE  # become constants or parameters of the problem itself
    replaced: Set[str] = _NONE  # those, and its own signals and definitions
    started: Set[str] = _NONE  # get a start
    tabled: Set[str] = _NONE  # get a start if they change and a value if not, as from PEtab's tables
    signals: Set[str] = _NONE  # become inputs or disturbances
    driven: Set[str] = _NONE  # get a derivative
    jumping: Set[str] = _NONE  # are set by its events
    opaque: Set[str] = _NONE  # are computed by modes and networks, from any state
    sampled: Set[str] = _NONE  # those of the opaque that a network holds between its samples
    read: Set[str] = _NONE
    has_guards: bool = False
    ranks_events: bool = False  # its events may fire, or take their values, before the model's
    ranked: tuple[Event, ...] = ()  # those that may fire before the model's
    experiments: tuple[Experiment, ...] = ()

    @property
    def moved(self) -> Set[str]:
        """What becomes a state."""
        return self.driven | self.jumping


UNCHANGED = Changes()


def changes_of(own: Sections) -> Changes:
    scenarios = list(layers(own).values())
    events = [event for layer in scenarios for event in layer.get("events", ())]
    networks = own.get("neural", {}).values()
    opaque = {*in_modes(own, "definitions"), *(key for each in networks for key in each["outputs"])}
    driven = {*own.get("dynamics", {}), *in_modes(own, "dynamics")}
    return Changes(
        definitions={key: value for key, value in own.get("definitions", {}).items() if key not in opaque},
        valued=_keys([own], "constants", "parameters"),
        replaced=_keys([own], "constants", "parameters", "definitions", *_SIGNALS),
        started=_keys(scenarios, "initial"),
        signals=_keys(scenarios, *_SIGNALS),
        driven=driven,
        jumping={key for event in events for key in event.set},
        opaque=opaque,
        sampled={key for each in networks if "every" in each for key in each["outputs"]},
        read=mentioned(own),
        has_guards=any(event.when for event in events),
        ranks_events=any(getattr(event, field) for event in events for field in ("priority", *FLAGS)),
        ranked=tuple(event for event in events if event.priority or event.samples),
        experiments=tuple(_experiment(own, layer, driven) for layer in [{}, *scenarios[1:]]),
    )


def _experiment(own: Sections, scenario: Sections, driven: Set[str]) -> Experiment:
    both = [own, scenario]
    values = [
        {
            key: value if isinstance(value, Expr) else name(f"#{key}")
            for section in ("initial", "constants", "parameters", *_SIGNALS)
            for key, value in layer.get(section, {}).items()
        }
        for layer in both
    ]
    signals = _keys(both, *_SIGNALS) - _keys([scenario], "constants")
    jumping = {key for event in (own | scenario).get("events", ()) for key in event.set}
    preparations = [layer["prepare"] for layer in both if "prepare" in layer]
    prepared = _keys(preparations, "constants", "inputs") if preparations else None
    return Experiment(values, signals, driven | jumping, prepared)


def _keys(parts: list[Sections], *sections: str) -> set[str]:
    keys = {key for part in parts for section in sections for key in part.get(section, {})}
    return keys | {key for part in parts for section, key, _ in drawn.tables(part) if section in sections}
