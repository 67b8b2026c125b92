"""The arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click


def option(*names: str, shown: str, help: str, **more: Any) -> Callable[[Any], Any]:
    """An option with a value, which the help calls `shown`."""
    return click.option(*names, metavar=shown, help=help, show_default="default" in more, **more)


def gap(
    default: float, help: str = "Tighten until upper - lower <= SHARE * |upper|."
) -> Callable[[Any], Any]:
    return option("--gap", shown="SHARE", default=default, help=help)


def seed(help: str = "The same seed gives the same answer.") -> Callable[[Any], Any]:
    return option("--seed", shown="N", default=0, help=help)


def settings(help: str = "One value. Repeat it for more; it overrides FILE.") -> Callable[[Any], Any]:
    return option("--set", "settings", shown="NAME=VALUE", multiple=True, help=help)


def together(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


problem = click.argument("problem", type=Path)
parameters = option(
    "--parameters", shown="FILE", type=Path, help="A result, or any JSON with a `parameters` object."
)
time_limit = option(
    "--time-limit", shown="SECONDS", type=float, help="Stop then, with the best answer so far."
)
report = option("--report", shown="FILE.html", type=Path, help="Write one self-contained page with figures.")
certificate = option("--certificate", shown="FILE", type=Path, help="Save the proof, for `stlsynth check`.")
json = click.option("--json", is_flag=True, help="Print one JSON object instead of a report.")
quiet = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")

job = together(
    time_limit,
    option("--cluster", shown="ADDRESS", help="Spread the work over a trusted Dask cluster."),
    json,
    quiet,
)
result_files = together(
    report,
    certificate,
    option("--export", shown="FILE.xml", type=Path, help="Write the model with its parameters as SBML."),
)
search = together(
    problem,
    option("--out", shown="DIR", type=Path, help="Keep the result here, and resume from here."),
    option("--start-from", shown="FILE", type=Path, help="Begin with an earlier result."),
    option(
        "--method", shown="NAME", default="default", help="`default`, or `paper` for the published settings."
    ),
    gap(0.02),
    seed(),
    result_files,
    job,
)
runs = together(
    problem,
    parameters,
    settings(),
    option("--scenario", shown="NAME", help="Take this scenario, not the problem itself."),
    option("--horizon", shown="T", help="Run for this long instead."),
)
