"""The baseline: SciPy's differential evolution, on the same compiled simulator, grid and prover as `solve`.

It simulates without gradients and on all cores, in the same coordinates. Between stretches, its best
candidate is tested accurately, and the worst runs join those that it is scored on. So do the prover's
counterexamples. The prover is compiled ahead, as it is for `solve`.
"""

import numpy as np
from scipy.optimize import differential_evolution

from reach.deadline import Deadline
from reach.runtime import compiled
from reach.simulation.differentiable.kernel import in_parallel
from stlset.outcome import Outcome, Verdict
from stlset.search.prover import prove
from synth.loading import Problem
from synth.solving import METHODS
from synth.solving.objective import Objective
from synth.solving.stages import StagedTraining
from synth.solving.state import SearchState

CANDIDATES, BLOCK, RUNS = 96, 16, 8
GENERATIONS, STRETCHES = 50, 8  # before each proof, which takes about as long as the default's training


def evolve(problem: Problem, seed: int, gap: float, deadline: Deadline) -> Outcome | None:
    objective, random = Objective(problem), np.random.default_rng(seed)
    training = StagedTraining(objective, METHODS["default"], SearchState([]), seed)
    training.begin(None)
    space, runs = training.space, objective.draw_runs(random, RUNS)
    program = compiled(lambda values, runs: objective.score(training.state.grids, values, None, runs))

    def losses(positions: np.ndarray) -> np.ndarray:
        values = space.values(positions.T)[:, None].repeat(RUNS, axis=1)
        points = np.tile(runs, (BLOCK, 1, 1)).astype(np.float32)
        blocks = in_parallel(lambda block: program(block, points), np.split(values, CANDIDATES // BLOCK))
        return np.nan_to_num(-np.concatenate(blocks).min(axis=(1, 2)), nan=1e30).astype(float)

    population, outcome = space.draw(random, CANDIDATES), None
    while not deadline.passed and not (outcome and outcome.verdict == Verdict.PROVED):
        for _ in range(STRETCHES):
            found = differential_evolution(
                losses,
                list(zip(space.low, space.high, strict=True)),
                maxiter=GENERATIONS,
                tol=1e-3,
                rng=random,
                polish=False,
                init=population,
                updating="deferred",
                vectorized=True,
            )
            population = found.population
            tests = np.concatenate([runs, objective.draw_runs(random, 128 - RUNS)])
            margins = objective.measure(space.values(found.x)[None], tests[None]).margins[0]
            worst = margins.argmin(axis=0)[margins.min(axis=0).argsort()]
            runs = tests[list(dict.fromkeys([*worst[: RUNS // 2], *range(RUNS)]))[:RUNS]]
        if margins.min() < 0:
            population = space.draw(random, CANDIDATES)
            continue
        hints = [objective.run(i, tests[margins[:, i].argmin()]) for i in margins.min(axis=0).argsort()]
        claims, _ = problem.bound(space.exact(found.x))
        outcome = prove(claims, gap=gap, seed=seed, hints=hints, deadline=deadline)
        if example := outcome.counterexample:
            runs = np.vstack([objective.point(example.scenario, example.run, random), runs[:-1]])
    return outcome
