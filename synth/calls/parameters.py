"""The values that a call is given for a problem's parameters."""

import os
from fractions import Fraction
from pathlib import Path
from typing import Any

from reach.errors import InputError, suggestion
from synth.answers.result import Result
from synth.formats.parameters import flattened, read_networks, read_parameters
from synth.loading import Problem


def with_trained(problem: Problem, given: Any) -> Problem:
    """The problem with the neural networks that a Result, or its file, holds for it."""
    if not problem.trained_networks:
        return problem
    found = {}
    if isinstance(given, Result):
        found = {key: given.neural[key] for key in given.problem.trained_networks}
    elif isinstance(given, str | os.PathLike):
        found = read_networks(Path(given))
    found = {key: network for key, network in found.items() if key in problem.trained_networks}
    return problem.with_networks(found) if found else problem


def complete(problem: Problem, given: Any) -> dict[str, Fraction]:
    """A value for each of the problem's parameters, from a dict, a pytree, a Result or a file's path."""
    if isinstance(given, Result):
        values = given.parameters
    elif isinstance(given, str | os.PathLike):
        values = read_parameters(Path(given))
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
                raise InputError(f"'{key}' is given a value, but is not a parameter.{hint}", ("parameters",))
        if missing:
            listed = ", ".join(missing[:8]) + ", ..." * (len(missing) > 8)
            raise InputError(
                f"No value is given for {listed}. Use --set {missing[0]}=VALUE or --parameters FILE, "
                "or let `stlsynth solve` find values.",
                ("parameters", missing[0]),
            )
    return {key: values[key] for key in problem.parameters}
