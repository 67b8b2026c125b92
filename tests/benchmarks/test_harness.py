"""The benchmarks stop what overruns its limits, and notice a run outside an enclosure."""

import importlib
import math
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import synth

pytest.importorskip("psutil")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The benchmarks need POSIX processes.")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


@pytest.mark.parametrize(
    "code, seconds, fault",
    [
        ("pass", 30, None),
        ("time.sleep(60)", 2, "stopped after 2 s"),
        ("held = b'x' * 2**28; time.sleep(60)", 30, "stopped above 200 MB"),
        ("sys.exit('broken')", 30, "broken"),
    ],
)
def test_a_stopped_process_keeps_what_it_printed(code, seconds, fault, script):
    program = f"import sys, time; print('{{\"width\": 2}}', flush=True); {code}"
    done = script("harness").run_cold([sys.executable, "-c", program], seconds, 200)
    assert (done.answer, done.fault) == ({"width": 2}, fault)


@pytest.mark.parametrize("top, contained", [(2, "yes"), (1.999, "NO")])
def test_samples_are_checked_against_the_enclosure(top, contained, script):
    problem = synth.Problem(horizon=1, initial={"x": [1, 2]}, dynamics={"x": "-x"}, spec="always (x <= 3)")
    pipe = SimpleNamespace(
        complete=True, reached=1, bounds=lambda _, a, b: (math.exp(-b), top * math.exp(-a))
    )
    enclosure = SimpleNamespace(problem=problem, ensemble=problem.claims[0].ensemble, pipe=pipe, bounds=["x"])
    found = script("arch_job").compare(enclosure, "", 8)
    assert found["contained"].startswith(contained)
    assert found["simulated_width"] == pytest.approx(1 / math.e)
