"""The short reports that commands print. Bounds are rounded outward, so that they stay true."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_FLOOR, Context
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from stlset.outcome import Bounds, Verdict
from synth.answers.enclosure import Enclosure
from synth.answers.exploration import Exploration
from synth.answers.result import Result
from synth.formats.numbers import exact_text, outward

if TYPE_CHECKING:
    from synth.answers.scored_trace import ScoredTrace

_MEANINGS = {
    Verdict.PROVED: "Every run meets every requirement.",
    Verdict.REFUTED: "At least one run breaks a requirement.",
    Verdict.INFEASIBLE: "No parameters in the ranges meet all the requirements.",
    Verdict.FITTED: "This is the best fit that was found. There is no requirement, so nothing is proved.",
    Verdict.UNKNOWN: "Nothing is proved either way.",
}
_MOST_ROWS = 60
_MOST_JUMPS = 12


def meaning(result: Result) -> str:
    """The verdict in plain words."""
    share = result.extras.get("tolerance")
    slack = share and f"Each parameter may be off by up to {exact_text(100 * share)}%."
    headline, left_out = _MEANINGS[result.verdict], result.outcome.left_out
    if result.verdict == Verdict.PROVED and left_out:
        listed = ", ".join(left_out[:6]) + f" and {len(left_out) - 6} more" * (len(left_out) > 6)
        headline += f" Not covered, since no requirement depends on them: {listed}."
    if result.verdict == Verdict.INFEASIBLE and result.reason:
        headline = ""  # the reason says the same, and names the requirements
    return " ".join(filter(None, [headline, slack, result.reason]))


def value_text(value: Fraction) -> str:
    """Every digit, but for a Python float such as 0.1, whose binary value has dozens."""
    text = exact_text(value)
    return f"{float(value)!r} (as a float)" if len(text) > 25 and float(value) == value else text


def status(bounds: Bounds) -> str:
    return "holds" if bounds[0] > 0 else "fails" if bounds[1] < 0 else "open"


def requirement_rows(result: Result) -> list[tuple[str, str, str, str]]:
    """Each requirement's label, status, margin, and what sets that margin."""
    rows = []
    for label, bounds in result.requirements.items():
        why = result.outcome.explanations.get(label)
        state = "holds" if result.verdict == Verdict.PROVED else status(bounds)
        if (example := result.counterexample) and label == _label(example.scenario, example.requirement):
            state = "fails"
        rows.append((label, state, outward(bounds), f"{why.predicate} {_when(why.time)}" if why else ""))
    return rows


def _when(time: float) -> str:
    return "in the long run" if time == math.inf else f"at t = {time:.4g}"


def _label(scenario: str | None, requirement: str) -> str:
    return requirement if scenario is None else f"{scenario}.{requirement}"


def counterexample_rows(result: Result) -> list[tuple[str, str]]:
    example = result.record()["counterexample"]
    rows = [(f"{key}(0)", value_text(value)) for key, value in example["initial"].items()]
    if result.problem.claim(example["scenario"]).ensemble.start < 0:
        rows = [(key.replace("(0)", "(start)"), value) for key, value in rows]
    rows += [(key, value_text(value)) for key, value in example["constants"].items()]
    for key, signal in example["disturbances"].items():
        steps = [f"{exact_text(v)} from t = {exact_text(t)}" for t, v in zip(*signal.values(), strict=True)]
        rows.append((key, ", ".join(steps[:6]) + f", and {len(steps) - 6} more steps" * (len(steps) > 6)))
    return rows


def jump_rows(result: Result) -> list[tuple[str, str, str]]:
    """The counterexample's first jumps: when, by which event, and what changed."""
    rows = []
    for jump in result.jumps[:_MOST_JUMPS]:
        changes = [f"{jump['from']} -> {jump['to']}"] * (jump["from"] != jump["to"])
        changes += [f"{key} = {value:.6g}" for key, value in jump["set"].items()]
        rows.append((f"t = {jump['time']:.6g}", f"event {jump['event']}", ", ".join(changes)))
    return rows


