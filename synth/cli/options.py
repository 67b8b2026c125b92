"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ProblemFile = Annotated[Path, Argument(metavar="PROBLEM", help="A problem file (TOML).")]
ProblemOrModel = Annotated[
    Path, Argument(metavar="PROBLEM", help="A problem file, or an SBML or Antimony model.")
]
Parameters = Annotated[
    Path | None, Option(metavar="FILE", help="A result, or any JSON with a `parameters` object.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="One value. Repeat it for more; it overrides FILE."),
]
Horizon = Annotated[str | None, Option(metavar="T", help="Run for this long instead.")]
Scenario = Annotated[str | None, Option(metavar="NAME", help="Take this scenario, not the problem itself.")]
Gap = Annotated[float, Option(metavar="SHARE", help="Tighten until upper - lower <= SHARE * |upper|.")]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same answer.")]
Method = Annotated[str, Option(metavar="NAME", help="`default`, or `paper` for the published settings.")]
TimeLimit = Annotated[float | None, Option(metavar="SECONDS", help="Stop then, with the best answer so far.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Keep the result here, and resume from here.")]
StartFrom = Annotated[Path | None, Option(metavar="FILE", help="Begin with an earlier result.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of a report.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Write one self-contained page with figures.")
]
Certificate = Annotated[Path | None, Option(metavar="FILE", help="Save the proof, for `stlsynth check`.")]
Export = Annotated[
    Path | None, Option(metavar="FILE.xml", help="Write the model with its parameters as SBML.")
]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Spread the work over a trusted Dask cluster.")
]
