"""The commands. Each is one call of the library."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import synth
from reach.errors import InputError
from synth.cli import jobs, output
from synth.cli import options as o

app = Typer(
    help="Learn the parameters of nonlinear ODEs from Signal Temporal Logic, and prove them.",
    epilog="\b\nStart with:\n  stlsynth example laub_loomis > problem.toml\n  stlsynth solve problem.toml\n\n"
    "Exit codes: 0 proved, 1 refuted or infeasible, 2 bad input, 3 unknown.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"stlsynth {version('stlsynth')}")
        sys.exit(0)


@app.callback()
def _common(
    version: Annotated[
        bool, Option("--version", callback=_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def solve(
    problem: o.ProblemFile,
    out: o.Out = None,
    start_from: o.StartFrom = None,
    method: o.Method = "default",
    gap: o.Gap = 0.02,
    seed: o.Seed = 0,
    time_limit: o.TimeLimit = None,
    report: o.Report = None,
    certificate: o.Certificate = None,
    export: o.Export = None,
    cluster: o.Cluster = None,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Find parameters and prove them."""
    from synth.files.run_folder import SOLVE_RESULTS

    jobs.Job([problem, start_from], json, quiet, time_limit, cluster).run(
        lambda: [synth.load(problem)],
        partial(synth.solve, seed=seed, method=method, gap=gap, out=out, start_from=start_from),
        report=report,
        certificate=certificate,
        export=export,
        out=out,
        results=SOLVE_RESULTS,
    )