def parameters_title(result: Result) -> str:
    return "The best attempt" if result.verdict == Verdict.INFEASIBLE else "Parameters"


def jumps_title(result: Result) -> str:
    which = f"first {_MOST_JUMPS} jumps" if len(result.jumps) > _MOST_JUMPS else "jumps"
    return f"Its {which}, as simulated"


def counterexample_title(result: Result) -> str:
    example = result.counterexample
    assert example is not None
    place = "" if example.scenario is None else f" in the scenario {example.scenario}"
    return f"This run{place} breaks {example.requirement}"


def extra_rows(result: Result) -> list[tuple[str, str]]:
    """Those extras that fit on a line, such as the edges of a network."""
    rows = []
    for key, value in result.extras.items():
        items = value if isinstance(value, list | tuple) else [value]
        if items and all(isinstance(item, str | int | float | Fraction) for item in items):
            rows.append((key.replace("_", " "), ", ".join(map(_brief, items))))
    return rows


def networks(result: Result) -> Sequence[Result]:
    """The networks that a discovery lists, the best first. Other results have none."""
    return getattr(result, "networks", ())


def network_rows(result: Result) -> list[tuple[str, ...]]:
    """A heading, and a row for each network of a discovery."""
    goals = [key for key in ("misfit", "minimized") if key in result.extras]
    rows = [
        (
            str(i),
            str(each.verdict),
            outward(each.robustness),
            *(f"{each.extras[key]:.4g}" for key in goals),
            edge_list(each),
        )
        for i, each in enumerate(networks(result), 1)
    ]
    return [("network", "", "margin", *goals, "edges"), *rows]


def edge_list(result: Result) -> str:
    return ", ".join(result.extras["edges"]) or "none"


def _brief(value: Any) -> str:
    if isinstance(value, Fraction):
        return exact_text(value)
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def summary(answer: Result | Enclosure | Exploration | ScoredTrace) -> str:
    """Write the report that a command prints, and `print(answer)` too.

    Args:
        answer: A result, an enclosure, an exploration or a scored trace.

    Returns:
        Plain text that starts with the verdict.

    Examples:
        >>> synth.report.summary(synth.verify(synth.example("infusion"), {"infusion": 5}))[:6]
        'proved'
    """
    if isinstance(answer, Result):
        rivals = table(network_rows(answer)) if len(networks(answer)) > 1 else ""
        return _joined([result_summary(answer), rivals])
    if isinstance(answer, Exploration):
        return exploration_summary(answer)
    return enclosure_summary(answer) if isinstance(answer, Enclosure) else trace_summary(answer)


def result_summary(result: Result) -> str:
    margin = f"\nrobustness in {outward(result.robustness)}" * result.problem.has_spec
    blocks = [f"{result.verdict}: {meaning(result)}{margin}"]
    if rows := requirement_rows(result):
        blocks.append(table([("requirement", "", "margin", "set by" * any(row[3] for row in rows)), *rows]))
    blocks.append(table(extra_rows(result)))
    blocks.append(_parameters(result.parameters, parameters_title(result)))
    if result.counterexample:
        lines = [(key, "=", value) for key, value in counterexample_rows(result)]
        blocks.append(f"{counterexample_title(result)}:\n{table(lines) or '  the only run there is'}")
        if result.jumps:
            blocks.append(f"{jumps_title(result)}:\n{table(jump_rows(result))}")
    if result.outcome.left_out:
        blocks.append(f"Left out, since no requirement depends on them: {', '.join(result.outcome.left_out)}")
    return _joined([*blocks, warnings_block(result.warnings)])


def _reached(enclosure: Enclosure) -> str:
    time = Fraction(enclosure.pipe.reached)
    return f"{float(Context(prec=6, rounding=ROUND_FLOOR).divide(time.numerator, time.denominator)):g}"


