"""The commands. Each is one call of the library."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

import synth
from reach.errors import InputError
from synth.cli import jobs, output
from synth.cli import options as o


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    epilog="\b\nStart with:\n  stlsynth example infusion > problem.toml\n  stlsynth solve problem.toml\n\n"
    "Exit codes: 0 proved or fitted, 1 refuted or infeasible, 2 bad input, 3 unknown.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="stlsynth", message="stlsynth %(version)s")
def app() -> None:
    """Learn the parameters of nonlinear ODEs from Signal Temporal Logic, and prove them."""


@app.command()
@o.search
def solve(**options: Any) -> None:
    """Find parameters and prove them, or fit them to measurements.

    PROBLEM is a problem file (TOML), or a PEtab problem (YAML).
    """
    from synth.formats.run_folder import SOLVE_RESULTS

    _search(synth.solve, SOLVE_RESULTS, **options)


@app.command()
@o.problem
@o.parameters
@o.settings()
@o.option("--tolerance", shown="5%|max", help="Let every parameter be off by this much, or find the most.")
@o.gap(0.1)
@o.seed()
@o.result_files
@o.job
def verify(
    problem: Path,
    parameters: Path | None,
    settings: Sequence[str],
    tolerance: str | None,
    gap: float,
    seed: int,
    **options: Any,
) -> None:
    """Prove or refute given parameters.

    PROBLEM is a problem file (TOML).
    """
    jobs.run(
        [problem, parameters],
        lambda: [jobs.loaded(problem, parameters), jobs.given(parameters, settings)],
        partial(synth.verify, gap=gap, tolerance=tolerance, seed=seed),
        **options,
    )


@app.command()
@o.search
def discover(**options: Any) -> None:
    """Find a regulatory network and its rates, and prove them.

    PROBLEM is a problem file (TOML) with a [network].
    """
    from synth.formats.run_folder import DISCOVER_RESULTS

    _search(synth.discover, DISCOVER_RESULTS, **options)


def _search(
    call: Callable[..., Any],
    results: Sequence[str],
    problem: Path,
    start_from: Path | None,
    method: str,
    gap: float,
    seed: int,
    **options: Any,
) -> None:
    call = partial(call, seed=seed, method=method, gap=gap, out=options["out"], start_from=start_from)
    jobs.run([problem, start_from], lambda: [synth.load(problem)], call, results=results, **options)


@app.command()
@o.problem
@o.parameters
@o.settings("Fix one parameter. Repeat it for more; it overrides FILE.")
@o.option("--width", shown="SHARE", default=0.01, help="Bound the share this closely.")
@o.seed()
@o.report
@o.certificate
@o.job
def explore(
    problem: Path, parameters: Path | None, settings: Sequence[str], width: float, seed: int, **options: Any
) -> None:
    """Prove which parameters work, and for what share of a population.

    PROBLEM is a problem file (TOML). Parameters are drawn uniformly from their ranges.
    """
    jobs.run(
        [problem, parameters],
        lambda: [jobs.loaded(problem, parameters), jobs.given(parameters, settings)],
        partial(synth.explore, width=width, seed=seed),
        **options,
    )


@app.command()
@click.argument("certificate", type=Path)
@o.job
def check(certificate: Path, **options: Any) -> None:
    """Repeat a saved proof without any search.

    CERTIFICATE is a file that --certificate saved.
    """
    jobs.run([certificate], lambda: [certificate], synth.check, **options)


@app.command()
@o.runs
@o.gap(0.1, "Aim for widths this close to the sampled ones.")
@o.seed("Chooses the runs that a report draws.")
@o.report
@o.job
def reach(
    problem: Path,
    parameters: Path | None,
    settings: Sequence[str],
    scenario: str | None,
    horizon: str | None,
    gap: float,
    **options: Any,
) -> None:
    """Enclose every run up to the horizon.

    PROBLEM is a problem file, or an SBML or Antimony model.
    """
    jobs.run(
        [problem, parameters],
        lambda: jobs.with_settings(problem, horizon, parameters, settings),
        partial(synth.reach, scenario=scenario, horizon=horizon, gap=gap),
        **options,
    )


@app.command()
@o.runs
@o.option("--points", shown="N", default=201, help="Rows, evenly spaced from 0 to the horizon.")
@o.option(
    "--column", "columns", shown="EXPRESSION", multiple=True, help="A column to print. Repeat it for more."
)
@click.option("--jumps", is_flag=True, help="Print a row for each jump instead.")
@o.time_limit
@o.quiet
def simulate(
    problem: Path,
    parameters: Path | None,
    settings: Sequence[str],
    time_limit: float | None,
    quiet: bool,
    **options: Any,
) -> None:
    """Print the central run as CSV.

    PROBLEM is a problem file, or an SBML or Antimony model.
    """
    from synth.calls.options import deadline_of
    from synth.cli.progress import showing_progress

    deadline, stop = deadline_of(time_limit), None
    with showing_progress(quiet):
        loaded = jobs.with_settings(problem, options["horizon"], parameters, settings, central=True)
        from reach.simulation.accurate import SimulationError

        try:
            table = synth.simulate(*loaded, time_limit=deadline, **options)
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
@click.argument("formula")
@click.argument("trace", type=Path)
@click.option("--hold", is_flag=True, help="Signals keep their last value after the trace.")
@o.settings("A constant of the formula.")
@o.option("--signal", shown="FILE.csv", type=Path, help="Write bounds on the robustness at every instant.")
@o.report
@o.json
@o.quiet
def monitor(formula: str, trace: Path, hold: bool, settings: Sequence[str], **options: Any) -> None:
    """Score a recorded trace.

    FORMULA stands in quotes, such as "always (x <= 1)". TRACE is a CSV file with a time column.
    """

    def read() -> list[Any]:
        # Scoring has no best answer so far, so it is done here, where Ctrl-C aborts.
        constants, over_time = jobs.given(None, settings), bool(options["signal"] or options["report"])
        return [synth.monitor(formula, trace, hold=hold, constants=constants, over_time=over_time)]

    jobs.run([trace], read, lambda scored, **_: scored, **options)


@app.command()
@click.argument("name", required=False)
def example(name: str | None) -> None:
    """Print an example problem to start from.

    Leave out NAME to list them.
    """
    from synth.formats import examples

    if name:
        sys.stdout.write(examples.example(name).read_text(encoding="utf-8"))
        return
    for key, path in examples.examples().items():
        print(f"{key:22}{path.read_text(encoding='utf-8').splitlines()[0].lstrip('# ')}")


@app.command()
@click.argument("model", type=Path)
@o.option("--out", shown="FILE", type=Path, help="Write this new file instead of printing.")
def init(model: Path, out: Path | None) -> None:
    """Write a commented problem file for a model, ready to edit.

    MODEL is an SBML or Antimony file.
    """
    from synth.formats.atomic import write_atomically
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


@app.command("compile")
def compile_kernels() -> None:
    """Compile now, instead of at the first use.

    The numerical kernels serve all models, and are kept in the user's cache folder.
    """
    from reach.kernels import cache
    from synth.cli.compiling import build
    from synth.cli.progress import showing_progress

    with showing_progress(quiet=False) as say:
        stored = build(say or print)
    if not stored:
        raise InputError(f"{cache.folder()} cannot be written. Set XDG_CACHE_HOME to a folder that can.")
    print(f"The kernels are in {cache.folder()}.")
