"""Training needs nothing that only a CPU has. On a machine with a GPU, the other tests train there."""

import math

import jax
import pytest

import synth
from reach.runtime import compiler_options
from synth.solving import solve


@pytest.fixture
def for_gpu(monkeypatch):
    """The text of each of our programs, lowered for CUDA when it is first called."""
    texts, jit = {}, jax.jit
    compiler_options()

    def lowering(function, **options):
        program = jit(function, **options)

        def call(*args):
            if function not in texts:
                texts[function] = program.trace(*args).lower(lowering_platforms=("cuda",)).as_text()
            return program(*args)

        return call if "compiler_options" in options and "static_argnums" not in options else program

    monkeypatch.setattr(jax, "jit", lowering)
    return texts


def test_training_lowers_for_a_gpu(for_gpu):
    problem = synth.Problem(
        horizon=1,
        initial={"x": [1, 2]},
        dynamics={"x": "w - k*x"},
        disturbances={"w": [0, 0.1]},
        parameters={"k": [0.1, 10]},
        spec="always[1,1] (0.1 <= x <= 0.7)",
    )
    result = solve(problem, gap=math.inf)
    assert result.verdict == "proved" and any("Trainer" in str(function) for function in for_gpu)
    assert not any("lapack" in text or "callback" in text for text in for_gpu.values())
