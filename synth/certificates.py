"""Saved proofs, and their repetition by the trusted core.

A certificate states a problem, parameters, a verdict and bounds, and holds the plan of the proof. `check`
computes every bound again, and gives the verdict only if all that the file states follows.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from decimal import ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from reach.deadline import Deadline
from reach.errors import InputError
from reach.pool import spread
from stlset.logic.text import parse_terse
from stlset.outcome import Bounds, Outcome, Verdict
from synth.answers.exploration import Exploration
from synth.answers.result import Result
from synth.calls.options import Progress
from synth.calls.parameters import complete
from synth.formats.atomic import write_atomically
from synth.formats.document import with_formulas
from synth.formats.numbers import outward, quantity, to_json
from synth.formats.outputs import check_output
from synth.formats.parameters import read_record
from synth.formats.source import MAX_BYTES, Source, read_text
from synth.loading import Problem
from synth.problem.tolerance import tolerance_box

KIND, FORMAT = "stlsynth certificate", 2
_SLACK = 0.02  # by which stated bounds are widened, since another machine may take other steps
_BATCH = 64  # jobs between two reports of progress
_VERDICTS = Verdict.PROVED, Verdict.REFUTED, Verdict.INFEASIBLE
_PAVED = "paved"
_SHAPE = {"problem": dict, "parameters": dict, "requirements": dict, "attempts": list, "plan": dict}
_ADVICE = "Save the certificate again with --certificate."


def save(result: Result | Exploration, path: str | Path) -> None:
    """Write a certificate, from which `synth.check` repeats the proof.

    Args:
        result: An exploration, or a result that is proved, refuted or infeasible.
        path: The JSON file to write.

    Examples:
        >>> synth.certificates.save(synth.verify(synth.example("infusion"), {"infusion": 4}), "proof.json")
        >>> print(synth.check("proof.json").verdict)
        refuted
    """
    steps = result.survey.plan if isinstance(result, Exploration) else result.outcome.plan
    if result.verdict == Verdict.UNKNOWN or not steps:
        raise InputError(f"{path} is not written: the result holds no proof.")
    check_output(Path(path), "certificate", result.problem.files)
    numbers: dict[str, int] = {}
    plan = _with_attempts(steps, lambda a: numbers.setdefault(json.dumps(a), len(numbers)))
    record = {
        "kind": KIND,
        "format": FORMAT,
        **_stated(result),
        "problem": _without_observations(result.problem.document),
        "attempts": list(map(json.loads, numbers)),
        "plan": plan,
    }
    for each in plan, _without_steps(plan):
        lines = ",\n".join(f'"{key}": {to_json(value)}' for key, value in (record | {"plan": each}).items())
        if len(lines) <= MAX_BYTES - 10:
            break
    else:
        raise InputError(f"{path} is not written: it would pass {MAX_BYTES // 10**6} MB. Try a larger --gap.")
    write_atomically(Path(path), f"{{\n{lines}\n}}\n".encode())


def _stated(result: Result | Exploration) -> dict[str, Any]:
    if isinstance(result, Exploration):
        lower, upper = result.share
        slack = _SLACK * (upper - lower) + 1e-9
        share = [Decimal(f"{end:.10f}") for end in (max(lower - slack, 0), min(upper + slack, 1))]
        return {"verdict": _PAVED, "share": share, "requirements": {}, "parameters": result.parameters}
    return {
        "verdict": str(result.verdict),
        "robustness": _widened(result.robustness),
        "requirements": {label: _widened(bounds) for label, bounds in result.requirements.items()},
        "parameters": {} if result.verdict == Verdict.INFEASIBLE else result.parameters,
        "tolerance": result.extras.get("tolerance"),
    }


def check(
    path: str | Path, *, deadline: Deadline | None = None, progress: Progress = None
) -> Result | Exploration:
    """Repeat a saved proof. The result is `unknown` unless the file's verdict and all its bounds follow."""
    source, deadline = Source(Path(path)), deadline or Deadline()
    if Path(path).suffix.lower() == ".toml" and not read_text(Path(path)).lstrip().startswith("{"):
        raise InputError(f"{path}: This is a problem, not a certificate. Prove it with `stlsynth verify`.")
    record = read_record(Path(path))
    with source.locating():
        _check_shape(record)
        if record["verdict"] == _PAVED:
            return _check_paving(record, Problem(source, **_sections(record)), deadline, progress)
        verdict, share = Verdict(record["verdict"]), _share(record.get("tolerance"))
        stated = {None: record.get("robustness"), **record["requirements"]}
        bounds = {label: _bounds(ends) for label, ends in stated.items()}
        problem, plan = Problem(source, **_sections(record)), _plan(record)
        problem.require_spec()
        problem.require_weights()
        from stlset.core.paving import repeat_infeasible
        from stlset.core.plan import repeat
        from stlset.crosscheck import cross_checked, cross_checked_infeasible

        jobs = partial(_in_batches, progress)
        if verdict == Verdict.INFEASIBLE:
            if record["parameters"] or share is not None:
                raise InputError(f"A proof that no parameters work has none, and no tolerance. {_ADVICE}")
            values, warnings = {}, []
            follow = partial(repeat_infeasible, problem.claims, problem.parameters)
            compare = partial(cross_checked_infeasible, problem.claims, problem.parameters)
        else:
            values = complete(problem, record["parameters"])
            warnings = [*problem.bound(values)[1], *problem.out_of_range(values)]
            box = values if share is None else tolerance_box(problem, values, share)
            claims = [claim.bind(box) for claim in problem.claims]
            follow, compare = partial(repeat, claims), partial(cross_checked, claims)
        outcome = follow(plan, jobs, deadline)
        # The same steps with other trial boxes give slightly other bounds, which a thin margin may notice.
        if any(_shortfalls(outcome, verdict, bounds)) and (free := _without_steps(plan)) != plan:
            again = follow(free, jobs, deadline)
            outcome = outcome if any(_shortfalls(again, verdict, bounds)) else again
    if shortfall := next(_shortfalls(outcome, verdict, bounds), None):
        reason = f"The certificate does not hold: {shortfall}. Prove the problem again."
        if deadline.passed:
            reason = f"{deadline.cause} before the proof was repeated. Allow more time."
        outcome = replace(outcome, verdict=Verdict.UNKNOWN, reason=reason)
    outcome = compare(outcome, deadline)
    extras = {} if share is None else {"tolerance": share}
    return Result(replace(outcome, warnings=warnings), values, problem, extras)


