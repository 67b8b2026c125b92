"""An answer as HTML without figures: the top of a page, and what a notebook shows."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.resources import files
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element

from synth.answers.enclosure import Enclosure
from synth.answers.exploration import Exploration
from synth.answers.result import Result
from synth.formats.numbers import outward
from synth.report import text
from synth.report.markup import chips, html, table, tag

if TYPE_CHECKING:
    from synth.answers.scored_trace import ScoredTrace

    Answer = Result | Enclosure | Exploration | ScoredTrace

_STATUS = {
    "proved": "holds", "satisfied": "holds", "complete": "holds", "fitted": "holds",
    "refuted": "fails", "violated": "fails", "infeasible": "fails",
}  # fmt: skip


def style() -> Element:
    return tag("style", files("synth.report").joinpath("style.css").read_text(encoding="utf-8"))


def fragment(answer: Answer) -> str:
    """Write the top of the page, without figures. A notebook shows an answer so.

    Args:
        answer: A result, an enclosure, an exploration or a scored trace.

    Returns:
        One HTML element, with its style.

    Examples:
        >>> "Proved" in synth.report.fragment(synth.verify(synth.example("infusion"), {"infusion": 5}))
        True
    """
    return html(tag("div.stlsynth", style(), *overview(answer)))


def overview(answer: Answer) -> Iterator[Element]:
    if isinstance(answer, Result):
        yield from result_overview(answer, "h2")
    elif isinstance(answer, Exploration):
        yield _verdict(answer.verdict, *text.exploration_meaning(answer))
        yield from (tag("p.warning", warning) for warning in answer.warnings)
        if box := text.best_box_rows(answer):
            yield tag("h2", "A box that is proved throughout")
            yield chips(f"{key} in {span}" for key, span in box)
    elif isinstance(answer, Enclosure):
        yield _verdict(answer.verdict, text.enclosure_meaning(answer))
        heading, *rows = text.enclosure_rows(answer)
        yield table(heading, rows)
    else:
        yield _verdict(answer.verdict, text.trace_meaning(answer), f"It has a {text.trace_margin(answer)}.")
        yield tag("p", tag("code", str(answer.formula)))
        yield from (tag("p.warning", warning) for warning in answer.report.warnings)


def _verdict(word: str, *sentences: str) -> Element:
    lines = (tag("p", sentence) for sentence in sentences)
    return tag(f"div.verdict {_STATUS.get(word, 'open')}", tag("strong", word.capitalize()), *lines)


def result_overview(result: Result, heading: str) -> Iterator[Element]:
    """`heading` is the tag of its headings."""
    subject = "best margin of any parameters" if result.verdict == "infeasible" else "margin of the worst run"
    margin = [f"The {subject} lies in {outward(result.robustness)}."] * result.problem.has_spec
    yield _verdict(result.verdict, text.meaning(result), *margin)
    yield from (tag("p.warning", warning) for warning in result.warnings)
    if rows := text.requirement_rows(result):
        claims = [] if result.problem.network else result.problem.claims
        formulas = {claim.label(key): str(f) for claim in claims for key, f in claim.requirements.items()}
        yield tag(heading, "Requirements")
        yield table(
            ("name", "formula", "", "margin", "set by"),
            [
                (
                    label,
                    tag("code", formulas.get(label)),
                    tag(f"b.{state}", state),
                    tag("span.number", margin),
                    why,
                )
                for label, state, margin, why in rows
            ],
        )
    if extras := text.extra_rows(result):
        yield table((), extras)
    if result.parameters:
        yield tag(heading, text.parameters_title(result))
        yield chips(f"{key} = {text.value_text(value)}" for key, value in result.parameters.items())
    if result.counterexample:
        yield tag(heading, "Counterexample")
        yield tag("p", f"{text.counterexample_title(result)}.")
        yield chips(f"{key} = {value}" for key, value in text.counterexample_rows(result))
        if result.jumps:
            yield tag("p", f"{text.jumps_title(result)}:")
            yield table((), text.jump_rows(result))
    if len(text.networks(result)) > 1:
        titles, *networks = text.network_rows(result)
        yield tag(heading, "Networks")
        yield table(
            titles,
            [
                (
                    i,
                    tag(f"b.{_STATUS.get(verdict, 'open')}", verdict),
                    tag("span.number", margin),
                    *rest,
                    chips(edges.split(", ")),
                )
                for i, verdict, margin, *rest, edges in networks
            ],
        )
