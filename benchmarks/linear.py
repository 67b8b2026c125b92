"""How a proof of a sparse linear system grows with its states.

    python benchmarks/linear.py [--states 250 500 1000 2000] [problem.toml ...]

Each state starts in a range, and a disturbance acts. Times are CPU seconds, warm, from a loaded problem.
`proof` includes preparing the model and enclosing the worst run. `verify` also compares with simulation.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import markdown_head, markdown_row
from scipy import sparse

import reach
import synth
from stlset.search.prover import prove


def modes(states: int) -> tuple[Any, ...]:
    """A flexible structure: lightly damped modes of 0.5 to 60 rad/s, each driven and each seen."""
    speeds, zeros = np.linspace(0.5, 60, states // 2), np.zeros(states // 2)
    blocks = [
        [None, sparse.eye_array(len(speeds))],
        [sparse.diags_array(-x) for x in (speeds**2, speeds / 100)],
    ]
    shapes = np.cos(np.arange(len(speeds))) / np.sqrt(len(speeds))
    return sparse.block_array(blocks), np.append(zeros, shapes), np.append(zeros, shapes)


def heat(states: int) -> tuple[Any, ...]:
    """A plate, 25 cells wide, heated along one edge."""
    across, along = (
        sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(n, n)) for n in (25, states // 25)
    )
    return 10 * sparse.kronsum(across, along), 1.0 * (np.arange(states) < 25), np.eye(1, states, 112)


def springs(states: int) -> tuple[Any, ...]:
    """A chain of masses. No scaling bounds its growth, so the proof needs a dense Lyapunov function."""
    one = sparse.eye_array(states // 2)
    stiffness = sparse.diags_array([9.0, -18, 9], offsets=[-1, 0, 1], shape=one.shape)
    return (
        sparse.block_array([[None, one], [stiffness, -one / 20]]),
        np.eye(states, 1, -states // 2),
        np.eye(1, states, 2),
    )


def problem_of(matrices: tuple[Any, ...]) -> synth.Problem:
    system = reach.from_matrices(*matrices, disturbances={"u1": (0, 1)})
    starts = dict.fromkeys(system.states, (-1e-4, 1e-4))
    return synth.Problem(horizon=20, dynamics=system, initial=starts, spec={"safe": "always (abs(y1) <= 1)"})


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = call()
    return round(time.process_time() - start, 2), result


def measured(label: str, problem: synth.Problem) -> dict[str, Any]:
    proof, outcome = timed(lambda: prove(problem.bound({})[0]))
    whole, result = timed(lambda: synth.verify(problem))
    row = {"model": label, "states": len(problem.sections["initial"]), "verdict": result.verdict}
    return row | {"margin": "[{:.5g}, {:.5g}]".format(*outcome.robustness), "proof": proof, "verify": whole}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--states", nargs="*", type=int, default=[250, 500, 1000, 2000])
    arguments = parser.parse_args()
    print(markdown_head(list(measured("to warm up", problem_of(springs(50))))))
    for path in arguments.files:
        print(markdown_row([*measured(path.stem, synth.load(path)).values()]), flush=True)
    for family in modes, heat, springs:
        for states in arguments.states:
            print(markdown_row([*measured(family.__name__, problem_of(family(states))).values()]), flush=True)


if __name__ == "__main__":
    main()