def _check_paving(
    record: Mapping[str, Any], problem: Problem, deadline: Deadline, progress: Progress
) -> Exploration:
    """It is `complete` only if the stated share follows."""
    from stlset.core.paving import repeat, whole_of
    from stlset.exploring import surveyed
    from synth.calls.exploration import population

    if record["requirements"]:
        raise InputError(f"A paving states no margins. {_ADVICE}")
    (lower, upper), (fixed, claims, drawn) = (
        _bounds(record.get("share")),
        population(problem, record["parameters"]),
    )
    plan = _plan(record)
    paving = repeat(claims, whole_of(drawn, plan), plan, partial(_in_batches, progress), deadline)
    found = Exploration(surveyed(claims, drawn, paving, deadline), 1.0, fixed, problem)
    if lower <= found.survey.region.share[0] <= found.survey.region.share[1] <= upper:
        return found
    why = f"The certificate does not hold: it states a share in [{lower:g}, {upper:g}]. Explore it again."
    if deadline.passed:
        why = f"{deadline.cause} before the proof was repeated. Allow more time."
    return replace(found, width=-1.0, why_wide=why)


def _shortfalls(found: Outcome, verdict: Verdict, stated: Mapping[str | None, tuple]) -> Iterator[str]:
    if found.verdict != verdict:
        yield (
            f"it states '{verdict}', but its plan gives '{found.verdict}', "
            f"with robustness in {outward(found.robustness)}"
        )
    for label, (lower, upper) in stated.items():
        what = "the robustness" if label is None else f"the margin of {label!r}"
        proved = found.robustness if label is None else found.requirements.get(label)
        if proved is None:
            yield f"it states {what}, of which its plan proves nothing"
        elif not lower <= proved[0] <= proved[1] <= upper:
            yield (
                f"its plan gives '{verdict}', but with {what} in {outward(proved, 6)}, "
                f"not in the stated [{float(lower):g}, {float(upper):g}]"
            )


def _widened(bounds: Bounds) -> list[Decimal | None]:
    """Short decimals around the bounds, with the same signs."""
    width = bounds[1] - bounds[0] if math.isfinite(bounds[1] - bounds[0]) else 0.0

    def below(end: float) -> Decimal:
        wider = end - _SLACK * max(abs(end), width)
        return Context(3, ROUND_FLOOR).create_decimal(max(wider, end / 2) if end >= 0 else wider)

    return [end if abs(end) < 1e300 else None for end in (below(bounds[0]), -below(-bounds[1]))]


