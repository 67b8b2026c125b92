"""Choosing what to prove: finalists are rounded, simulated accurately, attacked, and compared."""

from fractions import Fraction
from typing import Any, NamedTuple

import jax
import numpy as np

from reach.deadline import Deadline
from reach.simulation.adaptive import Batch
from synth.solving.stages import StagedTraining

TESTED = 3  # finalists that meet the whole test set
NEIGHBOURS = 6, 12  # generations and children of the search for an easier neighbour


class Finalist(NamedTuple):
    """`margins` has the least of each requirement on the test runs, and `worst` the run that gave it.

    `own` is the margin on the runs that training knew, and `error` how much of that its grid overstated.
    """

    number: int
    parameters: dict[str, Fraction]
    margins: np.ndarray
    worst: np.ndarray
    cost: float
    difficulty: float
    own: float
    error: float
    batches: list[Batch]

    @property
    def margin(self) -> float:
        return float(self.margins.min())


class _Contenders(NamedTuple):
    """Contenders, on the first axis of each array. Their `runs` have these `margins`."""

    ids: Any
    positions: Any
    runs: Any
    margins: Any
    cost: Any
    difficulty: Any

    def take(self, index: Any) -> "_Contenders":
        return _Contenders(*(column[index] for column in self))

    def joined(self, other: "_Contenders") -> "_Contenders":
        return jax.tree.map(lambda *columns: np.concatenate(columns), self, other)


