"""A slice of the fuzzing, and that it tells a crash from a refusal."""

import importlib
import random
import sys
from collections import Counter
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The benchmarks need POSIX timers.")


@pytest.fixture
def fuzz(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("fuzz")


@pytest.mark.parametrize("target", ["expression", "formula", "parameters", "table", "monitor"])
def test_only_answers_and_refusals_come_out(target, fuzz, tmp_path):
    texts = [fuzz.TARGETS[target][0](random.Random(seed)) for seed in range(60)]
    assert set(Counter(fuzz.attempt(target, text, tmp_path) for text in texts)) == {"accepted", "refused"}


def test_a_crash_is_reported(fuzz, tmp_path, monkeypatch):
    monkeypatch.setitem(fuzz.TARGETS, "table", (None, lambda text, _: int(text)))
    assert fuzz.attempt("table", "x", tmp_path).startswith("ValueError at")
