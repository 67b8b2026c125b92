"""What surrounds the one call that a command makes: reading its inputs, and writing its results."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import synth
from synth.cli import output

if TYPE_CHECKING:
    from fractions import Fraction

    from synth.loading import Problem


def given(file: Path | None, settings: Sequence[str]) -> dict[str, Fraction]:
    """The values of --parameters and --set."""
    from synth.formats.parameters import assignments, read_parameters

    return (read_parameters(file) if file else {}) | assignments(settings)


def loaded(path: Path, file: Path | None) -> Problem:
    """A problem, with any trained networks in the file of --parameters."""
    from synth.calls.parameters import with_trained

    return with_trained(synth.load(path), file)


def with_settings(
    path: Path, horizon: str | None, file: Path | None, settings: Sequence[str], central: bool = False
) -> tuple[Problem, dict[str, Fraction]]:
    """A problem and its parameters, where --set may also change a constant or a start."""
    from synth.loading.models import MODEL_SUFFIXES

    bare = horizon is not None and path.suffix.lower() in MODEL_SUFFIXES
    problem = synth.load(path, horizon=horizon) if bare else loaded(path, file)
    problem = problem.at_medians() if central else problem
    values, ensemble = given(file, settings), problem.scenario().ensemble
    changes = {
        section: {key: values.pop(key) for key in given(None, settings) if key in known}
        for section, known in [
            ("constants", ensemble.fixed | ensemble.uncertain),
            ("initial", ensemble.initial),
        ]
    }
    changes = {section: entries for section, entries in changes.items() if entries}
    return problem.changed(**changes) if changes else problem, values


def run(
    inputs: list[Path | None],
    read: Callable[[], Sequence[Any]],
    call: Callable[..., Any],
    json: bool,
    quiet: bool,
    time_limit: float | None = None,
    cluster: str | None = None,
    **files: Any,
) -> None:
    """Give `call` the arguments that `read` returns, write the `Files`, print the answer, and exit.

    `inputs` are the files that the command line names.
    """
    from synth.calls.options import deadline_of, stopping
    from synth.cli.files import Files
    from synth.cli.progress import showing_progress
    from synth.formats.run_folder import solve_results

    # The clock starts here, so that reading and importing count too.
    deadline, wanted, answer = deadline_of(time_limit), Files(**files), None
    try:
        with showing_progress(quiet) as progress, ExitStack() as stack:
            arguments = read()
            if wanted.results and (trained := arguments[0].trained_networks):
                wanted.results = solve_results(trained)
                if not (wanted.out or wanted.certificate or json):
                    logging.getLogger(__name__).warning(
                        "The weights will not be saved. Add --out DIR for that."
                    )
            wanted.check([*filter(None, inputs), *getattr(arguments[0], "files", ())])
            if cluster:
                stack.enter_context(synth.cluster.connected(cluster, time_limit=deadline))
            with stopping(deadline):
                found = call(*arguments, time_limit=deadline, progress=progress)
                answer = found.verdict, found.to_json() if json else repr(found)
                wanted.write(found, deadline, progress)
    finally:
        # The files come first, as a reader may leave. The answer survives one that cannot be written.
        code = answer and output.answer(*answer)
    sys.exit(code)
