"""The folder that keeps a run of `solve` or `discover`: a checkpoint to resume from, and its results.

One run uses it at a time. A manifest records what each search wrote, so that nothing else is overwritten.
"""

import hashlib
import io
import itertools
import json
import logging
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from synth.formats.atomic import write_atomically
from synth.formats.numbers import to_json
from synth.formats.outputs import check_not_input
from synth.formats.source import LocatedError

FORMAT = 1
RESULT, CHECKPOINT, _MANIFEST, _LOCK = "result.json", "checkpoint.npz", ".stlsynth.json", ".stlsynth.lock"
BOOKKEEPING = CHECKPOINT, _MANIFEST, _LOCK
SOLVE_RESULTS = "history.json", RESULT
DISCOVER_RESULTS: tuple[str, ...] = "network.svg", "network.toml", "network_2.toml", "network_3.toml"
DISCOVER_RESULTS += RESULT, "result_2.json", "result_3.json"

T = TypeVar("T")
Fits = Callable[[dict[str, Any], dict[str, Any]], bool]  # of a checkpoint's record and arrays
_log = logging.getLogger(__name__)
_ELSEWHERE = "or choose another folder for --out."
_UNCONFIRMED = (
    "%s is from stlsynth 0.1 and fits this problem, but may be of another model, method or seed. "
    "The search goes on from it, and proves its answer anew. The original is kept as %s."
)
_DAMAGED = OSError, EOFError, ValueError, KeyError, IndexError, TypeError, zipfile.BadZipFile
_VERDICTS = "proved", "infeasible", "fitted"


@contextmanager
def opened(
    path: str | Path | None,
    results: Iterable[str],
    identity: Any,
    inputs: Iterable[Path],
    fits: Fits | None = None,
) -> Iterator["RunFolder | None"]:
    """The folder, for a run that reads `inputs` and may write files with the names `results`.

    `identity` is everything that decides the course of a search. Only the same search may resume.
    Release 0.1 spelt functions and models otherwise, so its checkpoint for one need only be one that `fits`.
    """
    if path is None:
        yield None
        return
    from filelock import FileLock, Timeout

    path, results, inputs = Path(path), list(results), list(inputs)
    for name in *results, *BOOKKEEPING:
        check_not_input(path / name, inputs)
    try:
        path.mkdir(parents=True, exist_ok=True)
        held = FileLock(path / _LOCK).acquire(timeout=0)
    except Timeout:
        raise LocatedError(f"{path}: Another run is using this folder. Wait for it, {_ELSEWHERE}") from None
    except OSError as error:
        raise LocatedError(f"{path}: {error.strerror}. Choose another folder for --out.") from None
    with held:
        yield RunFolder(path, results, _digest(to_json(identity).encode()), fits)


def solve_results(networks: Iterable[str]) -> tuple[str, ...]:
    """The files of a search that trains these neural networks."""
    return *(f"{key}.onnx" for key in networks), *SOLVE_RESULTS


def holds_verdict(path: Path) -> bool:
    """Whether a folder has a result that is proved, infeasible or fitted."""
    return _stored_result(path).get("verdict") in _VERDICTS