def _check_shape(record: Mapping[str, Any]) -> None:
    if record.get("kind") != KIND or type(record.get("format")) is not int or record["format"] < 1:
        raise InputError("This is not a certificate. Save one with --certificate FILE.")
    if record["format"] > FORMAT:
        raise InputError("A newer stlsynth wrote this certificate. Upgrade to check it.")
    damaged = [key for key, kind in _SHAPE.items() if not isinstance(record.get(key), kind)]
    if damaged := damaged + ["verdict"] * (record.get("verdict") not in (*_VERDICTS, _PAVED)):
        raise InputError(f"Its '{damaged[0]}' is missing or damaged. {_ADVICE}")
    stated = {"share"} if record["verdict"] == _PAVED else {"robustness", "tolerance"}
    if strange := record.keys() - {"kind", "format", "verdict", *stated, *_SHAPE}:
        raise InputError(f"It states {min(strange)!r}, which cannot be checked. {_ADVICE}")
    if _names_file(record["problem"], "neural", None, "file"):
        raise InputError(f"Its problem names an ONNX file in place of the weights. {_ADVICE}")
    if any(key.lower() in ("model", "petab") for key in record["problem"]):
        raise InputError(f"Its problem names a model file in place of the equations. {_ADVICE}")


def _names_file(data: Any, *path: str | None) -> bool:
    """Whether these keys lead to an entry. None stands for any key."""
    entries = data.items() if isinstance(data, dict) else ()
    return not path or any(path[0] in (None, k.lower()) and _names_file(v, *path[1:]) for k, v in entries)


def _bounds(ends: Any) -> tuple[Decimal, Decimal]:
    if not (isinstance(ends, list) and len(ends) == 2 and set(map(type, ends)) <= {int, Decimal, type(None)}):
        raise InputError(f"Its bounds are not pairs of numbers. {_ADVICE}")
    lower, upper = ends
    return Decimal("-inf" if lower is None else lower), Decimal("inf" if upper is None else upper)


def _share(tolerance: Any) -> Fraction | None:
    share = None if tolerance is None else quantity(tolerance)
    if share is not None and not 0 <= share < 1:
        raise InputError(f"Its tolerance is not a share from 0 to below 1. {_ADVICE}")
    return share


def _sections(record: Mapping[str, Any]) -> dict[str, Any]:
    sections = _without_observations(record["problem"])
    if record["format"] == 1:  # which wrote `(always p) and q` without its parentheses
        return with_formulas(sections, lambda text: parse_terse(text) if isinstance(text, str) else text)
    return sections


def _without_observations(layer: Any) -> Any:
    """No proof reads them, and a certificate must not make us open another file."""
    if not isinstance(layer, dict):
        return layer
    kept = {key: value for key, value in layer.items() if key.lower() != "observations"}
    for key, value in kept.items():
        if key.lower() == "scenarios" and isinstance(value, dict):
            kept[key] = {name: _without_observations(scenario) for name, scenario in value.items()}
    return kept


def _with_attempts(part: Any, convert: Callable[[Any], Any]) -> Any:
    """A plan with each attempt converted. Many cells share one, so a file lists each once, and numbers it."""
    if isinstance(part, list):
        return [_with_attempts(item, convert) for item in part]
    if not isinstance(part, dict):
        return part
    if isinstance(part.get("attempts"), list):
        return part | {"attempts": list(map(convert, part["attempts"]))}
    if "attempt" in part:
        return part | {"attempt": convert(part["attempt"])}
    return {key: _with_attempts(value, convert) for key, value in part.items()}


def _without_steps(part: Any) -> Any:
    if isinstance(part, dict):
        kept = {key: value for key, value in part.items() if key != "steps"}
        return {
            key: value if key in ("values", "disturbances") else _without_steps(value)
            for key, value in kept.items()
        }
    return list(map(_without_steps, part)) if isinstance(part, list) else part


def _plan(record: Mapping[str, Any]) -> dict[str, Any]:
    try:
        attempts = dict(enumerate(json.loads(json.dumps(record["attempts"], default=float))))
        return _with_attempts(record["plan"], attempts.__getitem__)
    except (KeyError, TypeError, RecursionError):
        raise InputError(f"Its plan does not match its list of attempts. {_ADVICE}") from None


def _in_batches(progress: Progress, function: Callable[..., Any], jobs: Iterable[tuple]) -> list[Any]:
    jobs, results = list(jobs), []
    for done in range(0, len(jobs), _BATCH):
        if progress:
            progress(f"Checking: {done} of {len(jobs)} cells and runs")
        results += spread(function, jobs[done : done + _BATCH])
    return results
