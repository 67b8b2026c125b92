"""The sections of a page that hold figures."""

from __future__ import annotations

import base64
import io
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree.ElementTree import Element

import matplotlib
from matplotlib.figure import Figure

from reach.deadline import Deadline
from reach.expression import name
from synth.answers.enclosure import Enclosure
from synth.answers.exploration import Exploration
from synth.answers.result import Result
from synth.report import figures, measurements, region, scenes, text
from synth.report.assumptions import equation_section
from synth.report.graph import plot_graph
from synth.report.markup import tag
from synth.report.overview import result_overview

if TYPE_CHECKING:
    from synth.answers.scored_trace import ScoredTrace
    from synth.report.overview import Answer

MOST_FIGURES = 24  # in one section
_TUBES = "The light band is proved to hold every run. The thin lines are sampled runs."
_LIMITS = (
    "A solid black line is a limit that must not be crossed into the grey. A dashed one matters only at "
    "some times, or under some conditions."
)
_saving = threading.Lock()  # the settings that saving changes belong to the whole process


class Drawing(NamedTuple):
    draw: Callable[..., Any]
    description: str
    height: float = 3.0

    def image(self) -> Element:
        figure = Figure(figsize=(5.4, self.height), layout="constrained")
        self.draw(ax=figure.subplots())
        svg = io.BytesIO()
        # A letter that the font lacks is drawn as a box, and stands in the page's own text anyway.
        with (
            _saving,
            matplotlib.rc_context({"svg.hashsalt": "stlsynth"}),
            warnings.catch_warnings(action="ignore"),
        ):
            figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
        return tag("img", alt=self.description, src=source)


