"""A stored kernel is used only for the very code that it was compiled from."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from reach.kernels import Kernel, cache, compiling

PAIRS = {}
SOURCE = """
from __future__ import annotations
from typing import NamedTuple
import numpy as np
from reach.kernels import helper, kernel

FACTOR, TABLE = 2.0, np.array([1.0, 10.0])

class Pair(NamedTuple):
    first: float
    second: float

def shifting(shift):
    @helper
    def shifted(x):
        return x + shift
    return shifted

shifted = shifting(0.5)

@helper
def outer(pair):
    return FACTOR * shifted(pair.first) + TABLE[1]

@kernel
def run(pair: Pair) -> float:
    return outer(pair)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Load the source anew, with one change. Gives the kernel's result, and how often it was compiled."""
    compilations, compile_ = [], Kernel._compile
    monkeypatch.setattr(Kernel, "_compile", lambda *given: (compilations.append(1), compile_(*given)))
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / "cache" / "kernels")
    monkeypatch.setattr(compiling, "KERNELS", {})

    def run(old="", new="", threads=1):
        module = importlib.util.module_from_spec(importlib.util.spec_from_loader("stored", None))
        monkeypatch.setitem(sys.modules, "stored", module)
        monkeypatch.setattr(compiling, "_unregistered", [])
        exec(SOURCE.replace(old, new), vars(module))
        module.Pair = PAIRS.setdefault(module.Pair._fields, module.Pair)  # Numba knows a class by its name
        compilations.clear()
        with ThreadPoolExecutor(threads) as pool:
            (result,) = set(pool.map(module.run, [module.Pair(1.0, 3.0)] * threads))
        return result, len(compilations)

    return run


def test_a_kernel_is_compiled_once_whoever_asks(run):
    assert [run(threads=4), run(threads=4), run("import numpy", "\n\nimport numpy")] == [
        (13, 1),
        (13, 0),
        (13, 0),
    ]


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        ("x + shift", "x - shift", 11),
        ("TABLE[1]", "TABLE[0]", 4),
        ("= 2.0", "= 4.0", 16),
        ("10.0", "20.0", 23),
        ("(0.5)", "(1.5)", 15),
        ("first: float\n    second", "second: float\n    first", 17),
        ("@helper\ndef outer", "@helper(rounding='strict')\ndef outer", 13),
    ],
    ids=["callee", "literal", "constant", "array", "closure", "fields", "rounding"],
)
def test_any_change_is_compiled_anew(run, old, new, result):
    assert [run(), run(old, new), run()] == [(13, 1), (result, 1), (13, 0)]


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-99], lambda x: x[:999] + b"\0\xff" + x[1001:]]
)
def test_a_damaged_file_is_replaced(run, damage):
    run()
    (path,) = cache.folder().iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == [(13, 1), (13, 0)]


def test_a_file_under_the_name_of_another_is_not_used(run):
    run()
    (first,) = cache.folder().iterdir()
    run("= 2.0", "= 4.0")
    (second,) = set(cache.folder().iterdir()) - {first}
    second.replace(first)
    assert run() == (13, 1)


def test_a_folder_that_cannot_be_made_costs_only_time(run):
    cache.folder().parent.touch()
    assert [run(), run()] == [(13, 1), (13, 1)]


def test_a_read_only_folder_serves_what_it_has(run):
    run()
    cache.folder().chmod(0o555)
    try:
        assert [run(), run("= 2.0", "= 4.0")] == [(13, 0), (16, 1)]
    finally:
        cache.folder().chmod(0o755)


def test_a_module_whose_changes_would_be_missed_is_refused(run):
    with pytest.raises(TypeError, match="must import names"):
        run("return outer(pair)", "return sys.maxsize\nimport sys")