@app.command()
def verify(
    problem: o.ProblemFile,
    parameters: o.Parameters = None,
    settings: o.Settings = None,
    tolerance: Annotated[
        str | None,
        Option(metavar="5%|max", help="Let every parameter be off by this much, or find the most."),
    ] = None,
    gap: o.Gap = 0.1,
    seed: o.Seed = 0,
    time_limit: o.TimeLimit = None,
    report: o.Report = None,
    certificate: o.Certificate = None,
    export: o.Export = None,
    cluster: o.Cluster = None,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Prove or refute given parameters."""
    jobs.Job([problem, parameters], json, quiet, time_limit, cluster).run(
        lambda: [synth.load(problem), jobs.given(parameters, settings)],
        partial(synth.verify, gap=gap, tolerance=tolerance, seed=seed),
        report=report,
        certificate=certificate,
        export=export,
    )


@app.command()
def discover(
    problem: o.ProblemFile,
    out: o.Out = None,
    start_from: o.StartFrom = None,
    method: o.Method = "default",
    gap: o.Gap = 0.02,
    seed: o.Seed = 0,
    time_limit: o.TimeLimit = None,
    report: o.Report = None,
    certificate: o.Certificate = None,
    export: o.Export = None,
    cluster: o.Cluster = None,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Find a regulatory network and its rates, and prove them."""
    from synth.files.run_folder import DISCOVER_RESULTS

    jobs.Job([problem, start_from], json, quiet, time_limit, cluster).run(
        lambda: [synth.load(problem)],
        partial(synth.discover, seed=seed, method=method, gap=gap, out=out, start_from=start_from),
        report=report,
        certificate=certificate,
        export=export,
        out=out,
        results=DISCOVER_RESULTS,
    )


@app.command()
def check(
    certificate: Annotated[Path, Argument(help="A file that --certificate saved.")],
    time_limit: o.TimeLimit = None,
    cluster: o.Cluster = None,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Repeat a saved proof without any search."""
    jobs.Job([certificate], json, quiet, time_limit, cluster).run(lambda: [certificate], synth.check)


@app.command()
def reach(
    problem: o.ProblemOrModel,
    parameters: o.Parameters = None,
    settings: o.Settings = None,
    scenario: o.Scenario = None,
    horizon: o.Horizon = None,
    gap: Annotated[
        float, Option(metavar="SHARE", help="Aim for widths this close to the sampled ones.")
    ] = 0.1,
    seed: Annotated[int, Option(metavar="N", help="Chooses the runs that a report draws.")] = 0,
    time_limit: o.TimeLimit = None,
    report: o.Report = None,
    cluster: o.Cluster = None,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Enclose every run up to the horizon."""
    jobs.Job([problem, parameters], json, quiet, time_limit, cluster).run(
        lambda: jobs.explored(problem, horizon, parameters, settings),
        partial(synth.reach, scenario=scenario, horizon=horizon, gap=gap),
        report=report,
        seed=seed,
    )


@app.command()
def simulate(
    problem: o.ProblemOrModel,
    parameters: o.Parameters = None,
    settings: o.Settings = None,
    scenario: o.Scenario = None,
    horizon: o.Horizon = None,
    points: Annotated[int, Option(metavar="N", help="Rows, evenly spaced from 0 to the horizon.")] = 201,
    column: Annotated[
        list[str] | None, Option(metavar="EXPRESSION", help="A column to print. Repeat it for more.")
    ] = None,
    time_limit: o.TimeLimit = None,
    quiet: o.Quiet = False,
) -> None:
    """Print the central run as CSV."""
    from synth.calls.options import deadline_of
    from synth.cli.progress import showing_progress

    deadline, stop = deadline_of(time_limit), None
    with showing_progress(quiet):
        loaded = jobs.explored(problem, horizon, parameters, settings)
        from reach.simulation.accurate import SimulationError

        try:
            table = synth.simulate(
                *loaded,
                horizon=horizon,
                points=points,
                columns=column,
                scenario=scenario,
                time_limit=deadline,
            )
        except SimulationError as error:
            reached = error.values["time"] <= error.time
            stop, table = error, {key: rows[reached] for key, rows in error.values.items()}
    # Rows that go to the terminal are their own progress.
    with showing_progress(quiet or sys.stdout.isatty()):
        sys.stdout.writelines(output.csv_text(table))
    if stop:
        print(stop, file=sys.stderr)
        sys.exit(output.Exit.UNKNOWN)


@app.command()
def monitor(
    formula: Annotated[str, Argument(help='In quotes, such as "always (x <= 1)".')],
    trace: Annotated[Path, Argument(help="A CSV file with a time column.")],
    hold: Annotated[bool, Option("--hold", help="Signals keep their last value after the trace.")] = False,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="A constant of the formula.")
    ] = None,
    signal: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Write bounds on the robustness at every instant.")
    ] = None,
    report: o.Report = None,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Score a recorded trace."""

    def read() -> list[object]:
        # Scoring has no best answer so far, so it is done here, where Ctrl-C aborts.
        constants, over_time = jobs.given(None, settings), bool(signal or report)
        return [synth.monitor(formula, trace, hold=hold, constants=constants, over_time=over_time)]

    jobs.Job([trace], json, quiet).run(read, lambda scored, **_: scored, report=report, signal=signal)


@app.command()
def example(name: Annotated[str | None, Argument(help="Leave it out to list them.")] = None) -> None:
    """Print an example problem to start from."""
    from synth.files import examples

    if name:
        sys.stdout.write(examples.example(name).read_text(encoding="utf-8"))
        return
    for key, path in examples.examples().items():
        print(f"{key:22}{path.read_text(encoding='utf-8').splitlines()[0].lstrip('# ')}")


@app.command()
def init(
    model: Annotated[Path, Argument(help="An SBML or Antimony file.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write this new file instead of printing.")
    ] = None,
) -> None:
    """Write a commented problem file for a model, ready to edit."""
    from synth.files.atomic import write_atomically
    from synth.sbml import template

    if out and out.exists():
        raise InputError(
            f"{out}: The file exists, and may hold your edits. Remove it, or choose another name."
        )
    text = template(model, out.parent if out else ".")
    if out:
        write_atomically(out, text.encode())
    else:
        sys.stdout.write(text)