@dataclass
class Galleries:
    """`seed` chooses the sampled runs. No figure is begun after the deadline."""

    seed: int
    deadline: Deadline

    def of(self, answer: Answer) -> Iterator[Element]:
        if isinstance(answer, Result):
            return self._result(answer)
        if isinstance(answer, Exploration):
            return self._exploration(answer)
        return self._enclosure(answer) if isinstance(answer, Enclosure) else self._trace(answer)

    def runners_up(self, result: Result) -> Iterator[Element]:
        """Without tubes, each of which would take about as long as its proof."""
        for rank, other in enumerate(text.networks(result)[1:], 2):
            yield tag("h2", f"Network {rank}")
            yield from self._graph(other)
            yield from result_overview(other, "h3")
            yield tag("h3", "Sampled runs")
            yield from self._runs(other, with_tubes=False)
            yield from equation_section(other.problem, "h3")

    def _exploration(self, found: Exploration) -> Iterator[Element]:
        drawings = [Drawing(partial(region.plot_region, found), "The proved region", 3.8)] * bool(found.boxes)
        drawings += [Drawing(partial(region.plot_influence, found), "Influences")] * bool(found.influence)
        yield tag("h2", "The region")
        yield from self._gallery(drawings)

    def _gallery(self, drawings: list[Drawing], most: int = MOST_FIGURES) -> Iterator[Element]:
        images = [drawing.image() for drawing in drawings[:most] if not self.deadline.passed]
        yield tag("div.figures", *images)
        if missing := len(drawings) - len(images):
            cause = f"{self.deadline.cause}. " * self.deadline.passed
            yield tag("p.note", f"{cause}{missing} more can be drawn from Python, with synth.report.")

    def _scene(self, scene: scenes.Scene, most: int) -> Iterator[Element]:
        scene.deadline = self.deadline
        drawings = [
            Drawing(partial(figures.draw_modes, scene, state), "The mode against time")
            for state in scene.modes
        ]
        drawings += [
            Drawing(partial(figures.draw_scene, scene, quantity), f"{quantity} against time")
            for quantity in scene.quantities
        ]
        drawings += [
            Drawing(partial(figures.draw_disturbance, scene, key), f"{key} in the counterexample")
            for key in (scene.witness.disturbances if scene.witness else ())
        ]
        drawn = not self.deadline.passed
        yield from self._gallery(drawings, most)
        if drawn and scene.ensemble.system.events and scene.runs:
            marked = "counterexample" if scene.witness else "central run"
            lanes = " Each run has a line of its own across the modes." * bool(scene.modes)
            if 0 < len((scene.counterexample or scene.runs[0]).jumps) <= figures.MOST_MARKS:
                yield tag("p.note", f"Circles mark the jumps of the {marked}.{lanes}")
        if drawn and scene.with_tubes and scene.pipe and not scene.pipe.complete:
            yield tag("p.note", f"The band in these figures ends at t = {float(scene.pipe.reached):g}.")

    def _graph(self, result: Result) -> Iterator[Element]:
        description = f"The network, with edges: {text.edge_list(result)}"
        return self._gallery([Drawing(partial(plot_graph, result), description, 4.6)])

    def _runs(self, result: Result, with_tubes: bool) -> Iterator[Element]:
        problem = result.problem
        claims = [c for c in problem.claims if c.requirements or c.scenario in problem.observations]
        for claim in claims[:MOST_FIGURES]:
            scene = scenes.scene(result, claim.scenario, None, self.seed)
            scene.with_tubes = with_tubes
            if claim.scenario is not None:
                yield tag("h3", f"Scenario {claim.scenario}")
            yield from self._scene(scene, max(MOST_FIGURES // len(claims), 2))

    def _result(self, result: Result) -> Iterator[Element]:
        problem, has_others = result.problem, len(text.networks(result)) > 1
        if "edges" in result.extras:
            yield tag("h2", "Network 1" if has_others else "Network")
            others = " The other networks are at the end of the page." * has_others
            yield tag("p.note", f"An arrow activates, and a bar inhibits.{others}")
            yield from self._graph(result)
        has_values = problem.network is None and problem.parameters.keys() <= result.parameters.keys()
        if has_values and problem.study:
            yield tag("h2", "Measurements")
            yield tag(
                "p.note",
                "Dots are measurements, and dashes are their predictions. Each condition has a colour.",
            )
            compared = measurements.by_observable(result, self.deadline)
            yield from self._gallery(
                [
                    Drawing(partial(measurements.draw, parts), f"The fit of {key}")
                    for key, parts in compared.items()
                ]
            )
        if has_values and (problem.has_spec or problem.observations):
            yield tag("h2", "Runs")
            red = " The red line is the counterexample." if result.counterexample else ""
            dots = " Dots are measurements." if problem.observations else ""
            yield tag("p.note", f"{_TUBES}{red}{dots} {_LIMITS}")
            yield from self._runs(result, with_tubes=True)
        if result.requirements:
            yield from self._margins(result)
        if len((result.history or {}).get("margin", ())):
            yield tag("h2", "Training")
            yield tag(
                "p.note",
                "Each line is a candidate, and the chosen one is blue. These margins are not proved.",
            )
            yield from self._gallery(
                [Drawing(partial(figures.plot_training, result), "The margin during training")]
            )

    def _margins(self, result: Result) -> Iterator[Element]:
        yield tag("h2", "Margins")
        explained = {label: why.truth for label, why in result.outcome.explanations.items() if why.truth}
        if explained:
            yield tag(
                "p.note",
                "A part of a formula is green when true on every run, red when false on all, or else grey.",
            )
        height = 0.9 + 0.3 * min(len(result.requirements), 100)
        drawings = [Drawing(partial(figures.plot_margins, result), "The margin of each requirement", height)]
        drawings += [
            Drawing(
                partial(figures.plot_truth, result, label),
                f"When the parts of {label} hold",
                1 + 0.4 * len(truth),
            )
            for label, truth in explained.items()
        ]
        yield from self._gallery(drawings)

    def _enclosure(self, enclosure: Enclosure) -> Iterator[Element]:
        yield tag("h2", "Runs")
        yield tag("p.note", _TUBES)
        scene = scenes.scene(enclosure, None, list(map(name, enclosure.bounds)), self.seed)
        yield from self._scene(scene, MOST_FIGURES)

    def _trace(self, scored: ScoredTrace) -> Iterator[Element]:
        yield tag("h2", "Signals")
        yield tag("p.note", f"The amber line marks the time that sets the margin. {_LIMITS}")
        drawings = [Drawing(partial(figures.plot_robustness, scored), "The robustness against time")]
        drawings += [
            Drawing(partial(figures.plot_trace, scored, quantity), f"{quantity} against time")
            for quantity in figures.trace_limits(scored)
        ]
        yield from self._gallery(drawings)