def enclosure_meaning(enclosure: Enclosure) -> str:
    if enclosure.lasting:
        later = f"the final ones from t = {_reached(enclosure)}"
        return f"Every run stays within these bounds for all time, and {later}."
    if enclosure.complete:
        return f"Every run stays within these bounds up to t = {_reached(enclosure)}."
    return f"The bounds hold only up to t = {_reached(enclosure)}. {enclosure.reason}"


def enclosure_rows(enclosure: Enclosure) -> list[tuple[str, str, str]]:
    rows = [
        (key, outward(both["overall"], 6), outward(both["final"], 6))
        for key, both in enclosure.bounds.items()
    ]
    if modes := enclosure.modes:
        rows.append(("(mode)", ", ".join(modes["overall"]), ", ".join(modes["final"])))
    return [("name", "overall", "final"), *rows]


def enclosure_summary(enclosure: Enclosure) -> str:
    headline = f"{enclosure.verdict}: {enclosure_meaning(enclosure)}"
    return _joined([headline, table(enclosure_rows(enclosure))])


def exploration_meaning(found: Exploration) -> list[str]:
    lines = [f"The share of draws for which every run holds is proved to lie in {outward(found.share)}."]
    if sampled := found.sampled_share:
        estimate = f"{sampled['estimate']:.3g}, or {outward(sampled['interval'], 3)} with 95% confidence"
        lines.append(f"Sampled, not proved: {estimate}, from {sampled['draws']:,} draws.")
    if found.left_out:
        lines.append(f"Not covered, since no requirement depends on them: {', '.join(found.left_out)}.")
    return [*lines, found.reason] if found.reason else lines


def best_box_rows(found: Exploration) -> list[tuple[str, str]]:
    return [
        (key, f"[{exact_text(lo)}, {exact_text(hi)}]") for key, (lo, hi) in (found.best_box or {}).items()
    ]


def exploration_summary(found: Exploration) -> str:
    blocks = [f"{found.verdict}: " + "\n".join(exploration_meaning(found))]
    if rows := best_box_rows(found):
        blocks.append(f"Proved throughout:\n{table([(key, 'in', span) for key, span in rows])}")
    if rows := [(key, f"{size:.3g}") for key, size in found.influence.items()]:
        blocks.append(f"Mean change of the margin when one value is drawn again, sampled:\n{table(rows)}")
    return _joined([*blocks, _parameters(found.parameters), warnings_block(found.warnings)])


def trace_meaning(scored: ScoredTrace) -> str:
    words = {"satisfied": "The trace meets the formula.", "violated": "The trace breaks the formula."}
    return words.get(scored.verdict) or str(scored.reason)


def trace_margin(scored: ScoredTrace) -> str:
    report = scored.report
    cause = f", set by {report.predicate} at time {report.time:.6g}" if report.predicate else ""
    return f"robustness in {outward(scored.robustness, 6)}{cause}"


def trace_summary(scored: ScoredTrace) -> str:
    headline = f"{scored.verdict}: {trace_meaning(scored)}\n{trace_margin(scored)}"
    return _joined([headline, warnings_block(scored.report.warnings)])


def warnings_block(warnings: Iterable[str]) -> str:
    return "\n".join(f"warning: {warning}" for warning in warnings)


def table(rows: Sequence[Sequence[str]]) -> str:
    shown = rows[:_MOST_ROWS] if len(rows) > _MOST_ROWS + 1 else rows
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    return "\n".join(lines + [f"  and {len(rows) - len(shown)} more: see --json"] * (len(rows) > len(shown)))


def _parameters(parameters: Mapping[str, Fraction], title: str = "Parameters") -> str:
    rows = [(key, "=", value_text(value)) for key, value in parameters.items()]
    return f"{title}:\n{table(rows)}" if rows else ""


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks))
