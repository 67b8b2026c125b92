"""Choosing what to prove: finalists are rounded, simulated accurately, attacked, and compared."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from reach.simulation.adaptive import Batch
from synth.solving.objective import Measured
from synth.solving.search import Search

TESTED = 4  # finalists that meet the whole test set


class Finalist(NamedTuple):
    """`margins` has the least of each requirement, and `worst` the run that gave it.

    `promised` is the margin on the training grid, and `own` the accurate one on those same runs.
    """

    number: int
    parameters: dict[str, Fraction]
    margins: np.ndarray
    worst: np.ndarray
    cost: float
    difficulty: float
    promised: float
    own: float
    batches: list[Batch]

    @property
    def margin(self) -> float:
        return float(self.margins.min())


def choose(search: Search, tie: float, tried: list[dict[str, Fraction]]) -> Finalist | None:
    """The best candidate not yet `tried`. Of those within a share `tie` of it, the easiest to prove.

    The residual network plays no part here.
    """
    state, random = search.state, search.random()
    assert state.pool is not None
    everyone = state.pool.take(search.trainer.ranking(state.pool)[:16])
    everyone = everyone.joined(state.reserve) if state.reserve and tie else everyone
    rounded = [search.space.exact(position) for position in everyone.measured]
    new = [i for i, values in enumerate(rounded) if values not in tried and values not in rounded[:i]]
    if not new:
        return None
    everyone, rounded = everyone.take(np.array(new)), [rounded[i] for i in new]
    values = np.array([[float(value) for value in each.values()] for each in rounded])
    own = everyone.memory.hardest()
    witnesses = np.array(state.witnesses[-16:]).reshape(len(state.witnesses[-16:]), own.shape[2])
    first = _with(own, witnesses)
    measured = search.objective.measure(values, first)
    margins, difficulty = measured.margins.min(axis=1), _difficulty(measured)
    own_margins = measured.margins[:, : own.shape[1]].min(axis=(1, 2))
    order = _order(margins.min(axis=1), measured.cost, difficulty, tie, search.objective.has_goal)
    shortlist = order[: TESTED if tie else None]

    # Runs that are hard for one candidate are often hard for the others.
    rivals = np.take_along_axis(first, measured.margins.argmin(axis=1)[..., None], axis=1)
    rivals = np.unique(rivals.reshape(rivals.shape[0] * rivals.shape[1], -1), axis=0)
    rivals = random.permutation(rivals)[: search.method.test_runs // 2]
    drawn = search.objective.draw_runs(random, search.method.test_runs - len(rivals))
    runs = _with(first[shortlist], np.concatenate([rivals, drawn]))
    tests = [search.objective.measure(values[[i]], runs[[k]]) for k, i in enumerate(shortlist)]
    margins = np.array([test.margins[0].min(axis=0) for test in tests])
    k = _order(
        margins.min(axis=1), measured.cost[shortlist], difficulty[shortlist], tie, search.objective.has_goal
    )[0]
    i, worst = shortlist[k], runs[k, tests[k].margins[0].argmin(axis=0)]
    return Finalist(
        int(everyone.ids[i]),
        rounded[i],
        margins[k],
        worst,
        float(measured.cost[i]),
        float(difficulty[i]),
        float(everyone.margin[i]),
        float(own_margins[i]),
        tests[k].batches,
    )


def _with(own: np.ndarray, shared: np.ndarray) -> np.ndarray:
    return np.concatenate([own, np.tile(shared, (len(own), 1, 1))], axis=1)


def _difficulty(measured: Measured) -> np.ndarray:
    """A guess at a proof's work: it grows with the steps, and with how far runs drift apart."""
    spread = np.nan_to_num(measured.spread, nan=np.inf)
    usual = np.median(spread[np.isfinite(spread)]) if np.isfinite(spread).any() else 0
    return (measured.steps + 10) * (spread + 0.1 * usual + 1e-300)


def _order(
    margin: np.ndarray, cost: np.ndarray, difficulty: np.ndarray, tie: float, goal: bool
) -> np.ndarray:
    holds = margin >= 0
    if not holds.any():
        return np.argsort(-margin, kind="stable")
    if goal:
        return np.lexsort((-margin, np.where(holds, cost, np.inf)))
    return np.lexsort((-margin, np.where(margin >= (1 - tie) * margin.max(), difficulty, np.inf)))
