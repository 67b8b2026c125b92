"""A commented problem file to start from, for `stlsynth init`."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from reach.expression import Expr, expression
from synth.problem.sections import mentioned
from synth.sbml.reader import read_equations


def template(path: str | os.PathLike[str], folder: str | os.PathLike[str] = ".") -> str:
    """Start a problem file for a model, as `stlsynth init` does.

    Args:
        path: An SBML or Antimony file.
        folder: Where the problem file is to be saved, since it names the model relative to itself.

    Returns:
        Commented TOML that lists what the model has. It lacks only a requirement.

    Examples:
        >>> with open("decay.ant", "w") as file:
        ...     print("S -> ; k*S; S = 1; k = 0.5", file=file)
        >>> 'model = "decay.ant"' in synth.sbml.template("decay.ant")
        True
    """
    equations = read_equations(Path(path), {})
    model, labels = equations.sections(), equations.model.labels
    starts, constants = model["initial"], model["constants"]
    declared = {"t", *constants, *model["definitions"], *model["dynamics"], *model["inputs"]}
    missing = dict.fromkeys(sorted(mentioned(model) - declared))

    def rows(table: Mapping[str, Expr | None]) -> Iterator[str]:
        for key, value in table.items():
            note = (
                "the model gives no value: fill one in" if value is None else _one_line(labels.get(key, ""))
            )
            row = f"# {key} = {'?' if value is None else _value(value)}"
            yield f"{row:<38}  # {note}" if note else row

    watched = next(iter([*model["dynamics"], *model["definitions"], *model["inputs"]]))
    rates = (
        k
        for k, v in constants.items()
        if v.is_number and v.value > 0 and k not in equations.model.compartments
    )
    rate = next((key for key in rates if key not in equations.model.species), None)
    location = Path(path) if Path(path).is_absolute() else Path(os.path.relpath(path, folder))
    title = _one_line(equations.model.title).removeprefix("__main") or _one_line(location.name)
    lines = [
        f"# A problem on the model {title}.",
        "# The comments show its own values. To change one, remove the # in front of it.",
        f"model = {json.dumps(location.as_posix(), ensure_ascii=False)}",
        "horizon = 100  # how long runs last, in the model's unit of time",
        "",
        "[spec]  # what every run must do: write at least one requirement",
        f'# bounded = "always ({watched} <= 10)"',
        f'# settles = "eventually[0,50] always (abs({watched} - 1) <= 0.1)"',
        "",
        "[parameters]  # what `stlsynth solve` is to find: names from [constants], each with a range",
        *([f"# {rate} = [{_value(constants[rate] / 10)}, {_value(constants[rate] * 10)}]"] if rate else []),
        "",
        "[initial]  # a number, or a range such as [0.9, 1.1] for an uncertain start",
        *rows({key: starts.get(key) for key in model["dynamics"]}),
        "",
        "[constants]  # a number, or a range: unknown, but fixed during a run",
        *rows(missing | constants | {key: equations.constants[key] for key in equations.pinned}),
    ]
    if model["inputs"]:
        lines += ["", "[inputs]  # set by the model's events: each value holds from its time on"]
        for key, signal in model["inputs"].items():
            times, values = (", ".join(map(_value, signal[part])) for part in ("times", "values"))
            lines.append(f"# {key} = {{ times = [{times}], values = [{values}] }}")
    if model["definitions"]:
        lines += ["", "[definitions]  # computed by the model's rules; requirements may use them too"]
        lines += rows(model["definitions"])
    return "\n".join(lines) + "\n"


def _value(value: object) -> str:
    text = repr(expression(value))
    return text if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?", text) else f'"{text}"'


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:100]
