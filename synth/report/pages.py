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
from synth.report import figures, scenes, text
from synth.report.assumptions import equation_section, model_sections
from synth.report.graph import plot_graph
from synth.report.markup import chips, html, tag
from synth.report.overview import overview, result_overview, style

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
    if scene.with_tubes and not scene.pipe.complete:
        yield tag("p.note", f"The band in these figures ends at t = {float(scene.pipe.reached):g}.")


def _graph(result: Result) -> Element:
    return _image(partial(plot_graph, result), f"The network, with edges: {text.edge_list(result)}", 4.6)


def _runs(result: Result, seed: int, with_tubes: bool) -> Iterator[Element]:
    problem = result.problem
    claims = [c for c in problem.claims if c.requirements or c.scenario in problem.observations][
        :MOST_FIGURES
    ]
    for claim in claims:
        scene = scenes.scene(result, claim.scenario, None, seed)
        scene.with_tubes = with_tubes
        if claim.scenario is not None:
            yield tag("h3", f"Scenario {claim.scenario}")
        yield from _scene(scene, max(MOST_FIGURES // len(claims), 2))


def _runner_up(result: Result, rank: int, seed: int) -> Iterator[Element]:
    """Without tubes, each of which would take about as long as its proof."""
    yield tag("h2", f"Network {rank}")
    yield tag("div.figures", _graph(result))
    yield from result_overview(result, "h3")
    yield tag("h3", "Sampled runs")
    yield from _runs(result, seed, with_tubes=False)
    yield from equation_section(result.problem, "h3")


def _result(result: Result, seed: int) -> Iterator[Element]:
    problem, others = result.problem, text.networks(result)[1:]
    if "edges" in result.extras:
        yield tag("h2", "Network 1" if others else "Network")
        yield tag(
            "p.note",
            "An arrow activates, and a bar inhibits."
            + " The other networks are at the end of the page." * bool(others),
        )
        yield tag("div.figures", _graph(result))
    if problem.network is None and problem.parameters.keys() <= result.parameters.keys():
        yield tag("h2", "Runs")
        red = " The red line is the counterexample." if result.counterexample else ""
        dots = " Dots are measurements." if problem.observations else ""
        yield tag("p.note", f"{_TUBES}{red}{dots} {_LIMITS}")
        yield from _runs(result, seed, with_tubes=True)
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
    yield from model_sections(problem, result.outcome.left_out)
    for rank, other in enumerate(others, 2):
        yield from _runner_up(other, rank, seed)


def _enclosure(enclosure: Enclosure, seed: int) -> Iterator[Element]:
    yield tag("h2", "Runs")
    yield tag("p.note", _TUBES)
    yield from _scene(scenes.scene(enclosure, None, list(map(name, enclosure.bounds)), seed), MOST_FIGURES)
    if enclosure.parameters:
        yield tag("h2", "Parameters")
        yield chips(f"{key} = {exact_text(value)}" for key, value in enclosure.parameters.items())
    yield from model_sections(enclosure.problem, [])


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
