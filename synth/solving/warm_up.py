"""Compiling the prover on a spare core, while the trainer is compiled on another."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from reach.core.integrate import integrate
from reach.deadline import Deadline
from reach.search import pool, strategy
from stlset.core.task import Task
from synth.loading import Problem
from synth.training import ParameterSpace


@contextmanager
def warming_up(problem: Problem, deadline: Deadline) -> Iterator[Callable[[], object]]:
    """Gives a call that waits for the compilation, so that a proof does not compile the same programs again.

    No answer depends on it. If it fails, the proof meets the same fault and reports it.
    """
    spare = pool.usable_cores() > 1 and not pool.is_elsewhere()
    over = Deadline()
    with ThreadPoolExecutor(1) as thread:
        pending = [thread.submit(compile_prover, problem, deadline, over)] if spare else []
        try:
            yield lambda: wait(pending)
        finally:
            over.interrupt()


def compile_prover(problem: Problem, *deadlines: Deadline) -> None:
    """Take a proof's first steps with arbitrary parameters, which are only arguments of its programs."""
    space = ParameterSpace(problem.parameters)
    parameters = space.exact(space.draw(np.random.default_rng(0), 1)[0])
    for task in (Task(claim.bind(parameters)) for claim in problem.claims if claim.requirements):
        for settings in [strategy.first_taylor(task.model), *[strategy.BOX] * strategy.suits_box(task.model)]:
            if any(deadline.passed for deadline in deadlines):
                return
            integrate(task.watch, task.ranges, replace(settings, max_steps=1), task.end)
