"""The values that a call is given for a problem's parameters."""

import os
from collections.abc import Mapping
from fractions import Fraction
from numbers import Real
from pathlib import Path
from typing import Any

from reach.errors import InputError, suggestion
from synth.answers.result import Result
from synth.formats.parameters import flattened, read_parameters
from synth.loading import Problem
from synth.loading.trained import read_trained


def with_trained(problem: Problem, given: Any) -> Problem:
    """The problem with the neural networks and arrays that a Result, its file or a dict holds for it."""
    if not (problem.trained_networks or problem.arrays):
        return problem
    networks, arrays = {}, {}
    if isinstance(given, Result):
        networks, arrays = {key: given.neural[key] for key in given.problem.trained_networks}, given.arrays
    elif isinstance(given, str | os.PathLike):
        networks, arrays = read_trained(Path(given), problem.arrays)
    elif isinstance(given, Mapping):
        arrays = dict(given)
    problem = problem.with_networks({k: v for k, v in networks.items() if k in problem.trained_networks})
    arrays = {key: tree for key, tree in arrays.items() if key in problem.arrays}
    return problem.changed(parameters=arrays) if arrays else problem


def complete(problem: Problem, given: Any) -> dict[str, Fraction]:
    """A value for each of the problem's parameters, from a dict, a pytree, a Result or a file's path."""
    if isinstance(given, Result):
        values = given.parameters
    elif isinstance(given, str | os.PathLike):
        values = read_parameters(Path(given))
    elif isinstance(given, Mapping) and problem.arrays:
        values = flattened({key: value for key, value in given.items() if key not in problem.arrays})
    else:
        values = flattened({} if given is None else given)
    missing = [key for key in problem.parameters if key not in values]
    with problem.locating():
        for key in values:
            if key not in problem.parameters:
                hint = (
                    suggestion(key, missing or problem.parameters)
                    or " Add it to [parameters], or leave it out."
                )
                if isinstance(given, Real | list | tuple):
                    hint = f" Give the values in a dict with the keys {list(problem.parameters)[:8]}."
                raise InputError(f"'{key}' is given a value, but is not a parameter.{hint}", ("parameters",))
        if missing:
            listed = ", ".join(missing[:8]) + ", ..." * (len(missing) > 8)
            raise InputError(
                f"No value is given for {listed}. Use --set {missing[0]}=VALUE or --parameters FILE, "
                "or let `stlsynth solve` find values.",
                ("parameters", missing[0]),
            )
    return {key: values[key] for key in problem.parameters}
