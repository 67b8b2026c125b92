"""What surrounds the one call that a command makes: reading its inputs, and writing its results."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import synth
from synth.cli import output

if TYPE_CHECKING:
    from synth.answers.result import Result
    from synth.loading import Problem


def given(file: Path | None, settings: list[str] | None) -> dict[str, Fraction]:
    """The values of --parameters and --set."""
    from synth.files.parameters import assignments, read_parameters

    return (read_parameters(file) if file else {}) | assignments(settings or ())


def explored(
    path: Path, horizon: str | None, file: Path | None, settings: list[str] | None
) -> tuple[Problem, dict[str, Fraction]]:
    """A problem and its parameters, where --set may also change a constant or a start."""
    from synth.loading.models import MODEL_SUFFIXES

    bare = horizon is not None and path.suffix.lower() in MODEL_SUFFIXES
    problem = synth.load(path, horizon=horizon) if bare else synth.load(path)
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


@contextmanager
def working(time_limit: float | None, quiet: bool, cluster: str | None = None) -> Iterator[dict[str, Any]]:
    """The keywords of a long call. The clock starts here, so that reading and importing count too."""
    from synth.calls.options import deadline_of

    deadline = deadline_of(time_limit)
    with ExitStack() as stack:
        if cluster:
            from synth.cluster import connected

            stack.enter_context(connected(cluster))
        yield {"time_limit": deadline, "progress": stack.enter_context(output.progress(quiet))}


@dataclass
class Job:
    """The options of the commands that end in a Result."""

    sources: list[Path | None]
    json: bool
    quiet: bool
    time_limit: float | None
    cluster: str | None
    report: Path | None = None
    certificate: Path | None = None
    export: Path | None = None

    def run(self, call: Callable[..., Result]) -> None:
        output.check_targets([self.report, self.certificate, self.export], self.sources)
        with working(self.time_limit, self.quiet, self.cluster) as keywords:
            result = call(**keywords)
        # The answer comes first, so that it survives a file that cannot be written.
        code = output.answer(result.verdict, result.to_json() if self.json else repr(result))
        if self.certificate and code == output.Exit.UNKNOWN:
            print(f"{self.certificate} is not written: nothing was proved.", file=sys.stderr)
        elif self.certificate:
            from synth.certificates import save

            save(result, self.certificate)
        if self.report:
            from synth.report import page

            output.save(self.report, page(result))
        if self.export and result.problem.parameters.keys() - result.parameters.keys():
            print(f"{self.export} is not written: no parameters were found.", file=sys.stderr)
        elif self.export:
            from synth.sbml import export

            output.save(self.export, export(result.problem, result.parameters))
        sys.exit(code)
