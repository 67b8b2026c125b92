"""One self-contained page about an answer. It has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element

from reach.deadline import Deadline
from synth.answers.enclosure import Enclosure
from synth.answers.exploration import Exploration
from synth.answers.result import Result
from synth.calls.options import TimeLimit, deadline_of
from synth.report.assumptions import model_sections
from synth.report.markup import chips, html, tag
from synth.report.overview import overview, style
from synth.report.text import value_text

if TYPE_CHECKING:
    from synth.report.overview import Answer

_POLICY = {
    "http-equiv": "Content-Security-Policy",
    "content": "default-src 'none'; img-src data:; style-src 'unsafe-inline'",
}


def page(answer: Answer, seed: int = 0, time_limit: TimeLimit = None) -> str:
    """Write the page of `--report`, which has no script and loads nothing.

    Args:
        answer: A result, an enclosure, an exploration or a scored trace.
        seed: Chooses the sampled runs.
        time_limit: Seconds. The figures for which they leave no time are left out.

    Returns:
        The text of an HTML file.

    Examples:
        >>> synth.report.page(synth.reach(synth.example("infusion"), {"infusion": 5}))[:15]
        '<!doctype html>'
    """
    path = answer.problem.path if isinstance(answer, Result | Enclosure | Exploration) else answer.path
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
    body = _body(answer, seed, deadline_of(time_limit))
    main = tag("main.stlsynth", tag("h1", title), *overview(answer), *body, footer)
    return "<!doctype html>\n" + html(tag("html", head, tag("body", main), lang="en")) + "\n"


def _body(answer: Answer, seed: int, deadline: Deadline) -> Iterator[Element]:
    if deadline.passed:
        yield tag("p.note", f"{deadline.cause} before the figures were drawn.")
        yield from _assumptions(answer)
        return
    from synth.report.galleries import Galleries

    galleries = Galleries(seed, deadline)
    yield from galleries.of(answer)
    yield from _assumptions(answer)
    if isinstance(answer, Result):
        yield from galleries.runners_up(answer)


def _assumptions(answer: Answer) -> Iterator[Element]:
    if isinstance(answer, Result):
        yield from model_sections(answer.problem, answer.outcome.left_out)
    elif isinstance(answer, Enclosure | Exploration):
        if answer.parameters:
            yield tag("h2", "Parameters")
            yield chips(f"{key} = {value_text(value)}" for key, value in answer.parameters.items())
        yield from model_sections(answer.problem, answer.left_out if isinstance(answer, Exploration) else [])
    else:
        yield tag("h2", "What this assumes")
        after = "keep their last value" if answer.hold else "may do anything"
        yield tag(
            "p",
            f"The signals are linear between the {len(answer.times):,} samples from {answer.times[0]:g} to "
            f"{answer.times[-1]:g}, and {after} after that. The formula is scored at the first sample.",
        )
