"""A slice of the random JAX programs."""

import runpy
from pathlib import Path

import pytest

PROGRAMS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "translations.py"))


@pytest.mark.parametrize("key", PROGRAMS["LEAVES"])
def test_each_operation_agrees_with_jax_even_at_ties(key):
    assert PROGRAMS["judged"](PROGRAMS["LEAVES"][key], ties=True) == "agrees"


@pytest.mark.parametrize("key", PROGRAMS["PARTIAL_LEAVES"])
def test_no_translation_is_defined_where_jax_differs(key):
    verdict = PROGRAMS["judged"](PROGRAMS["PARTIAL_LEAVES"][key], total=False, ties=True)
    assert verdict == ("refused" if key == "isfinite" else "agrees")


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_agree_with_jax(seed):
    text, verdict = PROGRAMS["trial"](seed)
    assert not verdict.startswith("FAULT"), text
