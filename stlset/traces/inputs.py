"""What every kind of trace checks first: its time stamps, its names and the formula's windows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from reach.errors import InputError, suggestion
from reach.expression import PI, Expr, floats, names, number, walk
from reach.expression.text import is_mode_test
from stlset.logic.formula import Formula, Predicate, Temporal, Window


def stamps(times: Any) -> np.ndarray:
    """The times as a NumPy array. They may repeat, at a jump, but not decrease."""
    try:
        times = np.asarray(times)
    except TypeError:
        raise InputError(
            "The times must be known when compiling. Close over a NumPy array of them."
        ) from None
    if times.ndim != 1 or not times.size or times.dtype.kind not in "iuf":
        raise InputError("The times must be a flat list of numbers, with at least one.")
    if not np.isfinite(times).all():
        raise InputError(f"The time of sample {np.isfinite(times).argmin() + 1} is not a finite number.")
    if times.dtype.kind in "iu" and ((np.diff(times.astype(float)) == 0) & (np.diff(times) != 0)).any():
        raise InputError("Some times differ only beyond their 15th digit. Subtract the first from all.")
    wrong = times[1:] < times[:-1]
    if wrong.any():
        i = wrong.argmax() + 1
        raise InputError(
            f"The times must increase, but sample {i + 1} is at {times[i]} after {times[i - 1]}."
        )
    return times


def refuse_modes(formula: Formula) -> None:
    if test := next(filter(is_mode_test, walk(formula.expressions())), None):
        raise InputError(f"A trace has no modes. In place of {test}, compare a signal: heater >= 0.5.")


def used(formula: Formula, signals: Mapping[str, Any], count: int) -> dict[str, Any]:
    """The signals that the predicates name. Each has `count` samples on its last axis, or is constant."""
    margins = [part.margin for part in formula.subformulas() if isinstance(part, Predicate)]
    refuse_modes(formula)
    if "pi" in signals and PI in walk(margins):
        raise InputError("In a formula, pi is 3.14159..., but a signal is called pi too. Rename the signal.")
    found = {}
    for key in names(*margins):
        if key in signals:
            if np.ma.is_masked(signals[key]) or np.iscomplexobj(signals[key]):
                raise InputError(f"'{key}' has masked or complex values. Give a real number for each time.")
            found[key] = signals[key] if hasattr(signals[key], "at") else np.asarray(signals[key])
        elif key != "t":
            known = [str(other) for other in signals]
            hint = suggestion(key, known) or f" There are: {', '.join(known[:20]) or 'none'}."
            raise InputError(f"There is no signal '{key}'.{hint}")
    for key, samples in found.items():
        if np.shape(samples)[-1:] not in ((), (1,), (count,)):
            shape = np.shape(samples)
            raise InputError(f"'{key}' has shape {shape}, but its last axis must hold the {count} times.")
    return found


def with_fixed_times(formula: Formula, signals: Mapping[str, Any]) -> Formula:
    """The formula with numbers for its window ends and at() times. They may name scalars of `signals`."""

    def fixed(time: Expr) -> Expr:
        if time.is_number:
            return time
        try:
            (value,) = floats.values([time], {key: float(signals[key]) for key in names(time)})
        except (KeyError, TypeError):
            raise InputError(f"The time '{time}' must be one fixed number. Write its value.") from None
        return number(value)

    def pinned(root: Expr) -> Expr:
        done: dict[Expr, Expr] = {}
        for node in walk([root]):
            args = tuple(done[a] for a in node.args)
            done[node] = Expr(node.op, (args[0], fixed(args[1])) if node.op == "at" else args, node.value)
        return done[root]

    if isinstance(formula, Predicate):
        return Predicate(pinned(formula.small), pinned(formula.large), formula.strict)
    changes: dict[str, Any] = {
        "operands": tuple(with_fixed_times(part, signals) for part in formula.operands)
    }
    if isinstance(formula, Temporal) and formula.window:
        changes["window"] = Window(*map(fixed, formula.window))
    return replace(formula, **changes)  # type: ignore[type-var]
