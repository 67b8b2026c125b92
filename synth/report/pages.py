"""One self-contained page about an answer. It has no script and loads nothing."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element

import matplotlib
from matplotlib.figure import Figure

from reach.expression import name
from synth.answers.enclosure import Enclosure
from synth.answers.result import Result
from synth.files.numbers import exact_text
from synth.problem import Problem
from synth.report import figures, scenes
from synth.report.equations import equations
from synth.report.graph import plot_graph
from synth.report.markup import chips, html, table, tag
from synth.report.overview import overview, style

if TYPE_CHECKING:
    from synth.answers.scored_trace import ScoredTrace
    from synth.report.overview import Answer

MOST_FIGURES = 24  # in one section
_POLICY = {
    "http-equiv": "Content-Security-Policy",
    "content": "default-src 'none'; img-src data:; style-src 'unsafe-inline'",
}
_TUBES = "The light band is proved to hold every run. The thin lines are sampled runs."
_LIMITS = (
    "A solid black line is a limit that must not be crossed into the grey. A dashed one matters only at "
    "some times, or under some conditions."
)


def page(answer: Answer, seed: int = 0) -> str:
    """The HTML of a result, an enclosure or a scored trace. `seed` chooses the sampled runs."""
    if isinstance(answer, Result):
        path, body = answer.problem.path, _result(answer, seed)
    elif isinstance(answer, Enclosure):
        path, body = answer.problem.path, _enclosure(answer, seed)
    else:
        path, body = answer.path, _trace(answer)
    title = path.name if path else "Problem"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", **_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        style(),
    )
    footer = tag("p.note", f"Written by stlsynth {version('stlsynth')}. Bounds are rounded outward.")
    main = tag("main.stlsynth", tag("h1", title), *overview(answer), *body, footer)
    return "<!doctype html>\n" + html(tag("html", head, tag("body", main), lang="en")) + "\n"


def _image(draw: Callable[..., Any], description: str, height: float = 3.0) -> Element:
    figure = Figure(figsize=(5.4, height), layout="constrained")
    draw(ax=figure.subplots())
    svg = io.BytesIO()
    # A letter that the font lacks is drawn as a box, and stands in the page's own text anyway.
    with matplotlib.rc_context({"svg.hashsalt": "stlsynth"}), warnings.catch_warnings(action="ignore"):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return tag(
        "img", alt=description, src="data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    )


def _gallery(drawings: list[Callable[[], Element]], most: int = MOST_FIGURES) -> Iterator[Element]:
    yield tag("div.figures", *(drawing() for drawing in drawings[:most]))
    if len(drawings) > most:
        yield tag("p.note", f"{len(drawings) - most} more can be drawn from Python, with synth.report.")


def _scene(scene: scenes.Scene, most: int) -> Iterator[Element]:
    drawings: list[Callable[[], Element]] = [
        partial(_image, partial(figures.draw_scene, scene, quantity), f"{quantity} against time")
        for quantity in scene.quantities
    ]
    drawings += [
        partial(_image, partial(figures.draw_disturbance, scene, key), f"{key} in the counterexample")
        for key in (scene.witness.disturbances if scene.witness else ())
    ]
    yield from _gallery(drawings, most)
    if not scene.pipe.complete:
        yield tag("p.note", f"The band in these figures ends at t = {float(scene.pipe.reached):g}.")


def _result(result: Result, seed: int) -> Iterator[Element]:
    problem = result.problem
    if "edges" in result.extras:
        yield tag("h2", "Network")
        yield tag("p.note", "An arrow activates, and a bar inhibits.")
        edges = ", ".join(result.extras["edges"]) or "none"
        yield tag(
            "div.figures", _image(partial(plot_graph, result), f"The network, with edges: {edges}", 4.6)
        )
    if problem.network is None and problem.parameters.keys() <= result.parameters.keys():
        yield tag("h2", "Runs")
        red = " The red line is the counterexample." if result.counterexample else ""
        dots = " Dots are measurements." if problem.observations else ""
        yield tag("p.note", f"{_TUBES}{red}{dots} {_LIMITS}")
        claims = [c for c in problem.claims if c.requirements or c.scenario in problem.observations][
            :MOST_FIGURES
        ]
        for claim in claims:
            scene = scenes.scene(result, claim.scenario, None, seed)
            if claim.scenario is not None:
                yield tag("h3", f"Scenario {claim.scenario}")
            yield from _scene(scene, max(MOST_FIGURES // len(claims), 2))
    if result.requirements:
        yield tag("h2", "Margins")
        explained = {label: why.truth for label, why in result.outcome.explanations.items() if why.truth}
        if explained:
            yield tag(
                "p.note",
                "A part of a formula is green when true on every run, red when false on all, or else grey.",
            )
        height = 0.9 + 0.3 * min(len(result.requirements), 100)
        drawings: list[Callable[[], Element]] = [
            partial(_image, partial(figures.plot_margins, result), "The margin of each requirement", height)
        ]
        drawings += [
            partial(
                _image,
                partial(figures.plot_truth, result, label),
                f"When the parts of {label} hold",
                1 + 0.4 * len(truth),
            )
            for label, truth in explained.items()
        ]
        yield from _gallery(drawings)
    if len((result.history or {}).get("margin", ())):
        yield tag("h2", "Training")
        yield tag(
            "p.note", "Each line is a candidate, and the chosen one is blue. These margins are not proved."
        )
        yield tag("div.figures", _image(partial(figures.plot_training, result), "The margin during training"))
    yield from _model(problem, result.outcome.left_out)


def _enclosure(enclosure: Enclosure, seed: int) -> Iterator[Element]:
    yield tag("h2", "Runs")
    yield tag("p.note", _TUBES)
    yield from _scene(scenes.scene(enclosure, None, list(map(name, enclosure.bounds)), seed), MOST_FIGURES)
    if enclosure.parameters:
        yield tag("h2", "Parameters")
        yield chips(f"{key} = {exact_text(value)}" for key, value in enclosure.parameters.items())
    yield from _model(enclosure.problem, [])


def _trace(scored: ScoredTrace) -> Iterator[Element]:
    yield tag("h2", "Signals")
    yield tag("p.note", f"The amber line marks the time that sets the margin. {_LIMITS}")
    drawings: list[Callable[[], Element]] = [
        partial(_image, partial(figures.plot_robustness, scored), "The robustness against time")
    ]
    drawings += [
        partial(_image, partial(figures.plot_trace, scored, quantity), f"{quantity} against time")
        for quantity in figures.trace_limits(scored)
    ]
    yield from _gallery(drawings)
    yield tag("h2", "What this assumes")
    after = "keep their last value" if scored.hold else "may do anything"
    yield tag(
        "p",
        f"The signals are linear between the {len(scored.times):,} samples from {scored.times[0]:g} to "
        f"{scored.times[-1]:g}, and {after} after that. The formula is scored at the first sample.",
    )


def _model(problem: Problem, left_out: list[str]) -> Iterator[Element]:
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
    yield tag("h2", "Equations")
    yield from equations(document)
    yield tag("details", tag("summary", "The whole problem file"), tag("pre", problem.to_toml()))


def _assumptions(layer: dict[str, Any]) -> Iterator[tuple[str, Element]]:
    def listed(items: list[Any]) -> str:
        return ", ".join(map(str, items[:12])) + ", …" * (len(items) > 12)

    def stated(key: str, value: Any) -> str:
        if isinstance(value, dict):
            return f"{key} = {listed(value['values'])} from t = {listed(value['times'])}"
        return f"{key} in [{listed(value)}]" if isinstance(value, list) else f"{key} = {value}"

    titles = {"initial": "Starts", "constants": "Constants", "inputs": "Inputs", "disturbances": "Any signal"}
    for section, title in titles.items():
        if section in layer:
            yield title, chips([stated(*entry) for entry in layer[section].items()])
    for event in layer.get("events", ())[:20]:
        when = f"at t = {listed(event['at'])}" if "at" in event else f"every {event['every']}"
        yield f"Jump {when}", chips([f"{key} ← {value}" for key, value in event["set"].items()])
    if before := layer.get("prepare"):
        entries = before.get("constants", {}) | before.get("inputs", {})
        length = [f"duration = {before['duration']}"] if "duration" in before else []
        yield "Run unscored before t = 0", chips([*length, *(stated(*entry) for entry in entries.items())])