class RunFolder:
    def __init__(self, path: Path, results: list[str], identity: str, fits: Fits | None = None) -> None:
        self.path, self._results, self._identity = path, results, identity
        self._is_released = False  # whether the checkpoint is from 0.1
        self._checkpoint = self._read_checkpoint(fits)
        manifest = self._read_manifest()
        # By name and digest, the identity of the search that wrote it, or None if that is not on record.
        self._writers: dict[str, dict[str, str | None]] = manifest or {}
        for name in results:
            if digest := self._digest_of(name):
                if manifest is None and self._checkpoint:
                    # Release 0.1 may have read the problem otherwise, so its proofs outrank no answer.
                    self._writers[name] = {digest: "0.1" if self._is_released else None}
                elif digest not in self._writers.get(name, ()):
                    what = "has been edited" if name in self._writers else "is not from this search"
                    raise LocatedError(f"{path / name}: This file {what}. Move it away, {_ELSEWHERE}")
        self._write_manifest()
        if self._checkpoint and self._checkpoint[0]["identity"] != identity:
            spare = _spare(path / CHECKPOINT)
            write_atomically(spare, (path / CHECKPOINT).read_bytes())
            self.save_checkpoint(*self._checkpoint)
            _log.warning(_UNCONFIRMED, path / CHECKPOINT, spare.name)

    def resume(self, restore: Callable[[dict[str, Any], dict[str, Any]], T]) -> T | None:
        """What `restore` makes of the checkpoint's record and arrays, if there is a checkpoint."""
        if self._checkpoint is None:
            return None
        with self._reading_checkpoint():
            return restore(*self._checkpoint)

    def save_checkpoint(self, record: dict[str, Any], arrays: Mapping[str, Any]) -> None:
        import numpy as np

        text = json.dumps(record | {"format": FORMAT, "identity": self._identity}, default=np.ndarray.tolist)
        content = io.BytesIO()
        np.savez(content, record=np.frombuffer(text.encode(), np.uint8), **arrays)
        write_atomically(self.path / CHECKPOINT, content.getvalue())

    def save_results(self, texts: Mapping[str, str | bytes], cut_short: bool) -> bool:
        """Make these the folder's results. False if it has a better proof, which then stays."""
        if self._writer_of(RESULT) in (self._identity, None) and _is_better(
            _stored_result(self.path), json.loads(texts[RESULT]), cut_short
        ):
            _log.warning("%s keeps the better proof of an earlier run.", self.path / RESULT)
            return False
        for name in self._results:
            if (text := texts.get(name)) is not None:
                self.write(name, text.encode() if isinstance(text, str) else text)
            else:
                self._set_aside_unless_own(name)
                (self.path / name).unlink(missing_ok=True)
        return True

    def save_solved(self, result: Any, cut_short: bool) -> None:
        """Save a Result of `solve`, with its history."""
        curves = to_json({"format": FORMAT} | result.history)
        self.save_results({"history.json": curves, RESULT: result.to_json()}, cut_short)

    def write(self, name: str, content: bytes) -> None:
        old, new = self._digest_of(name), _digest(content)
        if old != new:
            self._set_aside_unless_own(name)
        # Recorded first, and beside the old content, so that a crash leaves no file that looks edited.
        kept = {digest: writer for digest, writer in self._writers.get(name, {}).items() if digest == old}
        self._writers[name] = kept | {new: self._identity}
        self._write_manifest()
        write_atomically(self.path / name, content)

    def _set_aside_unless_own(self, name: str) -> None:
        """Rename a file that another search wrote, or that was edited while this one ran."""
        if self._digest_of(name) and self._writer_of(name) != self._identity:
            file = self.path / name
            spare = file.rename(_spare(file))
            _log.warning("The earlier %s is kept as %s.", file, spare.name)

    def _writer_of(self, name: str) -> str | None:
        return self._writers.get(name, {}).get(self._digest_of(name), "")

    def _digest_of(self, name: str) -> str:
        """Empty if there is nothing to lose."""
        try:
            content = (self.path / name).read_bytes()
        except FileNotFoundError:
            return ""
        except OSError as error:
            raise LocatedError(f"{self.path / name}: {error.strerror}. Move it away, {_ELSEWHERE}") from None
        return _digest(content) if content else ""

    def _read_manifest(self) -> dict[str, dict[str, str | None]] | None:
        with suppress(*_DAMAGED, AttributeError):
            files = json.loads((self.path / _MANIFEST).read_bytes())["files"]
            return {name: dict(writers) for name, writers in files.items()}
        return None

    def _write_manifest(self) -> None:
        write_atomically(
            self.path / _MANIFEST, json.dumps({"format": FORMAT, "files": self._writers}).encode()
        )

    def _read_checkpoint(self, fits: Fits | None) -> tuple[dict[str, Any], dict[str, Any]] | None:
        import numpy as np

        if not (path := self.path / CHECKPOINT).exists():
            return None
        with self._reading_checkpoint(), path.open("rb") as file:
            arrays = dict(np.load(file))
            text = arrays.pop("record")
            # `solve` of 0.1 wrote a string, and all others write bytes.
            self._is_released = is_released = text.dtype.kind == "U"
            record = json.loads(str(text) if is_released else text.tobytes())
            saved = record["format"], record["identity"]
            if saved[0] == FORMAT and (
                saved[1] == self._identity or (is_released and fits and fits(record, arrays))
            ):
                return record, arrays
        other = "problem, method, start or seed" if saved[0] == FORMAT else "version of stlsynth"
        raise LocatedError(f"{path}: This checkpoint is from another {other}. Delete it, {_ELSEWHERE}")

    @contextmanager
    def _reading_checkpoint(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGED:
            path = self.path / CHECKPOINT
            raise LocatedError(
                f"{path}: This is not a readable checkpoint. Delete it, {_ELSEWHERE}"
            ) from None


def _spare(file: Path) -> Path:
    spares = (file.with_suffix(f".old{i}{file.suffix}") for i in itertools.count(1))
    return next(spare for spare in spares if not spare.exists())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _stored_result(folder: Path) -> dict[str, Any]:
    with suppress(*_DAMAGED):
        record = json.loads((folder / RESULT).read_bytes())
        return {key: record[key] for key in ("verdict", "robustness", "parameters")}
    return {}


def _is_better(old: Mapping[str, Any], new: Mapping[str, Any], cut_short: bool) -> bool:
    """A whole search may give up margin for a lower cost or fewer edges, so its new parameters win."""
    if old.get("verdict") not in _VERDICTS or new["verdict"] not in _VERDICTS:
        return old.get("verdict") in _VERDICTS
    before, after = (-math.inf if r["robustness"][0] is None else r["robustness"][0] for r in (old, new))
    return before > after and (cut_short or old["parameters"] == new["parameters"])
