"""Compiled kernels on disk, in the user's cache folder.

Numba's own cache misses a change in a callee's file or in a constant, and a stale kernel could give a wrong
proof. Here a file's name is a hash of everything that its kernel reads, and its content has a checksum.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import platformdirs

_CHECKSUM = 32  # bytes
_LONGEST_WAIT = 120  # seconds, for another process to compile a kernel


def folder() -> Path:
    return platformdirs.user_cache_path("stlsynth") / "kernels"


def load(function: FunctionType, dispatcher: Any) -> bool:
    """Give the dispatcher its compiled code. False if there is none, or it is damaged."""
    from numba.core import compiler, runtime

    try:
        data = (path := _path(function, dispatcher)).read_bytes()
    except OSError:
        return False
    if _checksum(path, data[_CHECKSUM:]) != data[:_CHECKSUM]:
        return False
    # Numba's loader would first import all that a compilation needs, which takes longer than most proofs.
    if function.kernel_options["_nrt"]:  # type: ignore[attr-defined]
        runtime.rtsys.initialize(dispatcher.targetctx)
    parts = pickle.loads(data[_CHECKSUM:])
    dispatcher.add_overload(compiler.CompileResult._rebuild(dispatcher.targetctx, *parts))
    return True


def save(function: FunctionType, dispatcher: Any) -> None:
    """Store the compiled code, if the folder can be written."""
    from numba.core import serialize

    (result,) = dispatcher.overloads.values()
    data, path = serialize.dumps(result._reduce()), _path(function, dispatcher)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(_checksum(path, data) + data)
        os.chmod(partial.name, 0o644)
        os.replace(partial.name, path)


@contextlib.contextmanager
def claim(function: FunctionType, dispatcher: Any, wait: bool) -> Iterator[bool]:
    """Keep other processes from compiling the same kernel. False if one is at it, or none can store."""
    import filelock

    with contextlib.ExitStack() as held:
        try:
            (locks := folder().resolve().with_name("locks")).mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(locks / _path(function, dispatcher).name)
            held.enter_context(lock.acquire(timeout=_LONGEST_WAIT if wait else 0))
            claimed = True
        except OSError:  # a timeout is one too
            claimed = False
        yield claimed


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _path(function: FunctionType, dispatcher: Any) -> Path:
    import llvmlite
    import numba

    machine = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    settings = sorted((key, value) for key, value in os.environ.items() if key.startswith("NUMBA_"))
    compiler = [source.read_bytes() for source in sorted(Path(__file__).parent.glob("*.py"))]
    processor = dispatcher.targetctx.codegen().magic_tuple()
    key = repr([machine, settings, compiler, processor, fingerprint(function)])
    return folder() / f"{function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def fingerprint(function: FunctionType) -> str:
    """A hash of the function's code and types, and of every function and constant that it reaches."""
    digest = hashlib.sha256()
    for part in _parts(function, set()):
        digest.update(part if isinstance(part, bytes) else part.encode())
        digest.update(b"\0")
    return digest.hexdigest()


def _parts(value: Any, seen: set[Any]) -> Iterator[str | bytes]:
    if isinstance(value, FunctionType | type):
        yield f"{value.__module__}.{value.__qualname__}"
        if value not in seen and (hasattr(value, "kernel_options") or hasattr(value, "_fields")):
            seen.add(value)
            yield from _definition(value, seen)
    elif isinstance(value, np.ndarray):
        yield from (repr((value.shape, value.dtype)), value.tobytes())
    elif isinstance(value, CodeType):
        yield from (value.co_code, repr(value.co_names))
        yield from _parts(value.co_consts, seen)
    elif isinstance(value, tuple):
        yield f"tuple of {len(value)} {getattr(value, '_fields', '')}"
        for item in value:
            yield from _parts(item, seen)
    elif isinstance(value, set | frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, ModuleType):
        if value.__name__ not in ("math", "numpy"):
            raise TypeError(f"A kernel must import names from {value.__name__}, so that changes are seen.")
        yield value.__name__
    else:
        yield repr(value)


def _definition(owner: Any, seen: set[Any]) -> Iterator[str | bytes]:
    scope = owner.__globals__ if isinstance(owner, FunctionType) else vars(sys.modules[owner.__module__])
    for key, hint in owner.__annotations__.items():
        text = getattr(hint, "__forward_arg__", hint)
        yield key
        yield from _parts(scope.get(text, text) if isinstance(text, str) else hint, seen)
    if isinstance(owner, FunctionType):
        yield from _parts((owner.__code__, owner.__defaults__, *vars(owner)["kernel_options"].items()), seen)
        yield from _parts(tuple(cell.cell_contents for cell in owner.__closure__ or ()), seen)
        for key in _global_names(owner.__code__):
            if key in scope:
                yield from _parts(scope[key], seen)


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)