def choose(
    training: StagedTraining, tie: float, tried: list[dict[str, Fraction]], deadline: Deadline
) -> Finalist | None:
    """The best candidate not yet `tried`, or one within a share `tie` of its margin that is easier to prove.

    The residual network plays no part here. There is no finalist once the deadline has passed.
    """
    state, random, goal = training.state, training.random(), training.objective.has_goal
    assert state.pool is not None
    # A dear model gets fewer contenders, until a first choice has failed.
    share = min(1, training.allowance / 2) if tie and not state.rounds else 1
    everyone = state.pool.take(training.trainer.ranking(state.pool)[: max(TESTED, round(16 * share))])
    # After a goal's margin has proved too thin, the reserve would only offer that margin again.
    if state.reserve and tie and state.barrier_weight == 1:
        everyone = everyone.joined(state.reserve.take(slice(round(state.reserve.size * share))))
    own = everyone.memory.hardest()
    witnesses = np.array(state.witnesses[-16:]).reshape(len(state.witnesses[-16:]), own.shape[2])
    contenders = _evaluated(
        training, everyone.ids, everyone.measured, _with(own, np.concatenate([own[0], witnesses]))
    )
    leader = contenders.margins[0, : own.shape[1]].min()
    believed = everyone.margin[0]
    if not training.method.settings.adversaries:  # then training last met other runs than these
        believed = training.trainer.margin_on(everyone.take([0]), own[:1])[0]
    error = 0.0 if leader == believed else believed - leader
    if tie and not goal and training.space.names:
        contenders = _with_easier_neighbours(training, contenders, tie, share, random, deadline)
    order = _order(contenders.margins.min(axis=(1, 2)), contenders, tie, goal)
    fresh = [i for i in order if training.space.exact(contenders.positions[i]) not in tried]
    if not fresh or deadline.passed:
        return None

    # Runs that are hard for one candidate are often hard for the others.
    rivals = np.concatenate(
        np.take_along_axis(contenders.runs, contenders.margins.argmin(axis=1)[..., None], axis=1)
    )
    rivals = random.permutation(np.unique(rivals, axis=0))[: training.method.test_runs // 2]
    drawn = training.objective.draw_runs(random, training.method.test_runs - len(rivals))
    contenders = contenders.take(np.array(fresh[: TESTED if tie else None]))
    runs = _with(contenders.runs, np.concatenate([rivals, drawn]))
    tests = [
        training.objective.measure(_values(training, [at]), own[None])
        for at, own in zip(contenders.positions, runs, strict=True)
    ]
    margins = np.concatenate([test.margins for test in tests])
    i = _order(margins.min(axis=(1, 2)), contenders, tie, goal)[0]
    return Finalist(
        number=int(contenders.ids[i]),
        parameters=training.space.exact(contenders.positions[i]),
        margins=margins[i].min(axis=0),
        worst=runs[i, margins[i].argmin(axis=0)],
        cost=float(contenders.cost[i]),
        difficulty=float(contenders.difficulty[i]),
        own=float(contenders.margins[i].min()),
        error=float(error),
        batches=tests[i].batches,
    )


def _evaluated(
    training: StagedTraining, ids: np.ndarray, positions: np.ndarray, runs: np.ndarray
) -> _Contenders:
    """The guess at a proof's work grows with the steps, and with how nonlinearly runs drift apart."""
    probes = training.objective.draw_runs(np.random.default_rng(0), 2, 1.0)
    probes = np.concatenate([probes, 1 - probes, 0 * probes[:1] + 0.5])
    measured = training.objective.measure(_values(training, positions), _with(runs, probes))
    steps, drift = np.full(len(ids), 10.0), np.full(len(ids), 1e-300)
    for batch in measured.batches:
        steps += np.nan_to_num(np.fmax.reduce(batch.efforts, axis=1)).reshape(len(ids), -1).max(axis=1)
        outputs = batch.outputs.T.reshape(*batch.outputs.shape[:0:-1], len(ids), -1)[..., -5:]
        outputs = np.where(np.abs(outputs) > 1e299, 0, outputs)  # the truth of mode() is no distance
        ahead, behind = outputs[..., :2] - outputs[..., 4:], outputs[..., 2:4] - outputs[..., 4:]
        drift += (np.abs(ahead + behind) + 0.1 * np.abs(ahead - behind)).mean(axis=(0, 1, 3))
    difficulty = np.nan_to_num(np.log(steps * drift), nan=np.inf)
    return _Contenders(ids, positions, runs, measured.margins[:, : runs.shape[1]], measured.cost, difficulty)


def _with_easier_neighbours(
    training: StagedTraining,
    contenders: _Contenders,
    tie: float,
    share: float,
    random: np.random.Generator,
    deadline: Deadline,
) -> _Contenders:
    """The contenders, and neighbours of their favourite that trade a little margin for an easier proof."""
    generations, count = NEIGHBOURS
    space = training.space
    generations = round(generations * share)
    for _ in range(generations if contenders.margins.min(axis=(1, 2)).max() > 0 else 0):
        if deadline.passed:
            break
        order = _order(contenders.margins.min(axis=(1, 2)), contenders, tie, False)
        parent = contenders.take(order[[0] * count])
        moved = random.random(parent.positions.shape) < random.uniform(1 / len(space.names), 1, (count, 1))
        strides = np.geomspace(0.01, 0.3, count)[:, None] * (space.high - space.low)
        moves = moved * strides * random.standard_normal(moved.shape)
        # Good candidates lie along a ridge. Moving on from a harder one follows it towards the easy end.
        harder = contenders.positions[random.choice(order[: 2 * count], count)]
        onward = random.uniform(0.3, 1.5, (count, 1)) * (parent.positions - harder)
        positions = parent.positions + np.where(np.arange(count)[:, None] % 2, moves, onward)
        contenders = contenders.joined(
            _evaluated(training, parent.ids, np.clip(positions, space.low, space.high), parent.runs)
        )
    return contenders


def _order(margin: np.ndarray, contenders: _Contenders, tie: float, goal: bool) -> np.ndarray:
    """From best to worst. Giving up the whole `tie` must lower the difficulty by about a fifth."""
    if goal:
        return np.lexsort((-margin, np.where(margin >= 0, contenders.cost, np.inf)))
    if not (tie and 0 < margin.max() < np.inf):
        return np.argsort(-margin, kind="stable")
    spent = (1 - margin / margin.max()) / tie
    return np.lexsort((-margin, np.where(spent <= 1, contenders.difficulty + 0.2 * spent, np.inf)))


def _values(training: StagedTraining, positions: Any) -> np.ndarray:
    """The parameters as they would be proved and printed."""
    return np.array([list(map(float, training.space.exact(position).values())) for position in positions])


def _with(own: np.ndarray, shared: np.ndarray) -> np.ndarray:
    return np.concatenate([own, np.tile(shared, (len(own), 1, 1))], axis=1)
