"""The folder that keeps a search: its result, its history, and a checkpoint to resume from."""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from reach.errors import InputError
from reach.simulation.grid import Grid
from synth.answers.result import Result
from synth.files.atomic import write_atomically
from synth.files.numbers import quantity, to_json
from synth.solving.methods import Method, Stage
from synth.solving.state import SearchState
from synth.training import Curves, Population, Schedule

FORMAT = 1
# The key in a checkpoint of each plain attribute of the state.
_PLAIN = {key: key for key in ("steps", "refinements", "scales", "witnesses")}
_PLAIN |= {"trained": "born", "barrier_weight": "caution"}


class Folder:
    """`identity` is everything that decides the course of a search. Only the same search may resume."""

    def __init__(self, path: Path, identity: Any) -> None:
        self.path, self._checkpoint = path, path / "checkpoint.npz"
        self._identity = hashlib.sha256(to_json(identity).encode()).hexdigest()

    def save_result(self, result: Result) -> None:
        write_atomically(self.path / "history.json", to_json({"format": FORMAT} | result.history).encode())
        write_atomically(self.path / "result.json", result.to_json().encode())

    def save(self, state: SearchState) -> None:
        record = {key: getattr(state, name) for name, key in _PLAIN.items()}
        record |= {"format": FORMAT, "identity": self._identity, "plan": state.plan, "grids": state.grids}
        record |= {
            "rounds": [entry | {"parameters": _as_text(entry["parameters"])} for entry in state.rounds]
        }
        arrays: dict[str, Any] = {"record": np.array(json.dumps(record, default=np.ndarray.tolist))}
        for key in "pool", "reserve", "curves":
            arrays |= {f"{key}{i}": leaf for i, leaf in enumerate(jax.tree.leaves(getattr(state, key)))}
        content = io.BytesIO()
        np.savez(content, **arrays)
        write_atomically(self._checkpoint, content.getvalue())

    def load(self, template: Callable[[], Population]) -> SearchState | None:
        """The saved state, if there is one. `template` gives a population of the right form."""
        if not self._checkpoint.exists():
            return None
        advice = "Delete it, or choose another folder for --out."
        try:
            with np.load(self._checkpoint) as file:
                arrays = dict(file)
            record = json.loads(str(arrays["record"]))
            saved = record["format"], record["identity"]
            if saved == (FORMAT, self._identity):
                return _state(record, arrays, jax.tree.structure(template()))
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile):
            raise InputError(f"{self._checkpoint}: This is not a readable checkpoint. {advice}") from None
        other = "problem, method or seed" if saved[0] == FORMAT else "version of stlsynth"
        raise InputError(f"{self._checkpoint}: This checkpoint is from another {other}. {advice}")


def _as_text(parameters: dict[str, Any]) -> dict[str, str]:
    return {key: str(value) for key, value in parameters.items()}


def _state(record: dict[str, Any], arrays: dict[str, np.ndarray], structure: Any) -> SearchState:
    def leaves(key: str) -> list[np.ndarray]:
        return [arrays[f"{key}{i}"] for i in range(sum(other.startswith(key) for other in arrays))]

    pool, reserve = (
        structure.unflatten(found) if (found := leaves(key)) else None for key in ("pool", "reserve")
    )
    curves = leaves("curves")
    return SearchState(
        plan=[Stage(Schedule(*schedule), *rest) for schedule, *rest in record["plan"]],
        pool=pool,
        reserve=reserve,
        grids=[Grid(np.array(times), *rest) for times, *rest in record["grids"]],
        rounds=[
            entry | {"parameters": {key: quantity(text) for key, text in entry["parameters"].items()}}
            for entry in record["rounds"]
        ],
        curves=[(curves[i], Curves(*curves[i + 1 : i + 4])) for i in range(0, len(curves), 4)],
        **{name: record[key] for name, key in _PLAIN.items()},
    )


def described(method: Method) -> str:
    """The method as format 1 spells it in a search's identity."""
    return repr(method).replace("temperature=", "softness=").replace("barrier_weight=", "caution=")
