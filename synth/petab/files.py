"""The tables of a PEtab problem, as rows of text."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reach.errors import InputError
from synth.formats.source import Source, read_text

MAX_YAML_CHARACTERS = 100_000
_EMPTY = {"", "nan", "NaN", "NAN", "NA", "n/a", "N/A"}  # but Na is sodium
_NEEDED = {
    "parameter": ("parameterId", "estimate"),
    "condition": ("conditionId",),
    "observable": ("observableId", "observableFormula", "noiseFormula"),
    "measurement": ("observableId", "simulationConditionId", "time", "measurement"),
}


@dataclass(frozen=True)
class Row:
    """The cells that are not empty, by heading."""

    file: Path
    line: int
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.read(column, str)

    def read(self, column: str, convert: Callable[[str], Any], default: str | None = None) -> Any:
        with self.blamed(column):
            if (text := self.cells.get(column, default)) is None:
                raise InputError("The cell is empty. Fill it in.")
            return convert(text)

    @contextmanager
    def blamed(self, column: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.file.name}, line {self.line}, {column}: {error}") from None


class Tables:
    """`files` are all that were read. Each table but that of the measurements is keyed by its ids."""

    def __init__(self, path: Path) -> None:
        try:
            import petab.v1
        except ImportError:
            raise InputError("PEtab needs an extra. Run: pip install 'stlsynth[petab]'") from None
        self._petab, self._folder, self.files = petab.v1, path.parent, [path]
        index = self._index(path)
        (problem,) = index["problems"]
        (self.model,) = self._paths(problem["sbml_files"])
        self.parameters = self._keyed("parameter", index["parameter_file"])
        self.conditions = self._keyed("condition", problem["condition_files"])
        self.observables = self._keyed("observable", problem.get("observable_files", []))
        self.measurements = list(self._rows("measurement", problem["measurement_files"]))
        if not self.measurements:
            raise InputError("There are no measurements. Add rows to the measurement table.")

    def _index(self, path: Path) -> dict[str, Any]:
        import yaml
        from jsonschema import ValidationError

        text = read_text(path)
        with Source(path).locating():
            try:
                # Aliases can make a short text a huge document.
                if len(text) > MAX_YAML_CHARACTERS or any(
                    isinstance(t, yaml.AliasToken) for t in yaml.scan(text)
                ):
                    raise InputError(
                        "This is too long for a PEtab index, or uses YAML aliases. List each file."
                    )
                index = yaml.safe_load(text)
            except (yaml.YAMLError, RecursionError, ValueError) as error:
                raise InputError(f"This is not YAML: {' '.join(str(error).split())[:200]}") from None
            if not isinstance(index, dict) or "format_version" not in index:
                raise InputError("This is not a PEtab problem: it has no 'format_version'.")
            if (version := str(index["format_version"])).partition(".")[0] != "1":
                raise InputError(f"PEtab format {version[:20]} is not supported. Use format 1.")
            if index.get("extensions"):
                raise InputError("PEtab extensions are not supported. Remove 'extensions'.")
            try:
                self._petab.yaml.validate_yaml_syntax(index | {"format_version": 1})
            except ValidationError as error:
                raise InputError(f"This is not a PEtab problem: {error.message[:200]}.") from None
            if len(index["problems"]) != 1 or len(index["problems"][0]["sbml_files"]) != 1:
                raise InputError("Several models in one PEtab problem are not supported. List one.")
        return index

    def _paths(self, names: Any) -> list[Path]:
        names = [names] if isinstance(names, str) else names
        if remote := [each for each in names if "://" in each]:
            raise InputError(f"'{remote[0][:100]}' is an address, and only files are read. Download it.")
        paths = [self._folder / each.replace("\\", "/") for each in names]
        self.files += paths
        return paths

    def _keyed(self, kind: str, names: Any) -> dict[str, Row]:
        found: dict[str, Row] = {}
        for row in self._rows(kind, names):
            key = row[column := _NEEDED[kind][0]]
            with row.blamed(column):
                if not self._petab.is_valid_identifier(key):
                    raise InputError(
                        f"'{key[:50]}' cannot be an id. Use letters, digits and _, a letter first."
                    )
                if found.setdefault(key, row).cells != row.cells:
                    raise InputError(f"'{key}' is given twice. Keep one.")
        return found

    def _rows(self, kind: str, names: Any) -> Iterator[Row]:
        """Cells stay text, so that a number means the decimal that is written."""
        import pandas as pd

        for path in self._paths(names):
            text = io.StringIO(read_text(path))
            with Source(path).locating(), warnings.catch_warnings(action="ignore"):
                try:
                    table = pd.read_csv(
                        text, sep="\t", header=None, dtype=str, na_filter=False, skip_blank_lines=False
                    )
                except ValueError as error:
                    raise InputError(f"This is not a table with tabs: {str(error).strip()}") from None
                header, *lines = (
                    [cell.strip() for cell in line] for line in table.fillna("").to_numpy().tolist()
                )
                for column in _NEEDED[kind]:
                    if column not in header:
                        raise InputError(
                            f"The column '{column}' is missing. Add it, with tabs between columns."
                        )
                if twice := [column for column in header if column and header.count(column) > 1]:
                    raise InputError(f"The column '{twice[0]}' is given twice. Keep one.")
            for number, line in enumerate(lines, 2):
                if cells := {k: v for k, v in zip(header, line, strict=True) if v not in _EMPTY}:
                    yield Row(path, number, cells)
