"""The part of a page that says what an answer is about: the ranges, the jumps and the equations."""

from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element

from synth.loading import Problem
from synth.report.equations import equations
from synth.report.markup import chips, table, tag

_MOST_MODES = 20  # the problem file on the page has all


def model_sections(problem: Problem, left_out: list[str]) -> Iterator[Element]:
    document = problem.document
    yield tag("h2", "What this assumes")
    after = "Signals keep their value from there on."
    if document.get("after_horizon") != "hold":
        after = "The model runs on beyond it if a formula needs that."
    yield tag(
        "p",
        "The answer is about the equations below, in real arithmetic and continuous time, rounding included. "
        f"It says nothing of what they leave out. The horizon is {document['horizon']}. {after}",
    )
    rows = list(_assumptions(document))
    for title, changes in document.get("scenarios", {}).items():
        rows += [
            (f"Scenario {title}: {what[0].lower()}{what[1:]}", cell) for what, cell in _assumptions(changes)
        ]
    if left_out:
        rows.append(("Left out, as no requirement depends on them", tag("code", ", ".join(left_out))))
    yield table((), rows)
    yield from equation_section(problem, "h2")


def equation_section(problem: Problem, heading: str) -> Iterator[Element]:
    yield tag(heading, "Equations")
    yield from equations(problem.document)
    for mode, changes in list(problem.document.get("modes", {}).items())[:_MOST_MODES]:
        if changes:
            yield tag("p", "In the mode ", tag("code", mode), ":")
            yield from equations(changes)
    yield tag("details", tag("summary", "The whole problem file"), tag("pre", problem.to_toml()))


def _assumptions(layer: dict[str, Any]) -> Iterator[tuple[str, Element]]:
    def listed(items: list[Any]) -> str:
        return ", ".join(map(str, items[:12])) + ", …" * (len(items) > 12)

    def stated(key: str, value: Any) -> str:
        if isinstance(value, dict) and "times" not in value:
            return f"{key} with " + listed([f"{field} {size}" for field, size in value.items()])
        if isinstance(value, dict):
            steps = zip(value["values"], value["times"], strict=True)
            return f"{key} = " + listed([f"{level} from t = {time}" for level, time in steps])
        return f"{key} in [{listed(value)}]" if isinstance(value, list) else f"{key} = {value}"

    titles = {"initial": "Starts", "constants": "Constants", "inputs": "Inputs", "disturbances": "Any signal"}
    for section, title in titles.items():
        if section in layer:
            yield title, chips([stated(*entry) for entry in layer[section].items()])
    if "assume" in layer:
        yield "Only where", chips(layer["assume"])
    if "start_mode" in layer:
        yield "First mode", chips([layer["start_mode"]])
    for event in layer.get("events", ())[:20]:
        key = next(key for key in ("at", "every", "when") if key in event)
        when = f"at t = {listed(event['at'])}" if key == "at" else f"{key} {event[key]}"
        if origin := event.get("from"):
            when += f", in {origin if isinstance(origin, str) else listed(origin)}"
        changes = [f"mode ← {event['to']}"] if "to" in event else []
        yield f"Jump {when}", chips(changes + [f"{k} ← {value}" for k, value in event.get("set", {}).items()])
    if before := layer.get("prepare"):
        entries = before.get("constants", {}) | before.get("inputs", {})
        length = [f"duration = {before['duration']}"] if "duration" in before else []
        yield "Run unscored before t = 0", chips([*length, *(stated(*entry) for entry in entries.items())])
