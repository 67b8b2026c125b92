"""The files that a command is asked to write."""

import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import synth
from reach.deadline import Deadline
from reach.errors import InputError
from synth.cli.output import csv_text
from synth.formats.atomic import write_atomically
from synth.formats.outputs import check_output, same_file
from synth.formats.run_folder import BOOKKEEPING, holds_verdict

_log = logging.getLogger(__name__)
_KINDS = "certificate", "export", "signal", "report"  # in the order of writing, with the slow one last


@dataclass
class Files:
    """The call itself fills the folder `out`, with files named `results`. `seed` chooses a report's runs."""

    report: Path | None = None
    certificate: Path | None = None
    export: Path | None = None
    signal: Path | None = None
    out: Path | None = None
    results: Iterable[str] = ()
    seed: int = 0

    def check(self, inputs: list[Path]) -> None:
        """Refuse before a long search, not after it, to write where we cannot or must not."""
        made = [Path(os.path.realpath(self.out))] if self.out else []
        made += made[0].parents if made else ()
        taken = [self.out / name for name in (*self.results, *BOOKKEEPING)] if self.out else []
        for kind, path in self._asked().items():
            check_output(path, kind, inputs)
            if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
                continue
            if any(same_file(path, other) for other in taken + made):
                raise InputError(f"{path}: This command already uses that file. Choose another name.")
            folder = Path(os.path.realpath(path)).parent
            coming = made and not folder.exists() and (folder in made or folder.is_relative_to(made[0]))
            if not (coming or (folder.is_dir() and os.access(folder, os.W_OK))):
                raise InputError(f"{path}: Its folder is missing or read-only. Choose another place.")
            taken.append(path)

    def write(self, answer: Any, deadline: Deadline, progress: Callable[[str], None] | None) -> None:
        """A file that cannot be written does not keep the others from being."""
        failures = []
        for kind, path in self._asked().items():
            if why := self._why_not(kind, path, answer, deadline):
                _log.warning("%s is not written: %s.", path, why)
                continue
            if progress and kind == "report":
                progress(f"The verdict is {answer.verdict}: drawing the report")
            try:
                self._write(kind, path, answer, deadline)
            except InputError as error:
                failures.append(str(error))
        if failures:
            raise InputError(" ".join(failures))

    def _asked(self) -> dict[str, Path]:
        return {kind: path for kind in _KINDS if (path := getattr(self, kind))}

    def _why_not(self, kind: str, path: Path, answer: Any, deadline: Deadline) -> str | None:
        if kind == "export" and answer.problem.parameters.keys() - answer.parameters.keys():
            return "no parameters were found"
        if kind == "certificate" and answer.verdict == "fitted":
            return "there is no requirement to prove"
        if answer.verdict != "unknown":
            return None
        if kind == "certificate":
            return "nothing was proved"
        superseded = (self.out and holds_verdict(self.out)) or (kind == "export" and deadline.passed)
        if superseded and path.is_file() and path.stat().st_size:
            return "nothing was proved, so the earlier one stays"
        return None

    def _write(self, kind: str, path: Path, answer: Any, deadline: Deadline) -> None:
        if kind == "certificate":
            return synth.certificates.save(answer, path)
        if kind == "export":
            texts: Iterable[str] = [synth.sbml.export(answer.problem, answer.parameters)]
        elif kind == "report":
            texts = [synth.report.page(answer, self.seed, deadline)]
        else:
            texts = csv_text(answer.over_time)
        check_output(path, kind, ())  # it may have appeared during the search
        write_atomically(path, map(str.encode, texts))
